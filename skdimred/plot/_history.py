"""Training curves."""

from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._visualization.style import TEXT_COLOR, VIVID_COLORS, escape_mathtext, get_or_create_axes


def plot_history(history: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the training loss and each of its terms against the epoch.

    The validation loss, if present, is dashed.

    Parameters
    ----------
    history : DataFrame
        A fitted estimator's ``history_``.
    ax : Axes, optional
        Target axes. By default, those of a new figure.

    Returns
    -------
    Axes
    """
    if not isinstance(history, pd.DataFrame) or not {"epoch", "train_loss"} <= set(history):
        raise ValueError(
            "history must be a transformer's history_: a DataFrame with epoch and train_loss."
        )
    terms = history.select_dtypes("number").drop(
        columns=["epoch", "dur", "train_loss", "valid_loss"], errors="ignore"
    )
    ax = get_or_create_axes(ax)
    epochs, marker = history["epoch"], "." if len(history) < 30 else ""
    ax.plot(epochs, history["train_loss"], color=TEXT_COLOR, marker=marker, label="weighted total")
    if "valid_loss" in history:
        ax.plot(
            epochs, history["valid_loss"], f"--{marker}", color=TEXT_COLOR, label="held-out total"
        )
    for name, color in zip(terms, cycle(VIVID_COLORS)):
        label = escape_mathtext(name).replace("_", " ")
        ax.plot(epochs, terms[name], color=color, linewidth=1.2, marker=marker, label=label)
    ax.set(xlabel="epoch", ylabel="loss")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
