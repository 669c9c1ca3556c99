"""The autoencoders beside their baselines, on simulated LISA signals that were not trained on.

    python examples/benchmarks/autoencoders.py [--seed N] [job ...]

The jobs are denoise, gaps, bursts, search, merger_times, snrs, separate and compress; by default,
all. Black-hole binaries have the default ranges of `make_lisa_signals`, in which all their
parameters vary. Every model has its default settings. A baseline with settings gets the best on the
test signals.
"""

import argparse
import time
from functools import cached_property

import autoencoders_baselines as baselines
import numpy as np
import pandas as pd
from autoencoders_baselines import flatten_rows
from sklearn.decomposition import PCA, FastICA, TruncatedSVD

from skdimred import DenoisingAutoencoder, VariationalAutoencoder
from skdimred.datasets import make_lisa_signals

N_TRAINING, N_TEST = 20_000, 2_000
SNR = (20, 100)
GALACTIC_SNR, GALACTIC_IN_ROW = (5, 30), 20
N_COMPONENTS = 8
GAP_FRACTION = 0.1
BURST_SNR, BURST_FREQUENCY, BURST_QUALITY = 10, (0.5e-3, 10e-3), (3, 15)
SEARCH_SNRS = (4, 5, 6, 7, 8, 10)
SNRS = (20, 60, 200, 600, 2000)
MERGER_TIMES, SHIFTED_SNRS = (0, -600, -1200, -15_000, 2000), (8, 60, 2000)
N_DISTANCE_TRAINING, N_TABLE_TEST, N_DRAWS = 4000, 200, 19
FALSE_ALARM_RATE = 0.01


