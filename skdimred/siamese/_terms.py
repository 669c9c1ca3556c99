"""The loss terms from which the Siamese transformers are composed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..losses import (
    contrastive_loss,
    neighbor_loss,
    pair_distances,
    reconstruction_loss,
    typical_gap,
    vat_loss,
    weight_norm,
)
from ._features import fit_rotation
from ._neighbors import fit_centers

#: After regression initialisation few steps remain, and VAT, which triples the cost of a step, is
#: evaluated at this interval.
VAT_STEP_INTERVAL = 4

# The output is scaled to unit length, so a long one is moved less by the first, noisy steps.
_INITIAL_OUTPUT_NORM = 10
_PRETRAINING_RADIUS_FACTOR = 0.1
_GOAL_WEIGHT = 2
_MAX_PROTOTYPES = 512
_MIN_ROWS_PER_PROTOTYPE = 2


class Step(NamedTuple):
    """One batch, as a term sees it."""

    module: Any
    x: Tensor
    z: Tensor
    #: The classes of the first rows of the batch. The others are unlabelled.
    class_indices: Tensor
    number: int


@dataclass(frozen=True)
class LossTerm(ABC):
    """A weighted term of the objective, recorded in ``history_`` under ``name``."""

    name: ClassVar[str]
    weight: float

    def prepare(self, module: Any, x: Tensor, targets: Any, n_threads: int) -> None:  # noqa: B027
        """Fit a part of ``module`` to the rows ``x`` in closed form, before training."""

    @abstractmethod
    def compute_loss(self, step: Step, targets: Any) -> Tensor | None:
        """Return the loss, or None to skip this step. ``targets`` are those of `get_targets`."""

    def get_targets(self) -> Tensor | None:
        """Return what the term needs to know of each row of ``X``."""
        return None

    def adapt_to_pretraining(self) -> Self:
        """Return the term with the settings for the convolutional network's own training."""
        return self


@dataclass(frozen=True)
class PairTerm(LossTerm):
    """The contrastive loss on labelled pairs (eq. 2)."""

    name = "pairs"
    metric: str

    def compute_loss(self, step: Step, targets: None) -> Tensor:
        labelled = step.z[: len(step.class_indices)]
        distances = pair_distances(labelled, self.metric, unit=step.module.spherical)
        return contrastive_loss(distances, step.class_indices)


class WeightPenaltyTerm(LossTerm):
    """The norms of the networks' parameters (eq. 7)."""

    name = "weights"

    def compute_loss(self, step: Step, targets: None) -> Tensor:
        return weight_norm(*step.module.children())


@dataclass(frozen=True)
class NeighborTerm(LossTerm):
    """The squared error between the batch's similarities and those of the graph's embeddings."""

    name = "neighbors"
    embeddings: Tensor

    def get_targets(self) -> Tensor:
        return self.embeddings

    def prepare(self, module: Any, x: Tensor, targets: Tensor, n_threads: int) -> None:
        # Of all embeddings, the targets' leading components match their similarities best.
        output = module(x).detach()
        n_components = output.shape[1]
        axes = torch.linalg.eigh((targets.T @ targets).double())[1][:, -n_components:]
        goal = F.pad(targets @ axes.float(), (0, n_components - axes.shape[1]))
        # Eigenvectors have no fixed orientation. This one also keeps that of a warm start.
        goal = goal @ fit_rotation(goal, output)
        n_prototypes = min(_MAX_PROTOTYPES, len(self.embeddings) // _MIN_ROWS_PER_PROTOTYPE)
        # Clustering inputs and goals together keeps a prototype from lying between two classes.
        joined = torch.cat([x, _GOAL_WEIGHT * x.shape[1] ** 0.5 * goal], dim=1)
        prototypes = fit_centers(joined, n_prototypes, n_threads)[:, : x.shape[1]].contiguous()
        module.encoder.set_prototypes(prototypes, x, n_threads)
        module.encoder.regress(x, _INITIAL_OUTPUT_NORM * goal, n_threads)

    def compute_loss(self, step: Step, targets: Tensor) -> Tensor:
        return neighbor_loss(step.z, targets, unit=step.module.spherical)


@dataclass(frozen=True)
class ReconstructionTerm(LossTerm):
    """The decoder's error in the samples' principal components (eqs. 5 and 6)."""

    name = "reconstruction"
    components: Tensor

    def get_targets(self) -> Tensor:
        return self.components

    def prepare(self, module: Any, x: Tensor, targets: Tensor, n_threads: int) -> None:
        module.decoder.regress(module(x).detach(), targets, n_threads)

    def compute_loss(self, step: Step, targets: Tensor) -> Tensor:
        return reconstruction_loss(step.module.decoder(step.z), targets) / targets.shape[1] ** 0.5


@dataclass(frozen=True)
class VATTerm(LossTerm):
    """The divergence under an adversarial perturbation of the network's input (eqs. 9 to 13)."""

    name = "vat"
    radius: float
    step_interval: int
    #: Whether the module's output is the same in evaluation mode, which saves a forward pass.
    is_deterministic: bool

    def adapt_to_pretraining(self) -> Self:
        radius = _PRETRAINING_RADIUS_FACTOR * self.radius
        return replace(self, radius=radius, step_interval=VAT_STEP_INTERVAL, is_deterministic=False)

    def compute_loss(self, step: Step, targets: None) -> Tensor | None:
        if step.number % self.step_interval:
            return None
        radius = self.radius * typical_gap(step.x)
        return vat_loss(step.module, step.x, radius, z=step.z if self.is_deterministic else None)
