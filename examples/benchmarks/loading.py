"""Time `load_gravity_spy` against Gravity Spy's own preprocessing, a loop of scikit-image calls.

    python examples/benchmarks/loading.py [DIRECTORY]

DIRECTORY contains 800 x 600 plots in all four durations. Without it, plots of noise are drawn.
"""

import itertools
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from joblib import cpu_count
from matplotlib.figure import Figure
from skimage.color import rgb2gray
from skimage.io import imread
from skimage.transform import rescale

from skdimred.datasets import load_gravity_spy

N_GLITCHES = 30
N_ROUNDS = 5
DURATIONS = (0.5, 1.0, 2.0, 4.0)


def draw_plots(directory: Path) -> list[Path]:
    paths = [directory / f"{duration}.png" for duration in DURATIONS]
    for path, duration in zip(paths, DURATIONS, strict=True):
        energy = np.random.default_rng(0).exponential(1.5, (30, int(40 * duration)))
        figure = Figure(figsize=(8, 6), dpi=100)
        axes = figure.add_axes((100 / 800, 60 / 600, 574 / 800, 480 / 600))
        axes.imshow(energy, vmin=0, vmax=25.5, aspect="auto", interpolation="bicubic")
        figure.savefig(path)
    return paths


def copy_plots(plots: list[Path], directory: Path) -> None:
    views = itertools.product(range(N_GLITCHES), DURATIONS)
    for (glitch, duration), plot in zip(views, itertools.cycle(plots)):
        shutil.copy(plot, directory / f"H1_{glitch:010}_spectrogram_{duration}.png")


def load_with_skimage(directory: Path) -> np.ndarray:
    crops = (imread(path)[66:532, 105:671, :3] for path in sorted(directory.iterdir()))
    return np.array([rescale(rgb2gray(crop), 0.3, mode="constant") for crop in crops])


def time_loader(load: Callable[[], np.ndarray]) -> tuple[float, float]:
    """Return the wall time and the CPU time per plot, in milliseconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    load()
    scale = 1000 / (N_GLITCHES * len(DURATIONS))
    return (time.perf_counter() - wall) * scale, (time.process_time() - cpu) * scale


def main() -> None:
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "plots")
        directory.mkdir()
        plots = sorted(Path(sys.argv[1]).rglob("*.png")) if sys.argv[1:] else None
        copy_plots(plots or draw_plots(Path(temporary_directory)), directory)
        loaders = {
            "scikit-image loop": lambda: load_with_skimage(directory),
            "load_gravity_spy": lambda: load_gravity_spy(directory, verbose=False).data,
        }
        # This also warms the imports and the file cache for both.
        expected, actual = (load().reshape(-1, 140 * 170) for load in loaders.values())
        rounds = [[time_loader(load) for load in loaders.values()] for _ in range(N_ROUNDS)]

    medians = np.median(rounds, axis=0)
    print(f"{len(actual)} plots, {cpu_count()} cores, median of {N_ROUNDS} alternating rounds")
    for name, (wall, cpu) in zip(loaders, medians, strict=True):
        print(f"{name:18} {wall:5.1f} ms per plot ({cpu:.1f} ms of CPU time)")
    print(f"speed-up           {medians[0, 0] / medians[1, 0]:5.2f}")
    correlations = [np.corrcoef(a, b)[0, 1] for a, b in zip(expected, actual, strict=True)]
    print(f"lowest correlation {min(correlations):.4f}")


if __name__ == "__main__":
    main()