class Benchmark:
    def __init__(self, seed):
        self.seed = seed
        signals, parameters = make_lisa_signals(N_TRAINING + N_TEST, snr=SNR, random_state=seed)
        self.training, self.test = np.split(signals.astype("f4"), [N_TRAINING])
        self.times = np.linspace(0, parameters.attrs["duration"], signals.shape[2], endpoint=False)
        self.noisy = self.test + self.draw_noise(0)

    def make_rng(self, stream):
        return np.random.default_rng([self.seed, stream])

    def draw_noise(self, stream, n=N_TEST):
        return self.make_rng(stream).standard_normal((n, *self.test.shape[1:]), dtype="f4")

    def fit(self, model, *data):
        start = time.process_time()
        model.set_params(random_state=self.seed).fit(*data)
        print(f"    fit of {model}: {time.process_time() - start:.0f} CPU seconds", flush=True)
        return model

    def fit_denoisers(self, training):
        classes = DenoisingAutoencoder, VariationalAutoencoder
        return {cls.__name__: self.fit(cls(noise=1.0), training) for cls in classes}

    @cached_property
    def denoisers(self):
        return self.fit_denoisers(self.training)

    @cached_property
    def bank(self):
        return baselines.TemplateBank(self.training[:10_000])

    def denoise(self):
        cleaned = {"Wiener filter": baselines.apply_wiener_filter(self.training, self.noisy)}
        cleaned |= {name: model.predict(self.noisy) for name, model in self.denoisers.items()}
        print_results(
            "squared error", {k: compute_energy(X - self.test).mean() for k, X in cleaned.items()}
        )

    @cached_property
    def gap(self):
        length = round(GAP_FRACTION * len(self.times))
        starts = self.make_rng(1).integers(len(self.times) - length + 1, size=(N_TEST, 1, 1))
        offsets = np.arange(len(self.times)) - starts
        return (offsets >= 0) & (offsets < length)

    @cached_property
    def burst(self):
        rng, size = self.make_rng(2), (N_TEST, 1, 1)
        cycles = rng.uniform(*BURST_FREQUENCY, size) * (self.times - rng.choice(self.times, size))
        envelope = np.exp(-((2 * np.pi * cycles / rng.uniform(*BURST_QUALITY, size)) ** 2))
        bursts = envelope * np.cos(2 * np.pi * (cycles + rng.random((N_TEST, 2, 1))))
        return BURST_SNR * normalize_rows(bursts)

    def gaps(self):
        gap = self.gap
        gapped = np.where(gap, np.nan, self.noisy)
        filled = {
            "cubic spline": baselines.impute_by_spline(gapped),
            "Gaussian conditioning": baselines.impute_by_conditioning(self.training, gapped),
            "template bank (the limit)": self.bank.impute(gapped),
        } | {name: model.impute(gapped) for name, model in self.denoisers.items()}
        errors = {name: compute_energy((X - self.test) * gap) for name, X in filled.items()}
        covers_peak = gap[np.arange(N_TEST), 0, np.sum(self.test**2, axis=1).argmax(1)]
        for title, rows in [
            ("all gaps", np.full(N_TEST, True)),
            (f"the {np.mean(~covers_peak):.0%} that miss the merger's peak", ~covers_peak),
            (f"the {np.mean(covers_peak):.0%} that cover it", covers_peak),
        ]:
            print_results(
                f"squared error in {title}", {k: e[rows].mean() for k, e in errors.items()}
            )

    def bursts(self):
        contaminated = self.noisy + self.burst

        def compute_miss_rate(score):
            return np.mean(score(contaminated) >= np.quantile(score(self.noisy), FALSE_ALARM_RATE))

        results, noisy_training = {}, self.training[:N_TEST] + self.draw_noise(3)
        for name, score in baselines.iter_anomaly_scorers(self.training, noisy_training):
            results[name] = min(results.get(name, 1), compute_miss_rate(score))
        results |= {
            name: compute_miss_rate(model.score_samples) for name, model in self.denoisers.items()
        }
        print_results(f"misses at {FALSE_ALARM_RATE:.0%} false alarms", results)

    def search(self):
        noise, background = self.draw_noise(4), self.draw_noise(5, 2 * N_TEST)

        def compute_recalls(score):
            threshold = np.quantile(score(background), 1 - FALSE_ALARM_RATE)
            return [
                np.mean(score(noise + snr * normalize_rows(self.test)) > threshold)
                for snr in SEARCH_SNRS
            ]

        curves = {
            "excess power": max(
                map(compute_recalls, baselines.iter_excess_power_scorers(self.training)), key=sum
            ),
            "template bank (the limit)": compute_recalls(self.bank.score),
        } | {name: compute_recalls(model.score_samples) for name, model in self.denoisers.items()}
        print(f"  fraction detected at {FALSE_ALARM_RATE:.0%} false alarms, at SNR {SEARCH_SNRS}")
        for name, recalls in curves.items():
            print(f"    {name:32}", *(f"{recall:.2f}" for recall in recalls))

    def merger_times(self):
        noise = self.draw_noise(9, N_TABLE_TEST)
        for name, model in self.denoisers.items():
            print(f"  {name}: fraction detected / squared error, at SNR {SHIFTED_SNRS}")
            for merger_time in MERGER_TIMES:
                parameters = {"merger_time": (merger_time - 15, merger_time + 15)}
                shapes, _ = make_lisa_signals(
                    N_TABLE_TEST, parameters=parameters, snr=1, random_state=self.make_rng(10)
                )
                cells = [
                    "{detected:.2f} / {squared error:.0f}".format_map(
                        evaluate_signals(model, snr * shapes, noise)
                    )
                    for snr in SHIFTED_SNRS
                ]
                print(f"    {merger_time:7} s", *(f"{cell:>14}" for cell in cells), flush=True)

    def snrs(self):
        signals, _ = make_lisa_signals(N_DISTANCE_TRAINING, random_state=self.make_rng(11))
        trained = {f"SNR {SNR}": self.denoisers, "default distances": self.fit_denoisers(signals)}
        for training_name, models in trained.items():
            for name, model in models.items():
                print(f"  {name}, trained at {training_name}")
                results = {snr: self.evaluate_snr(model, snr) for snr in SNRS}
                print(pd.DataFrame(results).round(3).to_string())
                self.print_noise_results(model)

    def evaluate_snr(self, model, snr):
        signals, noise = (
            snr * normalize_rows(self.test[:N_TABLE_TEST]),
            self.draw_noise(12, N_TABLE_TEST),
        )
        scores = model.score_samples(signals + noise + self.burst[:N_TABLE_TEST])
        results = evaluate_signals(model, signals, noise)
        results["bursts flagged"] = np.mean(scores < model.anomaly_threshold(FALSE_ALARM_RATE))
        if isinstance(model, VariationalAutoencoder):
            gap = np.broadcast_to(self.gap[:N_TABLE_TEST], signals.shape)
            draws = model.impute(np.where(gap, np.nan, signals + noise), N_DRAWS, random_state=0)
            # The range of 19 draws is a 90% band.
            results["coverage"] = ((draws.min(1) < signals) & (signals < draws.max(1)))[gap].mean()
        return results

    def print_noise_results(self, model):
        noise = self.draw_noise(13)
        for name, X in (
            ("noise alone", noise),
            ("burst in noise", (noise + self.burst)[:N_TABLE_TEST]),
        ):
            scores = model.score_samples(X)
            flagged = np.mean(scores < model.anomaly_threshold(FALSE_ALARM_RATE))
            detected = np.mean(scores > model.detection_threshold(FALSE_ALARM_RATE))
            print(f"    {name}: {flagged:.1%} flagged, {detected:.1%} detected", flush=True)
        if isinstance(model, VariationalAutoencoder):
            gap = abs(self.times / self.times[-1] - 7 / 8) < GAP_FRACTION / 2
            draws = model.impute(np.where(gap, np.nan, noise[:30]), N_DRAWS, random_state=0)
            snrs = np.quantile(np.linalg.norm(draws[..., gap], axis=(2, 3)), [0.5, 0.9])
            print(f"    SNR of draws for a gap at the merger, median and 90%: {snrs.round()}")

    def separate(self):
        foreground = self.make_foreground(N_TRAINING, 6)
        mixtures = self.training + foreground + self.draw_noise(7, N_TRAINING)
        new = self.noisy + self.make_foreground(N_TEST, 8)

        def compute_mismatch(X):
            return 1 - np.sum(normalize_rows(X) * normalize_rows(self.test), axis=(1, 2)).mean()

        def compute_best_mismatch(methods):
            reconstructed = (
                baselines.separate_by_components(m, mixtures, self.training, new) for m in methods
            )
            return min(map(compute_mismatch, reconstructed))

        model = self.fit(DenoisingAutoencoder(), mixtures, self.training)
        linear = baselines.apply_wiener_filter(
            self.training, new, baselines.compute_covariance(foreground)
        )
        ica = (FastICA(n, whiten_solver="eigh", max_iter=100, random_state=0) for n in (48, 96))
        results = {
            "FastICA": compute_best_mismatch(ica),
            "PCA": compute_best_mismatch(PCA(n, svd_solver="covariance_eigh") for n in (96, 1024)),
            "best linear map": compute_mismatch(linear),
            "DenoisingAutoencoder": compute_mismatch(model.predict(new)),
        }
        print_results("mismatch", results)

    def make_foreground(self, n, stream):
        """Rows that each sum some of ``n`` Galactic binaries."""
        rng = self.make_rng(stream)
        binaries = make_lisa_signals(
            n, source="galactic_segment", snr=GALACTIC_SNR, random_state=rng
        )
        binaries = binaries[0].astype("f4")
        return sum(binaries[rng.permutation(n)] for _ in range(GALACTIC_IN_ROW))

    def compress(self):
        svd = TruncatedSVD(N_COMPONENTS, random_state=0).fit(flatten_rows(self.training))
        model = self.fit(DenoisingAutoencoder(n_components=N_COMPONENTS, noise=0), self.training)
        reconstructed = {
            "SVD": svd.inverse_transform(svd.transform(flatten_rows(self.test))).reshape(
                self.test.shape
            ),
            "DenoisingAutoencoder": model.inverse_transform(model.transform(self.test)),
        }
        errors = {name: compute_energy(X - self.test).mean() for name, X in reconstructed.items()}
        print_results(f"squared error from {N_COMPONENTS} numbers", errors)


def evaluate_signals(model, signals, noise):
    scores = model.score_samples(signals + noise)
    return {
        "squared error": compute_energy(model.predict(signals + noise) - signals).mean(),
        "detected": np.mean(scores > model.detection_threshold(FALSE_ALARM_RATE)),
    }


def compute_energy(X):
    return np.sum(X**2, axis=(1, 2))


def normalize_rows(X):
    return X / np.sqrt(compute_energy(X))[:, None, None]


def print_results(title, results):
    print(f"  {title}")
    for name, value in results.items():
        print(f"    {name:32} {value:10.4g}", flush=True)


def main() -> None:
    jobs = ["denoise", "gaps", "bursts", "search", "merger_times", "snrs", "separate", "compress"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=jobs)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.seed)
    for job in arguments.jobs:
        print(job)
        getattr(benchmark, job)()


if __name__ == "__main__":
    main()
