"""A network for signals that lie near a nonlinear manifold."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FILTERS_PER_GROUP = 4


class GatedFilter(nn.Module):
    """A bank of linear filters, with a gain for each group that depends on all groups' amplitudes.

    A group's amplitude does not depend on the phase of an oscillation. So a small network can
    identify the signal from the amplitudes, while for fixed gains the output is linear in the
    input. The initial output is zero.

    Parameters
    ----------
    in_features, out_features : int
        The widths of the input and of the output.
    hidden_layer_sizes : sequence of int
        The hidden layers of the network that sets the gates. The first is also the number of
        groups.
    context_features : int, default=0
        The width of a second input, which only the gates see.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        hidden_layer_sizes: Sequence[int],
        context_features: int = 0,
    ) -> None:
        super().__init__()
        n_groups = hidden_layer_sizes[0]
        self.analysis = nn.Linear(in_features, _FILTERS_PER_GROUP * n_groups)
        self.gates = nn.Sequential()
        for n_in, n_out in pairwise([n_groups + context_features, *hidden_layer_sizes]):
            self.gates.extend([nn.Linear(n_in, n_out), nn.SiLU()])
        # Normalising bounds the gates, and so the gain for inputs far from the training data.
        self.gates.extend(
            [nn.LayerNorm(n_out, elementwise_affine=False), nn.Linear(n_out, n_groups)]
        )
        self.synthesis = zero_linear(_FILTERS_PER_GROUP * n_groups, out_features)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        responses = self.analysis(x).unflatten(-1, (_FILTERS_PER_GROUP, -1))
        amplitudes = (responses.square().mean(-2) + 1e-6).sqrt()
        amplitudes = F.layer_norm(amplitudes, amplitudes.shape[-1:])
        gates = self.gates(amplitudes if context is None else torch.cat([amplitudes, context], -1))
        return self.synthesis((responses * gates.unsqueeze(-2)).flatten(-2))


def zero_linear(in_features: int, out_features: int) -> nn.Linear:
    """Build a linear layer whose weight and bias are zero, as the last layer of a correction.

    Parameters
    ----------
    in_features, out_features : int
        The widths of the input and of the output.

    Returns
    -------
    torch.nn.Linear
    """
    layer = nn.Linear(in_features, out_features)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
