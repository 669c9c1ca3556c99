"""Colours, default axes and text formatting."""

from matplotlib.axes import Axes

TEXT_COLOR = "#1d2433"
NEUTRAL_COLOR = "#c9ced8"
VIVID_COLORS = (
    *("#d1495b", "#1f77d0", "#e08a00", "#12a182", "#8b4fd6", "#d6409f"),
    *("#6a9a12", "#00a2c7", "#a5541f", "#3f46c4", "#f2622e", "#7d1f5a"),
)
MUTED_COLORS = ("#8593ab", "#a3998c", "#87a39d", "#a193ad", "#6f7a8a", "#a5a888")


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return ``ax``, or the axes of a new pyplot figure."""
    if ax is not None:
        return ax
    # Deferred import: writing a report must not load pyplot or select a backend.
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def escape_mathtext(text: object, max_length: int = 60) -> str:
    """Truncate ``text`` and escape ``$``, so that matplotlib does not parse it as mathtext."""
    return truncate_text(text, max_length).replace("$", r"\$")


def truncate_text(text: object, max_length: int = 60) -> str:
    """Truncate ``text`` to ``max_length`` characters, including the ellipsis."""
    text = str(text)
    return text if len(text) <= max_length else text[: max_length - 1] + "\N{HORIZONTAL ELLIPSIS}"
