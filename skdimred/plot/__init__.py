"""Plots of a discovery, of training and of posteriors, drawn with matplotlib."""

from ._corner import plot_corner
from ._discovery import plot_gallery, plot_map, plot_spread
from ._history import plot_history
from ._pp import plot_pp

__all__ = ["plot_corner", "plot_gallery", "plot_history", "plot_map", "plot_pp", "plot_spread"]
