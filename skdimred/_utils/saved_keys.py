"""The keys under which the attributes of an estimator or a torch module are saved.

An attribute's key is its name without the trailing underscore, unless its class or a base class
declares another: ``_saved_keys = {"key": "attribute"}``. The attribute may be private, or a dotted
path into a container. A released key never changes: after a rename, declare the old key.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any


def get_declared_keys(owner: object) -> dict[str, str]:
    """Return the ``_saved_keys`` of the class of ``owner``, merged with those of its bases."""
    tables = (vars(cls).get("_saved_keys", {}) for cls in reversed(type(owner).__mro__))
    return {key: attribute for table in tables for key, attribute in table.items()}


def get_fitted_attributes(estimator: object) -> dict[str, Any]:
    """Return, by name, the public fitted attributes and the private ones that have a key."""
    declared = {path.partition(".")[0] for path in get_declared_keys(estimator).values()}
    return {
        name: value
        for name, value in vars(estimator).items()
        if name in declared or (name.endswith("_") and not name.startswith("_"))
    }


def get_attribute_name(estimator: object, key: str) -> str:
    """Return the name of the fitted attribute that is saved under ``key``."""
    if name := get_declared_keys(estimator).get(key):
        return name
    if key.startswith("_"):
        raise ValueError(f"{key!r} is not a fitted attribute")
    return f"{key}_"


def get_saved_key(owner: object, path: str, container: object = None) -> str:
    """Return the key for a dotted attribute ``path``, such as a name in a ``state_dict``.

    Each part is translated by the object that owns it. The first part is looked up in
    ``container``, if that is given, instead of ``owner``.
    """
    matches = [
        (key, attribute)
        for key, attribute in get_declared_keys(owner).items()
        if f"{path}.".startswith(f"{attribute}.")
    ]
    name = path.partition(".")[0]
    default = name.removesuffix("_") if hasattr(owner, "get_params") else name, name
    key, attribute = max(matches, key=lambda match: len(match[1]), default=default)
    if path == attribute:
        return key
    child = attrgetter(attribute)(owner if container is None else container)
    return f"{key}.{get_saved_key(child, path.removeprefix(f'{attribute}.'))}"


def load_saved_weights(module: Any, weights: Mapping[str, Any], prefix: str) -> None:
    """Load one module from the entries of ``weights`` under the key ``prefix``."""
    module.load_state_dict(
        {name: weights[f"{prefix}.{get_saved_key(module, name)}"] for name in module.state_dict()}
    )
