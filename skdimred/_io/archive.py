"""The file that holds a model or a checkpoint: safetensors, with JSON in its header.

Numeric arrays are stored as tensors, and everything else as JSON. A JSON object is always a tagged
value, whose one key is the type: ``{"tuple": []}``.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialize_arrays

from .files import atomic_path

_VERSION_KEY = "skdimred_format"


class Archive(NamedTuple):
    """The verified content of a file, for a `ValueDecoder`."""

    version: int
    encoded: Any
    arrays: dict[str, NDArray]


def write_archive(
    path: str | os.PathLike, key: str, version: int, value: Any, encoder: ValueEncoder
) -> None:
    """Write ``value`` atomically, with its JSON under the header entry ``key``."""
    text = json.dumps(encoder.encode(value))
    checksum = compute_checksum(text, encoder.arrays)
    header = {_VERSION_KEY: str(version), key: text, "checksum": checksum}
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(serialize_arrays(encoder.arrays, header))


def read_archive(path: Path, key: str, max_version: int, description: str) -> Archive:
    """Read and verify a file of `write_archive`. Errors call such a file ``description``."""
    path.open("rb").close()  # safetensors reports an unreadable file as missing.
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            version = header.get(_VERSION_KEY, "")
            if key not in header or not version.isdecimal() or not int(version):
                raise ValueError(f"{path} is a safetensors file, but not a {description}.")
            if int(version) > max_version:
                raise ValueError(
                    f"{path} has format version {version}, and this skdimred reads up to version "
                    f"{max_version}. Upgrade skdimred to open it."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a {description} ({error}).") from error
    if header.get("checksum") != compute_checksum(header[key], arrays):
        raise ValueError(f"{path} is damaged: its checksum does not match.")
    return Archive(int(version), json.loads(header[key]), arrays)


def compute_checksum(text: str, arrays: Mapping[str, NDArray]) -> str:
    """Return the CRC-32 of ``text`` and then of the arrays, in the order of their names."""
    checksum = crc32(text.encode())
    for name in sorted(arrays):
        checksum = crc32(arrays[name].data, checksum)
    return f"{checksum:08x}"


def _is_flat(items: list) -> bool:
    """Return whether ``items`` are their own encoding, which saves a call for each."""
    return set(map(type, items)) <= {str, int, float, bool, type(None)}


class ValueEncoder:
    """Encodes values as JSON, and collects their numeric ``arrays``."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray] = {}

    def encode(self, value: Any) -> Any:
        match value:
            case pd.Timestamp():
                return {"timestamp": value.isoformat()}
            case _ if value is pd.NA or value is pd.NaT:
                return None
            case np.generic():
                return self.encode(value.item())
            case None | bool() | int() | float() | str():
                return value
            case os.PathLike():
                return os.fsdecode(value)
            case bytes():  # HDF5 returns text as bytes.
                return {"bytes": value.hex()}
            case list() | range():
                return [self.encode(item) for item in value]
            case tuple():
                return {"tuple": self.encode(list(value))}
            case set() | frozenset():
                return {"set": self.encode(list(value))}
            case dict():
                return {"dict": [self.encode(list(item)) for item in value.items()]}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"array": self._store_array(value)}
            case np.ndarray() if value.dtype.kind == "c":  # safetensors has no complex128
                return {"complex": self._store_array(np.stack([value.real, value.imag], axis=-1))}
            case np.ndarray():
                return {"objects": self._store_json(value.tolist())}
            case pd.Series():
                return {"series": self.encode(value.to_frame("values"))}
            case pd.DataFrame():
                columns = [self._encode_column(column) for _, column in value.items()]
                return {"table": [self._encode_column(value.index), *columns]}
        raise TypeError(f"A {type(value).__name__} cannot be saved.")

    def _encode_column(self, column: Any) -> list:
        is_numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
        values = column.to_numpy() if is_numeric else column.to_numpy(object)
        return self.encode([column.name, str(column.dtype), values])

    def _store_array(self, array: NDArray) -> str:
        name = str(len(self.arrays))
        self.arrays[name] = np.array(array, array.dtype.newbyteorder("<"), order="C")
        return name

    def _store_json(self, items: list) -> str:
        # The header is limited to 100 MB, which an index's ids and paths can exceed.
        text = json.dumps(items if _is_flat(items) else self.encode(items))
        return self._store_array(np.frombuffer(text.encode(), np.uint8))


class ValueDecoder:
    """Decodes what `ValueEncoder` encoded."""

    def __init__(self, arrays: dict[str, NDArray]) -> None:
        self._arrays = arrays

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return [self.decode(item) for item in value]
            case {"timestamp": text}:
                return pd.Timestamp(text)
            case {"bytes": digits}:
                return bytes.fromhex(digits)
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"set": items}:
                return set(self.decode(items))
            case {"dict": items}:
                return dict(self.decode(items))
            case {"array": name}:
                return self._arrays[name]
            case {"complex": name}:
                pairs = self._arrays[name]
                return pairs.view(np.result_type(pairs, np.complex64))[..., 0]
            case {"objects": name}:
                items = json.loads(self._arrays[name].tobytes())
                return np.fromiter(items if _is_flat(items) else self.decode(items), object)
            case {"series": table}:
                return self.decode(table)["values"].rename(None)
            case {"table": parts}:
                index, *columns = (
                    pd.Series(values, name=name, dtype=values.dtype).astype(dtype)
                    for name, dtype, values in self.decode(parts)
                )
                table = pd.concat(columns, axis=1) if columns else pd.DataFrame(index=index.index)
                return table.set_axis(pd.Index(index))
            case dict():
                raise ValueError(f"it has an unknown type tag: {list(value)}")
        return value
