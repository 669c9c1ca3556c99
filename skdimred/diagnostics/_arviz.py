"""Exporting draws to ArviZ."""

from numbers import Integral
from typing import Any

from sklearn.utils import check_scalar

from .._utils.optional_imports import import_optional
from .._utils.random_state import draw_seed
from ._importance import WeightedDraws
from ._parameters import check_parameter_table
from ._proposals import condition_on_observation, get_parameter_names

_DEFAULT_N_SAMPLES = 1000


def to_arviz(
    source: Any, *, observation: Any = None, n_samples: int | None = None, random_state: Any = None
) -> Any:
    """Export draws to ArviZ, with a variable for each parameter. It needs the ``arviz`` extra.

    Parameters
    ----------
    source : FlowPosterior, FlowDensity or WeightedDraws
        Weighted draws are resampled, since ArviZ has no weights. ArviZ cannot see the resulting
        duplicates, so use their own ``effective_sample_size``, which is among the attributes.
    observation : array-like, optional
        The one row that a ``FlowPosterior`` is conditioned on.
    n_samples : int, optional
        By default 1,000 or, for weighted draws, their effective sample size.
    random_state : int, RandomState or None, default=None

    Returns
    -------
    xarray.DataTree
        Its ``posterior`` group has one chain. Parameters without names are "theta0", "theta1" and
        so on. ``posterior.to_dataset().to_dataframe()`` is a table of the draws.
    """
    arviz, attributes = import_optional("arviz_base", "arviz"), {}
    if isinstance(source, WeightedDraws):
        if observation is not None:
            raise ValueError("WeightedDraws already belong to one observation; omit observation.")
        draws, names = source.resample(n_samples, random_state=random_state), source.parameter_names
        for name in "effective_sample_size", "log_evidence", "log_evidence_error":
            attributes[name] = getattr(source, name)
    elif hasattr(source, "sample"):
        n_samples = _DEFAULT_N_SAMPLES if n_samples is None else n_samples
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        sample, _ = condition_on_observation(source, observation)
        draws, names = sample(n_samples, draw_seed(random_state)), get_parameter_names(source)
    else:
        raise TypeError(f"source must be a flow or WeightedDraws; got {type(source).__name__}.")
    table = check_parameter_table(draws, "draws", names)
    variables = {str(name): column.to_numpy()[None] for name, column in table.items()}
    if len(variables) < table.shape[1] or variables.keys() & {"chain", "draw"}:
        raise ValueError(
            f"ArviZ needs distinct names other than 'chain' and 'draw'; got {list(table)}."
        )
    tree = arviz.from_dict({"posterior": variables}, sample_dims=["chain", "draw"])
    tree["posterior"].attrs.update(attributes)
    return tree
