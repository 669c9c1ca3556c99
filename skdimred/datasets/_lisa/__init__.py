"""Simulated LISA signals, from lisabeta."""
