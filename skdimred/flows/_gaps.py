"""The patterns of missing values that a posterior is trained on."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from ._buffers import BufferModule

_MAX_CODE_LENGTH = 16
GAPS_REMEDY = (
    "X contains NaN in a pattern that the model was not trained on. Add the rows of np.isnan(X) to "
    "the parameter gaps, as in set_params(gaps=np.isnan(X)), and fit again. Filling the gaps "
    "instead would give an overconfident posterior. Masked values count as NaN; their pattern is "
    "np.ma.getmaskarray(X)."
)


class Gaps(BufferModule):
    """Replaces missing values by their medians, and describes their pattern by a short code."""

    #: Flat masks, from the smallest, which is empty, to the largest.
    patterns: Tensor
    #: The principal components of each pattern.
    codes: Tensor
    medians: Tensor

    @classmethod
    def from_parameter(cls, gaps: Any, rows: Tensor, names: Any) -> Self:
        """Parse ``gaps``, for observations like ``rows`` whose column names are ``names``."""
        if isinstance(gaps, pd.DataFrame | pd.Series) and names is not None:
            gaps = gaps[list(names)]
        masks, shape = np.asarray(gaps), tuple(rows.shape[1:])
        if masks.dtype != bool or shape not in (masks.shape, masks.shape[1:]):
            raise ValueError(
                f"gaps must be a boolean mask of a row's shape, {shape}, or several such masks, as "
                f"from np.isnan(X); got {masks.dtype} of shape {masks.shape}."
            )
        flat = masks.reshape(-1, rows[0].numel())
        patterns = np.unique(np.r_[flat, np.zeros_like(flat[:1])], axis=0)
        patterns = patterns[patterns.sum(1).argsort(kind="stable")]
        code_length = min(_MAX_CODE_LENGTH, *patterns.shape)
        codes = randomized_svd(patterns.astype(np.float32), code_length, random_state=0)[0]
        medians = rows.real.median(0).values
        if rows.is_complex():
            medians = torch.complex(medians, rows.imag.median(0).values)
        return cls(patterns=torch.tensor(patterns), codes=torch.tensor(codes), medians=medians)

    def mask_randomly(self, x: Tensor) -> Tensor:
        """Set a random pattern of each row to NaN."""
        masks = self.patterns[torch.randint(len(self.patterns), (len(x),))]
        return x.masked_fill(masks.view_as(x), torch.nan)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Fill the smallest pattern that covers each row's NaN; also return its code."""
        n_uncovered, index = (x.isnan().flatten(1).float() @ (~self.patterns).float().T).min(1)
        if n_uncovered.any():
            raise ValueError(GAPS_REMEDY)
        return torch.where(self.patterns[index].view_as(x), self.medians.to(x), x), self.codes[
            index
        ]
