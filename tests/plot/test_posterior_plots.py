import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import chi2, norm

from skdimred.diagnostics import FailedSimulationsWarning, coverage_of_draws, reweight_draws
from skdimred.plot import plot_corner, plot_history, plot_pp

NORMAL = np.random.default_rng(0).normal(size=(10_000, 2))


def make_corner_plot(draws, **options):
    return plot_corner(draws, figure=Figure(), **options)


@pytest.mark.parametrize("weighted", [False, True])
def test_contours_match_strongly_correlated_gaussian_at_strain_scale(weighted):
    mixing, centre = np.array([[1e-22, 1e-9], [0, 1e-11]]), [3e-22, 2e-3]
    draws = NORMAL * (1.5 if weighted else 1)
    weights = np.exp(np.sum(NORMAL**2 - draws**2, axis=1) / 2)
    lines = make_corner_plot(centre + draws @ mixing, weights=weights).axes[1].collections[1]
    for path, level in zip(lines.get_paths(), [0.9, 0.5], strict=True):
        radii = np.linalg.norm((path.vertices - centre) @ np.linalg.inv(mixing), axis=1)
        assert radii.mean() == pytest.approx(chi2.ppf(level, 2) ** 0.5, rel=0.03)
        assert radii.std() < 0.1


def test_corner_uses_weights_of_weighted_draws():
    wide = 2 * NORMAL[:, 0]
    weighted = reweight_draws(wide, norm.logpdf(wide), norm(0, 2).logpdf(wide))
    for draws in weighted, {"reweighted": weighted}:
        heights, edges, _ = make_corner_plot(draws).axes[0].patches[0].get_data()
        assert_allclose(heights, norm.pdf((edges[1:] + edges[:-1]) / 2), atol=0.04)


def test_corner_uses_parameter_names_of_weighted_draws():
    table = pd.DataFrame(NORMAL * [1, 100], columns=["mass", "spin"])
    weighted = reweight_draws(table, np.zeros(len(table)), np.zeros(len(table)))
    first = make_corner_plot({"reweighted": weighted, "chain": table.iloc[:, ::-1]}).axes[0]
    assert_allclose(*(patch.get_data().edges for patch in first.patches), atol=0.1)


def test_corner_matches_by_name_and_escapes_mathtext():
    table = pd.DataFrame(NORMAL * [1, 1e-22] + [1e6, 0], columns=[r"$\nonsense$", "strain"])
    truth = {"strain": 1e-22, r"$\nonsense$": np.nan}
    figure = make_corner_plot({"_flow": table, "$^$": table.iloc[:, ::-1]}, truth=truth)
    figure.draw_without_rendering()
    first, pair, _ = figure.axes
    assert_allclose(*(patch.get_data().edges for patch in first.patches))
    assert [line.get_ydata()[0] for line in pair.lines] == [1e-22]
    assert pair.get_xlabel() == r"\$\nonsense\$ - 1000000"
    assert pair.get_ylabel() == "strain\nin units of 1e-22"
    assert pair.yaxis.get_major_formatter()(2e-22, 0) == "2"
    assert [text.get_text() for text in figure.legends[0].texts] == ["_flow", r"\$^\$"]


def test_corner_of_one_parameter_drops_nan_draws():
    with pytest.warns(FailedSimulationsWarning, match="1 of 10,001"):
        (ax,) = make_corner_plot(np.r_[NORMAL[:, 0], np.nan], truth=0).axes
    heights, edges, _ = ax.patches[0].get_data()
    assert_allclose(heights, norm.pdf((edges[1:] + edges[:-1]) / 2), atol=0.04)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("draws", [NORMAL[:1], NORMAL[:2], NORMAL * [1, 0], NORMAL[:, [0, 0]]])
def test_corner_limits_contain_degenerate_draws(draws):
    ax = make_corner_plot(draws).axes[1]
    for (low, high), middle in zip([ax.get_xlim(), ax.get_ylim()], draws.mean(axis=0), strict=True):
        assert low < middle < high


@pytest.mark.parametrize(
    ("draws", "options", "message"),
    [
        ({}, {}, "no set"),
        (NORMAL[None], {}, "must have shape"),
        (NORMAL.T, {}, "exceed the limit"),
        ({"a": NORMAL, "b": NORMAL[:, 0]}, {}, "b has 1 parameters"),
        ({"a": NORMAL}, {"weights": {"b": 1}}, "keys among"),
        (NORMAL, {"weights": NORMAL[:, 0]}, "negative"),
        (NORMAL, {"truth": [0]}, "truth has 1"),
        (NORMAL, {"labels": ["a"]}, "1 labels"),
    ],
)
def test_corner_rejects_invalid_arguments(draws, options, message):
    with pytest.raises(ValueError, match=message):
        make_corner_plot(draws, **options)


def test_pp_plots_empirical_cdf_and_binomial_band():
    result = coverage_of_draws(NORMAL.reshape(400, 50, 1), NORMAL[:400, 0])
    ax = plot_pp(result, ax=Figure().subplots())
    levels, fractions = ax.lines[1].get_data()
    assert_allclose(fractions, [np.mean(result.credible_levels <= level) for level in levels])
    band = ax.collections[0].get_paths()[0].vertices
    assert_allclose(np.sort(band[band[:, 0] == 0.5, 1]), [0.45, 0.55])
    with pytest.raises(ValueError, match="between 0 and 1"):
        plot_pp(NORMAL, ax=ax)


def test_history_plots_validation_loss_dashed():
    history = pd.DataFrame({"epoch": [1, 2], "train_loss": [3, 2], "valid_loss": [4, 3]})
    training, validation = plot_history(history, ax=Figure().subplots()).lines
    assert (validation.get_linestyle(), validation.get_color()) == ("--", training.get_color())
    assert list(validation.get_ydata()) == [4, 3]
