"""Getting and setting the mutable state of a net in training, for checkpoints."""

from typing import Any

from skorch import NeuralNet
from skorch.callbacks import Callback

from .checkpoint import is_storable


def get_training_state(net: NeuralNet) -> dict[str, Any]:
    """Return the state of the module, the optimiser, the history and the callbacks."""
    *finished, current = net.history
    history = [*(epoch | {"batches": []} for epoch in finished), current]
    return {
        "module": net.module_.state_dict(),
        "optimizer": net.optimizer_.state_dict(),
        "history": [_filter_storable(epoch) for epoch in history],
        "callbacks": {
            name: _filter_storable(_get_callback_state(callback))
            for name, callback in net.callbacks_
        },
    }


def set_training_state(net: NeuralNet, state: dict[str, Any]) -> None:
    """Load the output of `get_training_state` into a net that is about to train."""
    net.module_.load_state_dict(state["module"])
    net.optimizer_.load_state_dict(state["optimizer"])
    net.history.extend(state["history"])
    for name, callback in net.callbacks_:
        for attribute, value in state["callbacks"].get(name, {}).items():
            if hasattr(component := getattr(callback, attribute, None), "load_state_dict"):
                component.load_state_dict(value)  # type: ignore[union-attr]
            elif attribute.endswith("_"):
                setattr(callback, attribute, value)


def _get_callback_state(callback: Callback) -> dict[str, Any]:
    """Return the attributes with a trailing underscore, which is skorch's convention for state."""
    return {
        name: component.state_dict() if hasattr(component, "state_dict") else component
        for name, component in vars(callback).items()
        if name.endswith("_") and not isinstance(component, type)
    }


def _filter_storable(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if is_storable(value)}
