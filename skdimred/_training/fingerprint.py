"""Hashes that identify the parameters and data of a fit."""

import hashlib
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import nn

from .._arrays.out_of_core import is_out_of_core, iter_chunks, wrap_out_of_core
from ..nn import Descriptor


def compute_fingerprint(value: Any) -> str:
    """Return a hash of ``value`` that is independent of the process and of an array's storage.

    A function is identified by its name. A trainable module is identified by its ``repr``, since
    its initial weights differ each time it is constructed.
    """
    return hashlib.sha256(_to_canonical_text(value).encode(errors="replace")).hexdigest()[:16]


def _to_canonical_text(value: Any) -> str:
    match value:
        case None | str() | bytes() | Number():
            return str(value)
        case Descriptor():
            return f"{value!r} {_to_canonical_text(value.state_dict())}"
        case nn.Module():
            return repr(value)
        case BaseEstimator():
            return f"{type(value).__name__} {_to_canonical_text(value.get_params(deep=False))}"
        case torch.Tensor():
            return _to_canonical_text(value.numpy(force=True))
        case Mapping():
            return _to_canonical_text(list(value.items()))
        case list() | tuple():
            return repr([_to_canonical_text(item) for item in value])
        case set() | frozenset():
            return repr(sorted(map(_to_canonical_text, value)))
        case _ if is_out_of_core(value) and value.dtype.kind in "biufc":
            return _hash_array(wrap_out_of_core(value))
        case _ if hasattr(value, "__array__"):
            array = np.atleast_1d(value)
            is_numeric = array.dtype.kind in "biufc" and not np.ma.is_masked(value)
            return _hash_array(array) if is_numeric else _to_canonical_text(array.tolist())
        case _ if callable(value):
            return getattr(value, "__qualname__", type(value).__qualname__)
    return repr(value)


def _hash_array(array: Any) -> str:
    digest = hashlib.sha256(f"{array.shape} {array.dtype}".encode())
    for _, chunk in iter_chunks(array):
        digest.update(np.ascontiguousarray(chunk).data)
    return digest.hexdigest()
