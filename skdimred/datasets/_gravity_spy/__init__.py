"""Loaders for Gravity Spy's plots and training set."""
