"""The parts of the docstrings that the Siamese transformers share."""

from .._utils.docstrings import make_docstring_filler

with_shared_docs = make_docstring_filler(
    pool="""\
objective : {"neighbors", "paper"}, default="neighbors"
    "paper" trains on the paper's objective alone: no neighbours, no augmentation and no learned
    scaling of the features. It clusters new classes far worse.
n_neighbors : int, default=10
    The scale of a neighbourhood in the graph. A class much smaller than this merges with another.
neighbor_weight : float, default=3.0
    The weight of the term that gives unknown pairs a similarity from the graph of neighbours.
augment : bool, default=True
    Whether to learn that shifting and stretching an image leaves its class alone.""",
    shared="""\
n_components : int, default=32
    The size of the embedding. Keep it above the number of classes, known and new. For two or
    three components, use ``metric="euclidean"``.
encoder : str, list of str or torch.nn.Module, default="auto"
    "auto", "table", "series", "image", "spectrogram", "convolutional" or "search".
    "convolutional" trains a network on series or images, which takes minutes. "search" adds that
    network, and for images DINOv2 (a download; the extra ``pretrained``), to those of "auto".
    The other names pick a fixed descriptor, which a small network then reads; "auto" chooses
    among several. "spectrogram" keeps position in frequency (height) but not in time (width).
    A list names the candidates to choose among, as ``feature_selection_`` spells them.
    A `skdimred.nn.Descriptor`, such as `skdimred.nn.PretrainedDescriptor`, is used the same way.
    Any other module is copied, given a linear last layer, and trained on the samples, which are
    scaled to about [0, 1].
metric : {"cosine", "euclidean"}, default="cosine"
    The distance of a pair, :math:`d` in eq. 2.
pair_weight : float, default=0.1
    The weight of the labelled pairs' term (eqs. 1 and 2).
weight_penalty : float, default=0.0
    The weight of the networks' norms: :math:`\\beta` in eq. 7.
unlabelled : label or list of labels, optional
    Labels that mean unlabelled, besides -1, None, NaN and blank text.
max_epochs : int or "auto", default="auto"
    An epoch has as many rows as ``X``. "auto" takes 150 + 6 sqrt(n) steps, rounded up to epochs.
    If the network starts from a regression on the neighbours' targets, as the default VAT and AE
    models do, it takes 16 to 128 steps in four shorter epochs.
    A number also sets the length of each of the two stages in which
    the convolutional network is trained first.
batch_size : int, default=128
    Rows in a step. Each is encoded once, and all their pairs are used.
learning_rate : float or "auto", default="auto"
    Adam's peak rate. "auto" is 0.01, or 0.003 if ``encoder`` is a module that is trained.
    After regression, if ``max_epochs="auto"`` takes under 128 steps, it is lower in proportion.
{training}""",
    attributes="""\
describer_ : torch.nn.Sequential
    The fixed steps before the network: scaling, the descriptor and a projection.
descriptor_names_ : list of str
    The descriptors in use. A network that is trained end to end reads none of them.
feature_selection_ : DataFrame or None
    Each candidate's ``descriptor``, whitening ``shrinkage``, held-out ``score`` and ``weight``.
    None under the paper's objective.
categories_ : dict
    The values of each categorical column of ``X``, which became indicators named ``column=value``.
{fitted}""",
)
