"""Docstrings, optional imports, random state, and scikit-learn's private API."""
