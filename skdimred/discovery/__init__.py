"""How many classes an embedding holds, and which of them are new."""

from ._estimator import ClassDiscovery

__all__ = ["ClassDiscovery"]
