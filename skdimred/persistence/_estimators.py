"""Estimators to and from JSON: their class, their parameters and their fitted state."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from sklearn import cluster, pipeline
from sklearn.base import BaseEstimator
from torch import nn

import skdimred

from .._io.archive import Archive, ValueDecoder, ValueEncoder
from .._utils.saved_keys import get_attribute_name, get_fitted_attributes, get_saved_key
from ..base import NeuralEstimator
from ..nn import PretrainedDescriptor, descriptors
from ._migrations import migrate_state
from ._reading import MissingEncoderError

# A file can name these classes and the estimators that `skdimred` exports, and no others.
_SKLEARN_ESTIMATORS = {"KMeans": cluster.KMeans, "Pipeline": pipeline.Pipeline}
#: The descriptors that their constructor's arguments determine, and the attributes that hold those.
_DESCRIPTOR_ARGUMENTS: dict[Any, tuple[str, ...]] = {
    descriptors.Descriptor: (),
    descriptors.HellingerDescriptor: (),
    descriptors.ImageDescriptor: (),
    descriptors.RandomConvolutionDescriptor: ("sample_shape", "n_segments"),
    descriptors.RawDescriptor: (),
    descriptors.SeriesDescriptor: (),
    descriptors.SpectrogramDescriptor: (),
    PretrainedDescriptor: ("model", "size"),
}
_DESCRIPTORS = {cls.__name__: cls for cls in _DESCRIPTOR_ARGUMENTS}
_UNSAVED_PARAMETERS = ("callbacks", "checkpoint", "memory", "prior")


@dataclass(frozen=True)
class UnsavedFunction:
    """The placeholder, in a loaded estimator, for a parameter that was a function."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"The function {self.name!r} was not saved with this model, as no code is. "
            "Give it again with set_params."
        )


class EstimatorEncoder(ValueEncoder):
    """Encodes estimators as well as plain values."""

    def encode(self, value: Any) -> Any:
        match value:
            case BaseEstimator():
                return {"estimator": self._encode_estimator(value)}
            case nn.Module() if type(value) in _DESCRIPTOR_ARGUMENTS:
                names = _DESCRIPTOR_ARGUMENTS[type(value)]
                options = [self.encode(getattr(value, name)) for name in names]
                return {"descriptor": [type(value).__name__, options]}
            case nn.Module():
                return {"module": type(value).__name__}
            case torch.Tensor():
                return super().encode(value.numpy(force=True))
            case torch.device():
                return str(value)
            case np.random.RandomState():
                return {"random_state": self.encode(value.get_state())}
            case UnsavedFunction(name):
                return {"function": name}
            case _ if callable(value):
                return {"function": getattr(value, "__name__", type(value).__name__)}
        return super().encode(value)

    def _encode_estimator(self, estimator: BaseEstimator) -> dict[str, Any]:
        name = type(estimator).__name__
        if _find_estimator_class(name) is not type(estimator):
            raise TypeError(
                f"A {name} cannot be saved. These can: skdimred's estimators, "
                f"{', '.join(_SKLEARN_ESTIMATORS)}."
            )
        parameters = estimator.get_params(deep=False)
        fitted = {
            get_saved_key(estimator, name): value
            for name, value in get_fitted_attributes(estimator).items()
            if name != "net_" and not isinstance(value, nn.Module)
        }
        parts = {
            "parameters": {k: v for k, v in parameters.items() if k not in _UNSAVED_PARAMETERS},
            "fitted": fitted,
            "output": getattr(estimator, "_sklearn_output_config", {}).get("transform"),
        }
        if isinstance(estimator, NeuralEstimator) and estimator.__sklearn_is_fitted__():
            parts["weights"] = estimator._get_state_dict()
        return {"class": name} | {key: self.encode(part) for key, part in parts.items()}


class EstimatorDecoder(ValueDecoder):
    """Decodes what `EstimatorEncoder` encoded. ``encoder`` replaces the user's own module."""

    def __init__(self, archive: Archive, encoder: nn.Module | None) -> None:
        super().__init__(archive.arrays)
        self._version = archive.version
        self._encoder = encoder

    def decode(self, value: Any) -> Any:
        match value:
            case {"estimator": parts}:
                return self._build_estimator(
                    {key: self.decode(part) for key, part in parts.items()}
                )
            case {"descriptor": [name, options]}:
                return _DESCRIPTORS[name](*map(self.decode, options))
            case {"module": name}:
                if self._encoder is None:
                    raise MissingEncoderError(
                        f"This model has a module of your own, {name!r}, whose code is not in the "
                        "file. Pass one of the same architecture: load(path, encoder=...)."
                    )
                return self._encoder
            case {"function": name}:
                return UnsavedFunction(name)
            case {"random_state": state}:
                generator = np.random.RandomState()
                generator.set_state(self.decode(state))
                return generator
        return super().decode(value)

    def _build_estimator(self, parts: Any) -> BaseEstimator:
        name = parts.pop("class")
        if (cls := _find_estimator_class(name)) is None:
            raise ValueError(f"it names {name!r}, which skdimred does not load")
        migrate_state(name, parts, self._version)
        estimator = cls(**parts["parameters"])
        for key, value in parts["fitted"].items():
            setattr(estimator, get_attribute_name(estimator, key), value)
        if isinstance(estimator, cluster.KMeans) and parts["fitted"]:
            # What KMeans.fit keeps privately, and predict and set_output need.
            estimator._n_threads, estimator._n_features_out = 1, len(estimator.cluster_centers_)
        if "weights" in parts:
            estimator._validate_params()
            estimator._load_state_dict(
                {k: torch.from_numpy(v) for k, v in parts["weights"].items()}
            )
        if parts["output"]:
            estimator.set_output(transform=parts["output"])
        return estimator


def _find_estimator_class(name: str) -> Any:
    cls = getattr(skdimred, name) if name in dir(skdimred) else _SKLEARN_ESTIMATORS.get(name)
    return cls if isinstance(cls, type) and issubclass(cls, BaseEstimator) else None
