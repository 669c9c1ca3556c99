"""The parts of the docstrings that the autoencoders share."""

from textwrap import indent

from .._utils.docstrings import make_docstring_filler

_NOISE = """\
The noise that rows will be observed in, which is redrawn for every batch of ``X``: the
standard deviation of Gaussian noise in the units of ``X``, an array of them that broadcasts
to a row (a Series is matched to the columns by name), or a function ``noise(clean, rng)``
that returns noisy rows. It is refused after another step of a Pipeline."""

fill_docstring = make_docstring_filler(
    # It is inserted into a parameter's description, where its first line is already indented.
    noise=indent(_NOISE, "    ").lstrip(),
    shared="""\
encoder : "auto" or torch.nn.Module, default="auto"
    "auto" is a `skdimred.nn.GatedFilter`. Any other module is copied, given a linear last layer,
    and trained on samples that are centred, scaled and confined to the subspace.
hidden_layer_sizes : tuple of int or "auto", default="auto"
    The hidden layers of the encoder, and again of the decoder. With ``()`` both are linear.
    "auto" is (128,) for fewer than 2,000 rows, and otherwise (128, 128).
gaps : float, default=0.25
    The largest fraction of a row that is masked, in blocks or scattered, to train ``impute``.
    With 0 a fit is quicker, and ``impute`` starts from Gaussian conditioning.
standardize : bool or "auto", default="auto"
    Whether each column or channel is divided by its own standard deviation, or all by the same.
    "auto" standardises if their ranges differ more than thirtyfold, unless they taper gradually
    over 16 or more columns, as a waveform's do.
search : bool or "auto", default="auto"
    Whether ``score_samples`` also scores noise alone low. "auto" does so if the noise is known
    and a row has at least 32 values.
align : bool or "auto", default="auto"
    Whether ``predict``, ``score_samples`` and ``impute`` find a signal at any position on the last
    axis. It needs ``search``, and ``noise`` as a standard deviation. "auto" does so for series
    (n, channels, time) with 90% of the signals' energy in a quarter of the times.
rows_per_template : int, default=4
    The number of similar training series that each of ``templates_`` averages. With 1, long gaps
    are filled better, but the model and its saved file can hold the training series.
max_epochs : int or "auto", default="auto"
    An epoch has as many rows as ``X``. "auto" takes max(0.7 n, 350) steps, but at most 40 sqrt(n)
    and 8,000. Up to a fifth of the rows is held out, and the best epoch on them is kept.
batch_size : int, default=128
    Rows in a step.
learning_rate : float or "auto", default="auto"
    Adam's peak rate. "auto" falls from 0.01 for a few hundred rows to 0.003 for 8,000.
{training}""",
    attributes="""\
n_components_ : int
    The latent dimension.
hidden_layer_sizes_ : tuple of int
    The hidden layers that were built.
target_shape_ : tuple of int
    The shape of one row of the output.
signal_scores_, noise_scores_ : ndarray
    The scores of the held-out rows, and of their noise alone (None without ``search``).
detail_share_ : float
    The gain that ``predict`` applies to the part of a row outside the subspace. It is 0 unless
    that part contains signal above the noise.
filler_trust_, n_refinements_ : float, int
    The weight of the imputer network's correction in ``impute``, and the number of passes through
    the autoencoder that follow. Both are selected on the held-out rows.
templates_ : torch.nn.Module or None
    Averages of similar training series, if their posterior mean imputed the held-out rows better
    than that network did. ``impute`` then starts from them, in gaps that span all channels.
mixture_ : torch.nn.Module or None
    The Gaussian model that corrects the network at each SNR, if ``noise`` is a standard deviation.
aligner_ : torch.nn.Module or None
    The filters that locate a signal, if ``align`` is in effect.
inputs_, outputs_, linear_filter_, scorer_ : torch.nn.Module
    The modules that are fitted in closed form: the subspaces of the observations and of the
    targets, the best linear map between them, and the scales of the scores.
{fitted}""",
)
