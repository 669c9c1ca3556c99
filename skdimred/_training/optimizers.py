"""AdamW, and SOAP (Vyas et al., 2024): AdamW in the eigenbasis of Shampoo's preconditioner."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_REFRESH_INTERVAL = 10
_MAX_ROTATED_SIZE = 512

type State = dict[str, Any]


class AdamW(torch.optim.Optimizer):
    """Torch's fused AdamW, called through its functional form.

    `torch.optim.AdamW` imports torch's compiler, which takes longer than a small fit.
    """

    def __init__(
        self,
        params: Iterable,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
    ) -> None:
        # With "fused", `load_state_dict` moves the step counts to the weights' device.
        defaults = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "fused": True}
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The inherited method imports the compiler too.
        self.param_groups.append(
            self.defaults | param_group | {"params": list(param_group["params"])}
        )

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                for weight in weights:
                    self.state[weight] = self.state[weight] or self._build_state(weight)
                self._update_weights(weights, [self.state[weight] for weight in weights], group)

    def _build_state(self, weight: Tensor) -> State:
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        return moments | {"step": torch.zeros((), device=weight.device)}

    def _update_weights(self, weights: list[Tensor], states: list[State], group: State) -> None:
        _apply_adamw(weights, [weight.grad for weight in weights], states, group)


class SOAP(AdamW):
    """AdamW on gradients whose axes are each rotated to the eigenvectors of their covariance.

    On an ill-conditioned loss it needs several times fewer steps than AdamW. Vectors, and axes of
    over 512 entries, are not rotated.
    """

    def _build_state(self, weight: Tensor) -> State:
        identities = {
            axis: torch.eye(size).to(weight)
            for axis, size in enumerate(weight.shape)
            if weight.ndim > 1 and size <= _MAX_ROTATED_SIZE
        }
        covariances = {axis: torch.zeros_like(eye) for axis, eye in identities.items()}
        moments = super()._build_state(weight.contiguous())
        return moments | {"bases": identities, "covariances": covariances}

    def _update_weights(self, weights: list[Any], states: list[State], group: State) -> None:
        group["n_steps"] = group.get("n_steps", 0) + 1
        gradients = []
        for weight, state in zip(weights, states, strict=True):
            for axis, covariance in state["covariances"].items():
                rows = weight.grad.transpose(0, axis).flatten(1)
                covariance.addmm_(rows, rows.T, beta=group["betas"][1])
            # Layers before a zero-initialised one have no gradient until the second step.
            if group["n_steps"] % _REFRESH_INTERVAL == 2:
                _refresh_bases(state)
            gradients.append(_rotate(weight.grad, state["bases"]))
        updates = [torch.zeros_like(gradient) for gradient in gradients]
        _apply_adamw(updates, gradients, states, group)
        decay = 1 - group["lr"] * group["weight_decay"]
        for weight, state, update in zip(weights, states, updates, strict=True):
            inverses = {axis: basis.T for axis, basis in state["bases"].items()}
            torch.add(_rotate(update, inverses), weight, alpha=decay, out=weight)


def _apply_adamw(
    weights: list[Tensor], gradients: list[Any], states: list[State], group: State
) -> None:
    adamw(
        weights,
        gradients,
        exp_avgs=[state["exp_avg"] for state in states],
        exp_avg_sqs=[state["exp_avg_sq"] for state in states],
        max_exp_avg_sqs=[],
        state_steps=[state["step"] for state in states],
        fused=True,
        amsgrad=False,
        maximize=False,
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        lr=group["lr"],
        eps=1e-8,
        weight_decay=group["weight_decay"],
    )


def _rotate(values: Tensor, bases: dict[int, Tensor]) -> Tensor:
    """Return the coefficients of ``values`` in the columns of each axis's basis."""
    for axis, basis in bases.items():
        if values.ndim == 2:  # The general form takes twice as long on a small matrix.
            values = values @ basis if axis else basis.T @ values
        else:
            values = (values.transpose(axis, -1) @ basis).transpose(axis, -1)
    return values.contiguous()


def _refresh_bases(state: State) -> None:
    """Take one step of orthogonal iteration, and move Adam's moments to the new bases."""
    changes = {}
    for axis, covariance in state["covariances"].items():
        previous = state["bases"][axis]
        # The shift keeps the basis of a null space from changing.
        shift = 1e-6 * covariance.trace() + 1e-20
        state["bases"][axis] = torch.linalg.qr(covariance @ previous + shift * previous).Q
        changes[axis] = previous.T @ state["bases"][axis]
    state["exp_avg"] = _rotate(state["exp_avg"], changes)
    squares = {axis: change.square() for axis, change in changes.items()}
    state["exp_avg_sq"] = _rotate(state["exp_avg_sq"], squares)
