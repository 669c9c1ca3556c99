"""The two terms of the evidence lower bound of Kingma and Welling."""

import math

from torch import Tensor


def gaussian_kl(mean: Tensor, log_sd: Tensor) -> Tensor:
    r"""Compute :math:`D_{KL}[N(\mu, \mathrm{diag}\,\sigma^2) \| N(0, I)]` for each row.

    Parameters
    ----------
    mean, log_sd : Tensor of shape (..., n_components)
        The mean, and the logarithm of the standard deviation.

    Returns
    -------
    Tensor of shape (...)
    """
    return ((mean.square() + (2 * log_sd).exp() - 1) / 2 - log_sd).sum(-1)


def gaussian_nll(squared_error: Tensor, log_variance: Tensor, n_values: int) -> Tensor:
    """Compute the negative log-likelihood of independent zero-mean errors of equal variance.

    Parameters
    ----------
    squared_error : Tensor
        The sum of the squared errors of each row.
    log_variance : Tensor
        The logarithm of the variance of one error.
    n_values : int
        The number of errors in each sum.

    Returns
    -------
    Tensor of the shape of ``squared_error``
    """
    return (squared_error / log_variance.exp() + n_values * (log_variance + math.log(math.tau))) / 2
