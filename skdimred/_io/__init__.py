"""Atomic writes, the archive codec and tables."""
