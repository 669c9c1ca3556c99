"""Exceptions that the command line recognises, without importing the code that raises them."""


class LayoutError(ValueError):
    """The axes of ``X`` do not suit the estimator. The message gives the remedy in Python."""
