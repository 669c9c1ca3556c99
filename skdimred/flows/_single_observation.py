"""The base class of the estimators that fit the posterior of one observation."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from .._utils.docstrings import make_docstring_filler
from .._utils.random_state import draw_seed, make_generator, make_seed_generator
from ._prior import Prior, parse_prior
from ._simulations import check_theta
from ._support import Support, _parse_periodic
from .density import FlowDensity

fill_single_observation_docstring = make_docstring_filler(
    prior="""\
prior : distribution, list or dict, default=None
    A continuous scipy or torch distribution; a pair ``(low, high)`` for a uniform one; a list of
    these, which are independent; or a dict of them by parameter name. It is not saved.
periodic : list, optional
    The angles, by index, by name or as a mask. An angle's prior spans one period.""",
    run="""\
verbose : bool, default=False
    Print a line for each round.
random_state : int, RandomState or None, default=None""",
    densities="""\
densities_ : list of FlowDensity
    The fitted flows. The last is the posterior.
parameter_names_ : list or None
    The keys of ``prior``, if it is a dict.""",
)


@dataclass(kw_only=True, repr=False, eq=False)
class SingleObservationPosterior(BaseEstimator):
    """The flow of one posterior. A subclass fits it in rounds, starting from ``prior``."""

    prior: Any = None
    periodic: Any = None
    density: FlowDensity | None = None
    verbose: bool = False
    random_state: Any = None

    _parameter_constraints: ClassVar[dict] = {
        "prior": "no_validation",
        "periodic": ["array-like", None],
        "density": [FlowDensity, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    if TYPE_CHECKING:  # annotations outside this block would be parameters
        densities_: list[FlowDensity] = field(init=False)
        history_: pd.DataFrame = field(init=False)

    def sample(self, n_samples: int = 1000, *, random_state: Any = None) -> NDArray[np.float64]:
        """Draw from the fitted posterior.

        Parameters
        ----------
        n_samples : int, default=1000
        random_state : int, RandomState, Generator or None, default=None
            By default each call gives new draws, in a sequence seeded by the estimator's own
            ``random_state``.

        Returns
        -------
        ndarray of shape (n_samples, parameters)
        """
        check_is_fitted(self)
        # A spawned generator is independent of the one that fit used, even for the same seed.
        rng = make_generator(self._get_seeds() if random_state is None else random_state).spawn(1)[
            0
        ]
        return self.densities_[-1].sample(n_samples, random_state=rng)

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Compute the normalised log density of the fitted posterior.

        Parameters
        ----------
        X : array-like of shape (n, parameters)

        Returns
        -------
        ndarray of shape (n,)
        """
        theta = self._check_theta(X)
        return self.densities_[-1].score_samples(theta)

    def log_prior(self, theta: Any) -> NDArray[np.float64]:
        """Compute the log density of ``prior``, which ``reweight`` uses by default.

        Parameters
        ----------
        theta : array-like of shape (n, parameters)

        Returns
        -------
        ndarray of shape (n,)
        """
        theta = self._check_theta(theta)
        if self.prior is None:
            raise ValueError("prior was not saved with this model. Give it again with set_params.")
        return parse_prior(self.prior).log_prob(theta)

    @property
    def support_(self) -> Support:
        return self.densities_[-1].support_

    def _get_seeds(self) -> np.random.RandomState | None:
        return self.__dict__.setdefault("_seed_generator", make_seed_generator(self.random_state))

    def _check_theta(self, theta: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        return check_theta(theta, self.parameter_names_, len(self.support_.low)).astype(float)

    def _begin_fit(self) -> tuple[Prior, Generator]:
        self._validate_params()
        self.__dict__.pop("_seed_generator", None)
        prior = parse_prior(self.prior)
        self.parameter_names_, self.history_ = prior.names, pd.DataFrame()
        return prior, make_generator(self.random_state)

    def _clone_flow[Flow](self, template: Flow, prior: Prior, rng: Generator) -> Flow:
        """Return an unfitted copy of ``template`` on the support of ``prior``."""
        periodic = _parse_periodic(self.periodic, prior.names or list(range(len(prior.bounds))))
        return clone(template).set_params(
            bounds=prior.bounds, periodic=periodic, random_state=draw_seed(rng)
        )

    def _record_round(self, **statistics: float) -> None:
        self.history_ = pd.DataFrame([*self.history_.to_dict("records"), statistics])
        if self.verbose:
            values = ", ".join(f"{name} {value:.5g}" for name, value in statistics.items())
            print(f"Round {len(self.history_)}: {values}", flush=True)
