import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import zarr
from matplotlib import dates
from matplotlib.figure import Figure
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from skdimred._visualization.layout import compute_layout
from skdimred.plot import plot_gallery, plot_history, plot_map, plot_spread

GW150914 = 1126259462


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def discovery():
    return SimpleNamespace(
        labels_=np.array([0, 0, 1, 1, 1, -1]),
        typicality_=np.array([0.2, 0.9, 0.5, 1.0, 0.1, 0.0]),
        is_new_=np.array([False, True]),
        status_=np.array(["known", "new"], dtype=object),
        cluster_p_values_=np.array([1, 0.0012]),
        stability_=np.array([1, 0.75]),
        min_detectable_size_=5.0,
        known_class_=np.array([r"$\nonsense$", None]),
        nearest_class_=np.array([r"$\nonsense$"] * 2),
        novelty_=np.array([0.0, 0.8]),
        cluster_sizes_=np.array([2, 3]),
    )


def test_import_loads_neither_torch_nor_pyplot():
    code = "import sys, skdimred.plot, skdimred.report; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "matplotlib.pyplot"} & set(loaded)


def test_layout_separates_orthogonal_clusters():
    clusters = np.arange(240) % 12
    embedding = np.eye(32)[clusters] + np.random.default_rng(0).normal(0, 0.03, (240, 32))
    layout = compute_layout(embedding, clusters)
    nearest = NearestNeighbors(n_neighbors=1).fit(layout.positions).kneighbors()[1][:, 0]
    assert np.mean(layout.clusters[nearest] == layout.clusters) > 0.98


def test_layout_separates_a_cluster_of_five_and_accepts_duplicates():
    clusters = np.repeat([0, 1, 2], [150, 150, 5])
    embedding = np.eye(32)[clusters] + np.random.default_rng(0).normal(0, 0.03, (305, 32))
    embedding[:30] = embedding[0]
    positions = compute_layout(embedding, clusters).positions
    nearest = NearestNeighbors(n_neighbors=4).fit(positions).kneighbors()[1]
    assert (clusters[nearest] == clusters[:, None]).all()
    assert np.isfinite(compute_layout(np.ones((4, 3)), clusters[:4]).positions).all()


def test_layout_oversamples_small_clusters():
    clusters = np.repeat([0, 1, -1], [100_000, 10, 1000])
    layout = compute_layout(np.zeros((len(clusters), 2)), clusters, max_points=500)
    assert len(set(layout.rows)) == 500
    assert (layout.clusters == 1).sum() >= 4


@pytest.mark.parametrize("shape", [(1, 5), (3, 5), (4, 5), (6, 1)])
def test_layout_is_finite_for_identical_rows(shape):
    positions = compute_layout(np.ones(shape), np.zeros(shape[0], dtype=int)).positions
    assert positions.shape == (shape[0], 2)
    assert np.isfinite(positions).all()


def test_map_colors_clusters_and_escapes_mathtext(discovery, ax):
    assert plot_map(discovery, np.eye(6), ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.texts] == [r"\$\nonsense\$", "Cluster 1"]
    legend = [text.get_text() for text in ax.get_legend().texts]
    assert legend == ["Cluster 1\nnew, p-value 0.0012, stability 0.75"]
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == 3


def test_map_rejects_other_clusterers(ax):
    with pytest.raises(ValueError, match="fitted ClassDiscovery"):
        plot_map(KMeans(), np.eye(6), ax=ax)


@pytest.mark.parametrize(
    "shape", [(4, 140, 170), (1, 8, 8), (3, 32, 32), (40, 300, 2), (2, 5000), (1, 1), (5,), (300,)]
)
def test_gallery_renders_distinct_thumbnails_for_each_shape(shape, ax):
    samples = np.random.default_rng(0).normal(size=(5, *shape))
    samples[3] = samples[1]
    samples[4] = np.nan
    plot_gallery(samples, [1, 3, 2, 4], ids=list("abcde"), ax=ax)
    first, copy, other, _ = (image.get_array() for image in ax.images)
    assert np.array_equal(first, copy)
    assert shape == (1, 1) or not np.array_equal(first, other)
    assert [text.get_text() for text in ax.texts] == list("bdce")


