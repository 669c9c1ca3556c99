"""Training the convolutional descriptor on the samples, before the features are selected.

The first stage uses no labels, so that the known classes can score the network as they score a
fixed descriptor. If it is chosen, the second stage adds labelled pairs.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._torch.devices import copy_to_device, get_module_on_device
from .._torch.inference import map_rows, sample_row_indices
from .._training import Batch, Batches, Terms, TrainingConfig, pretrain_network
from ..losses import info_nce_loss
from ..nn import ConvolutionalDescriptor, ConvolutionalEncoder, Descriptor, Distortion, Embedder
from ..nn.convolutional import downsample_samples
from ._encoders import CONVOLUTIONAL
from ._features import FeatureExtractor
from ._metric import propagate_labels
from ._terms import LossTerm, Step

_MAX_CACHED_VALUES = 2**27
_MAX_CACHED_ROWS = 2**15
_N_UNLABELLED_STEPS = 250
_N_LABELLED_STEPS = 400
_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.05
_TEMPERATURE = 0.2
_SAME_CLASS_PROBABILITY = 0.5
_MAX_EPOCH_STEPS = 50


@dataclass
class Pretrainer:
    """Trains the convolutional descriptor, if there is one among the candidates of a fit."""

    extractor: FeatureExtractor
    #: The estimator's VAT or reconstruction term.
    terms: list[LossTerm]
    build_decoder: Callable[[], nn.Module | None]
    #: The estimator's parameters.
    parameters: Mapping[str, Any]

    def train_without_labels(
        self, candidates: Mapping[str, Descriptor], previous: nn.Module | None
    ) -> None:
        """Train on pairs of augmentations, or copy the network in ``previous``, an earlier fit."""
        if not isinstance(body := candidates.get(CONVOLUTIONAL), ConvolutionalDescriptor):
            return
        for descriptor in candidates.values():  # Raise before training if one cannot be loaded.
            map_rows(descriptor, np.zeros((1, *self.extractor.X.shape[1:]), np.float32))
        self._seeds = {stage: int(torch.randint(2**31, ())) for stage in ("unlabelled", "labelled")}
        encoder = ConvolutionalEncoder(body, self.parameters["n_components"])
        self._module = Embedder(encoder, spherical=True, decoder=self.build_decoder())
        for module in previous.modules() if previous else []:
            if isinstance(module, ConvolutionalDescriptor):
                body.load_state_dict(module.state_dict())
                return
        self._train("unlabelled", torch.full((len(self._rows),), -1), _N_UNLABELLED_STEPS)

    def fine_tune(self, chosen: Mapping[str, Descriptor]) -> None:
        """Train on, with pairs from one class too. No row is trained on its own label."""
        if CONVOLUTIONAL not in chosen:
            return
        context = self.extractor.context
        body = get_module_on_device(chosen[CONVOLUTIONAL], context.device)
        features = map_rows(
            body, self._samples.numpy(), n_threads=context.n_threads, device=context.device
        )
        class_indices = propagate_labels(features, self.extractor.class_indices[self._rows])
        self._train("labelled", class_indices, _N_LABELLED_STEPS)

    @cached_property
    def _rows(self) -> Tensor:
        """The rows to train on: a random sample that fits in memory, and labelled ones."""
        X = self.extractor.X
        row_size = downsample_samples(torch.zeros(1, *X.shape[1:])).numel()
        count = min(_MAX_CACHED_ROWS, 2 + _MAX_CACHED_VALUES // row_size)
        labelled = self.extractor.sample_labelled_rows(count // 2)
        return torch.from_numpy(np.union1d(sample_row_indices(len(X), count), labelled))

    @cached_property
    def _samples(self) -> Tensor:
        """The scaled and downsampled `_rows`, so that ``X`` is read once."""
        extractor, context = self.extractor, self.extractor.context
        scale = get_module_on_device(extractor.scaler, context.device)
        return map_rows(
            lambda x: downsample_samples(scale(x)).half(),
            extractor.X,
            self._rows.numpy(),
            n_threads=context.n_threads,
            device=context.device,
        )

    def _train(self, stage: str, class_indices: Tensor, n_steps: int) -> None:
        context, parameters = self.extractor.context, self.parameters
        device = context.device
        samples = self._samples.to(device)
        distort = Distortion() if parameters["augment"] else nn.Identity()
        terms = [term.adapt_to_pretraining() for term in self.terms if term.weight]
        targets = {
            term.name: values[self._rows].to(device)
            for term in terms
            if (values := term.get_targets()) is not None
        }
        sample_partners = _make_partner_sampler(class_indices)
        # An unlabelled row is a group of its own.
        groups = class_indices.where(class_indices >= 0, -1 - torch.arange(len(samples))).to(device)
        batch_size = min(parameters["batch_size"], len(samples))
        if parameters["max_epochs"] != "auto":
            n_steps = parameters["max_epochs"] * math.ceil(len(samples) / batch_size)

        n_epochs = math.ceil(n_steps / _MAX_EPOCH_STEPS)
        n_batches = n_steps // n_epochs

        def iter_epoch() -> Iterator[Batch]:
            for number in range(n_batches):
                rows = torch.randperm(len(samples))[:batch_size]
                rows = copy_to_device(torch.cat([rows, sample_partners(rows)]), device)
                yield (
                    distort(samples.index_select(0, rows).float()),
                    {"rows": rows, "number": number},
                )

        def compute_terms(module: Any, x: Tensor, z: Tensor, batch: dict[str, Any]) -> Terms:
            losses = {"info_nce": (1.0, info_nce_loss(z, groups[batch["rows"]], _TEMPERATURE))}
            rows = batch["rows"][:batch_size]
            step = Step(module, x[:batch_size], z[:batch_size], rows[:0], batch["number"])
            for term in terms:
                selected = targets[term.name][rows] if term.name in targets else None
                if (loss := term.compute_loss(step, selected)) is not None:
                    losses[term.name] = term.weight, loss
            return losses

        config = TrainingConfig(
            compute_terms,
            Batches(iter_epoch, n_batches),
            n_steps=n_epochs * n_batches,
            learning_rate=_LEARNING_RATE,
            weight_decay=_WEIGHT_DECAY,
            use_all_threads=True,
        )
        key = f"{CONVOLUTIONAL}/{stage}"
        pretrain_network(
            key,
            self._module,
            config,
            context,
            seed=self._seeds[stage],
            verbose=parameters["verbose"],
        )


def _make_partner_sampler(class_indices: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that pairs each row with itself or, at random, a row of its class."""
    _, groups, sizes = class_indices.unique(return_inverse=True, return_counts=True)
    order, starts = groups.argsort(stable=True), sizes.cumsum(0) - sizes

    def sample_partners(rows: Tensor) -> Tensor:
        offsets = torch.randint(2**62, rows.shape) % sizes[groups[rows]]
        is_replaced = (class_indices[rows] >= 0) & (torch.rand(len(rows)) < _SAME_CLASS_PROBABILITY)
        return order[starts[groups[rows]] + offsets].where(is_replaced, rows)

    return sample_partners
