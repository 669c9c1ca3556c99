"""The generic loader: arrays, feature tables and plots."""
