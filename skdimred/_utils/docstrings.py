"""Docstrings assembled from parts, so that a parameter is described once."""

from collections.abc import Callable

_NEURAL_PARTS = {
    "training": """\
warm_start : bool, default=False
    Whether ``fit`` continues from the fitted model, as when rows have been added.
checkpoint : str or path, optional
    A file in which ``fit`` saves its progress, each epoch and each minute. The same fit, started
    again, resumes from it to the same result; any other fit raises. A finished fit deletes it.
callbacks : list of skorch callbacks, optional
    An ``LRScheduler`` among them replaces the built-in schedule. They can monitor the columns of
    ``history_``: without held-out rows, give ``EarlyStopping`` ``monitor="train_loss"``. A batch
    has no plain ``y``, so ``EpochScoring`` needs ``use_caching=False`` and a function of the net.
device : str or torch.device, default="auto"
    Where to compute. "auto" is a CUDA GPU if there is one and the work is large, and else the CPU.
verbose : bool, default=False
    Whether to show a progress bar.
random_state : int, RandomState or None, default=None
    Seeds everything but the initial weights of a module of your own.""",
    "fitted": """\
net_ : skorch.NeuralNet
    Holds the trained network, ``net_.module_``, on the CPU.
history_ : DataFrame
    For each epoch: its duration, ``train_loss``, and each loss term before weighting.
sample_shape_ : tuple of int
    The shape of one row.
n_features_in_ : int
    The length of the second axis of ``X``.
feature_names_in_ : ndarray of str
    The names of the columns, if ``X`` had any.""",
}


def make_docstring_filler[Class: type](**parts: str) -> Callable[[Class], Class]:
    """Make a decorator that replaces each ``{name}`` in a class's docstring with that part.

    ``{training}`` and ``{fitted}``, which every neural estimator shares, are always available.
    """

    def fill_docstring(cls: Class) -> Class:
        doc = cls.__doc__ or ""
        for name, text in (parts | _NEURAL_PARTS).items():
            doc = doc.replace(f"{{{name}}}", text)
        cls.__doc__ = doc
        return cls

    return fill_docstring
