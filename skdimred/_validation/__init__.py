"""Validation of arrays, labels and simulations. It does not import torch."""