def test_gallery_uses_fixed_glitch_color_scale_and_labels_durations(ax):
    samples = np.full((1, 2, 140, 170), 0, dtype=np.uint8)
    samples[0, 1, 0] = 230
    plot_gallery(samples, [0], durations=(0.5, 4), ax=ax)
    thumbnail = ax.images[0].get_array()
    assert thumbnail[0, 0].tolist() == thumbnail[-1, -1].tolist() == [68, 1, 84]
    assert thumbnail[0, -1].tolist() == [253, 231, 36]
    assert [text.get_text() for text in ax.texts] == ["0.5 s", "4 s"]


def test_gallery_preserves_single_sample_spike(ax):
    samples = np.zeros((1, 1, 50_000))
    samples[0, 0, 12_345] = 1
    top = plot_gallery(samples, [0], ax=ax).images[0].get_array()[20]
    assert (top != top[0]).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": []}, "1 to 400 rows"),
        ({"rows": [0], "durations": [1]}, "1 durations for 2 views"),
        ({"rows": [0], "ids": ["a"]}, "ids has 1 rows"),
        ({"rows": [0], "n_columns": 0}, "at least 1"),
    ],
)
def test_gallery_rejects_invalid_arguments(options, message, ax):
    with pytest.raises(ValueError, match=message):
        plot_gallery(np.zeros((3, 2, 4, 4)), **options, ax=ax)


def test_history_plots_loss_terms_and_ignores_duration(ax):
    history = pd.DataFrame({"epoch": [1, 2], "dur": 9.0, "train_loss": [3, 2], "vat": [1, 0]})
    curves = {
        line.get_label(): list(line.get_ydata()) for line in plot_history(history, ax=ax).lines
    }
    assert curves == {"weighted total": [3, 2], "vat": [1, 0]}


def test_spread_counts_selected_rows_by_date_and_detector(ax):
    days = np.array([0, 0, 30, 30, np.nan])
    metadata = pd.DataFrame(
        {"gps_time": GW150914 + 86_400 * days, "detector": ["H1", "L1", "L1", None, "H1"]}
    )
    plot_spread(metadata, [0, 1, 3, 4], ax=ax)
    assert ax.get_legend_handles_labels()[1] == ["H1: 2", "L1: 1", "unknown: 1", "pool"]
    assert ax.patches[-2].get_data().values[[0, -1]].tolist() == [2, 1]
    assert str(dates.num2date(ax.get_xlim()[0]).date()) == "2015-09-14"


def test_spread_uses_seconds_for_short_time_span(ax):
    plot_spread(pd.DataFrame({"gps_time": [GW150914 + 0.42]}), ax=ax)
    assert ax.get_xlabel() == f"seconds after GPS {GW150914}"


def test_spread_without_times_plots_bar_per_detector(ax):
    plot_spread(pd.DataFrame({"detector": list("AAABBCCDDEEFG")}), ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == [*"ABCDE", "other"]
    assert [bar.get_height() for bar in ax.patches] == [3, 2, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"snr": [8]}, "needs a gps_time or a detector"),
        ({"gps_time": ["noon"]}, "must be in seconds"),
        ({"gps_time": [1.1e18]}, "must be in seconds"),
    ],
)
def test_spread_rejects_invalid_metadata(columns, message, ax):
    with pytest.raises(ValueError, match=message):
        plot_spread(pd.DataFrame(columns), ax=ax)


def test_gallery_reads_only_selected_rows(ax, tmp_path):
    X = np.random.default_rng(0).random((4, 1, 140, 170))
    zarr_array = zarr.create_array(tmp_path, data=X, chunks=(1, 1, 140, 170))
    (tmp_path / "c/2/0/0/0").write_bytes(b"unreadable")
    expected = plot_gallery(X, [3, 0], ax=Figure().subplots()).images
    for actual, image in zip(plot_gallery(zarr_array, [3, 0], ax=ax).images, expected, strict=True):
        np.testing.assert_array_equal(actual.get_array(), image.get_array())


def test_layout_ignores_pandas_output_config():
    embedding, clusters = np.eye(6), np.zeros(6, dtype=int)
    with config_context(transform_output="pandas"):
        positions = compute_layout(embedding, clusters).positions
    assert isinstance(positions, np.ndarray)
    np.testing.assert_array_equal(positions, compute_layout(embedding, clusters).positions)
