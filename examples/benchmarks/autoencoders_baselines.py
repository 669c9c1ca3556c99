"""What the autoencoders are compared with, each at its best. Signals are (n, 2, time)."""

import warnings

import numpy as np
from scipy import linalg, ndimage, signal, special
from scipy.interpolate import CubicSpline
from sklearn.decomposition import PCA, FastICA
from sklearn.ensemble import IsolationForest
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches


def flatten_rows(X):
    return X.reshape(len(X), -1)


def compute_covariance(X):
    return np.cov(flatten_rows(X).T)


def apply_wiener_filter(clean, noisy, interference=0.0):
    """The best linear map, given unit white noise and the covariance of any other interference."""
    prior, mean = compute_covariance(clean), flatten_rows(clean).mean(0)
    gain = linalg.solve(prior + interference + np.eye(len(prior)), prior, assume_a="pos")
    return ((flatten_rows(noisy) - mean) @ gain + mean).reshape(noisy.shape)


def separate_by_components(method, mixtures, sources, new_mixtures):
    """Reconstruct the sources from PCA's or ICA's components, each with its optimal gain."""
    with warnings.catch_warnings():
        # Many components are as good as Gaussian, so no rotation of them is the best.
        warnings.simplefilter("ignore", ConvergenceWarning)
        coordinates = method.fit_transform(flatten_rows(mixtures))
    mixing = method.mixing_.T if isinstance(method, FastICA) else method.components_
    gram = (coordinates.T @ coordinates) * (mixing @ mixing.T)
    gains = linalg.solve(gram, np.sum(coordinates * (flatten_rows(sources) @ mixing.T), axis=0))
    return (method.transform(flatten_rows(new_mixtures)) * gains @ mixing).reshape(
        new_mixtures.shape
    )


def impute_by_spline(gapped):
    filled, times = gapped.copy(), np.arange(gapped.shape[2])
    for row in filled:
        gap = np.isnan(row[0])
        spline = CubicSpline(times[~gap], row[:, ~gap], axis=1, extrapolate=False)
        row[:, gap] = np.nan_to_num(spline(times[gap]))  # Zero beats extrapolating.
    return filled


def impute_by_conditioning(clean, gapped):
    """The mean of a gap, for Gaussian signals with the covariance of ``clean`` in unit noise."""
    prior, mean = compute_covariance(clean), flatten_rows(clean).mean(0)
    precision = linalg.inv(prior + np.eye(len(prior)))
    filled = flatten_rows(gapped).copy()
    for row, gradient in zip(filled, np.nan_to_num(filled - mean) @ precision, strict=True):
        gap = np.isnan(row)
        row[gap] = mean[gap] - linalg.solve(
            precision[np.ix_(gap, gap)], gradient[gap], assume_a="pos"
        )
    return filled.reshape(gapped.shape)


class TemplateBank:
    """Training signals as templates, each with any amplitude and phase in each channel."""

    def __init__(self, clean):
        strongest = clean[np.arange(len(clean)), np.linalg.norm(clean, axis=2).argmax(1)]
        analytic = signal.hilbert(strongest / np.linalg.norm(strongest, axis=1, keepdims=True))
        self.cos, self.sin = analytic.real.astype("f4"), analytic.imag.astype("f4")
        self.amplitude_variance = float(np.mean(np.sum(clean**2, axis=(1, 2)))) / 4

    def score(self, X):
        """The matched-filter likelihood ratio, averaged over the bank."""
        X = X.astype("f4")
        power = sum((x @ part.T) ** 2 for part in (self.cos, self.sin) for x in X.swapaxes(0, 1))
        return special.logsumexp(power / 2, axis=1)

    def impute(self, gapped):
        """The posterior mean of the signal, for 100 rows at a time."""
        chunks = gen_batches(len(gapped), 100)
        return np.concatenate([self._impute(gapped[chunk]) for chunk in chunks])

    def _impute(self, gapped):
        observed, x = np.isfinite(gapped[:, 0]).astype("f4"), np.nan_to_num(gapped).astype("f4")
        x, cos, sin = x.swapaxes(0, 1), self.cos, self.sin
        cc, ss = (observed @ (part**2).T + 1 / self.amplitude_variance for part in (cos, sin))
        cs, xc, xs = observed @ (cos * sin).T, x @ cos.T, x @ sin.T
        determinant = cc * ss - cs**2
        a, b = (ss * xc - cs * xs) / determinant, (cc * xs - cs * xc) / determinant
        weights = special.softmax((a * xc + b * xs).sum(0) / 2 - np.log(determinant), axis=1)
        weights[weights < 1e-12] = 0  # Subnormal numbers are slow to multiply.
        return (weights * a @ cos + weights * b @ sin).swapaxes(0, 1)


def iter_anomaly_scorers(clean, noisy):
    """Yield the name and the score function of each baseline, at each of its settings."""
    pca = PCA(128, random_state=0).fit(flatten_rows(clean))

    def compute_residual(X, n):
        axes, centred = pca.components_[:n], flatten_rows(X) - pca.mean_
        return (centred - centred @ axes.T @ axes).reshape(X.shape)

    def compute_peak_energy(X, n, window):
        energy = np.sum(compute_residual(X, n) ** 2, axis=1)
        return ndimage.uniform_filter1d(energy, window, mode="constant").max(1)

    for n in 48, 64, 96, 128:
        yield "PCA residual", lambda X, n=n: -np.sum(compute_residual(X, n) ** 2, axis=(1, 2))
    for window in 4, 8, 16, 32:
        yield (
            "PCA residual's peak window",
            lambda X, window=window: -compute_peak_energy(X, 96, window),
        )
    for view in (
        flatten_rows,
        lambda X: flatten_rows(compute_residual(X, 96)),
        lambda X: pca.transform(flatten_rows(X)),
    ):
        forest = IsolationForest(n_estimators=300, random_state=0).fit(view(noisy))
        yield "IsolationForest", lambda X, view=view, forest=forest: forest.score_samples(view(X))


def iter_excess_power_scorers(clean):
    """Yield score functions: the energy in the times and frequencies of the strongest signal."""
    in_time = np.mean(clean**2, axis=(0, 1))
    in_frequency = np.mean(np.abs(np.fft.rfft(clean[:2000])) ** 2, axis=(0, 1))

    def compute_power(X, times, frequencies):
        return np.sum(np.abs(np.fft.rfft(X * times)[..., frequencies]) ** 2, axis=(1, 2))

    for n_times in 32, 64, 128, 1024:
        for n_frequencies in 96, 160, 256:
            times = in_time >= np.sort(in_time)[-n_times]
            frequencies = np.argsort(in_frequency)[-n_frequencies:]
            yield lambda X, times=times, frequencies=frequencies: compute_power(
                X, times, frequencies
            )
