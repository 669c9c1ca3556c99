import base64
import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skdimred import ClassDiscovery, load
from skdimred._validation.labels import encode_labels
from skdimred._visualization.clusters import summarize_clusters
from skdimred._visualization.thumbnails import make_renderer
from skdimred.report import _page, write_report
from skdimred.report._images import encode_thumbnails
from skdimred.report._label_export import pack_label_export
from skdimred.signal._render import get_view_frequencies, get_view_times

CLUSTERS = np.repeat([0, 1, 2, -1], [4, 4, 3, 1])
EMBEDDING = np.random.default_rng(0).normal(size=(12, 2))


@pytest.fixture
def discovery(make_discovery):
    return make_discovery(CLUSTERS, ["Blip", None, None])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def read_card_numbers(path):
    return list(map(int, re.findall(r'id="cluster-(\d+)"', path.read_text(encoding="utf-8"))))


def unpack_groups(packed):
    return json.loads(gzip.decompress(base64.b64decode(packed)))["groups"]


def make_random_ids(n_rows, length):
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (n_rows, length), np.uint8)
    return letters.view(f"S{length}").ravel().astype(str).astype(object)


@pytest.mark.parametrize(
    "samples",
    [None, np.ones((12, 1, 28, 28)), np.ones((12, 2, 100)), pd.DataFrame({"snr": range(12)})],
)
def test_cards_list_new_clusters_first_in_the_estimators_ranking(samples, discovery, path):
    write_report(path, discovery, EMBEDDING, samples=samples)
    assert read_card_numbers(path) == [1, 2, 0]


def read_section(path, name):
    return re.search(rf'<section id="{name}">.*?</section>', path.read_text("utf-8"), re.S)[0]


def test_each_status_has_its_own_section(make_discovery, path):
    discovery = make_discovery(np.arange(12) % 4, [None, None, "Blip", "Blip"])
    discovery.status_ = np.array(["new", "candidate", "variant", "known"], dtype=object)
    discovery.cluster_p_values_ = np.array([0, 0.31, 2e-7, 1])
    discovery.suspect_labels_ = pd.DataFrame(
        {"label": "<Tomte>", "suggestion": ["Blip", None]}, [7, 8], dtype=object
    )
    selection = pd.DataFrame(
        {"descriptor": ["image", "raw", "raw"], "shrinkage": 4, "score": 0.5, "weight": [1, 2, 1]}
    )
    write_report(path, discovery, EMBEDDING, feature_selection=selection)
    sections = [read_section(path, name) for name in ("new", "candidates", "variants", "known")]
    assert [re.findall(r'id="cluster-(\d+)"', text) for text in sections] == list(map(list, "0123"))
    p_values = [re.findall(r"p-value</dt><dd>([^<]*)", text) for text in sections]
    assert p_values == [["&lt;1e-99"], ["0.31"], ["2e-07"], []]
    assert all("Stability</dt><dd>0.90" in text for text in sections)
    assert "Variant 2 of Blip" in sections[2]
    assert re.search(r">7</code>.*&lt;Tomte&gt;.*Blip", read_section(path, "suspects"), re.S)
    assert "&lt;Tomte&gt;, in a new cluster" in read_section(path, "suspects")
    assert "raw (75%), image (25%)" in read_section(path, "training")
    assert 'class="notice">Labels are too few to test' in path.read_text("utf-8")


def test_model_of_first_release_shows_no_test(path, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "persistence/results_0.1.0.zip", tmp_path)
    discovery = load(tmp_path / "results/model.safetensors")[-1]
    write_report(path, discovery, np.load(tmp_path / "results/embeddings.npy"))
    assert read_card_numbers(path) == [0, 1, 2]
    assert not re.search(r"\bnan\b</dd>|<dt>p-value|<dt>Stability", read_section(path, "new"))


def test_card_shows_exemplars_in_order(path):
    classes = np.arange(90) % 3
    embedding = 20 * np.eye(3, 2)[classes] + np.random.default_rng(0).normal(size=(90, 2))
    labels = np.where((classes < 2) & (np.arange(90) < 45), classes, -1)
    discovery = ClassDiscovery().fit(embedding, labels)
    write_report(path, discovery, embedding, labels=labels)
    (new,) = np.flatnonzero(discovery.is_new_)
    shown = re.findall(r"<code>(\d+)</code>", path.read_text(encoding="utf-8"))
    assert read_card_numbers(path)[0] == new
    assert list(map(int, shown[:6])) == discovery.exemplars_[new][:6].tolist()


def test_report_without_clusters_shows_notice(make_discovery, path):
    write_report(path, make_discovery(np.full(12, -1), []), EMBEDDING)
    assert "No cluster stands apart" in path.read_text(encoding="utf-8")


def test_unknown_duration_has_no_heading(discovery, path):
    write_report(path, discovery, EMBEDDING, samples=np.ones((12, 1, 8, 8)), durations=[np.nan])
    assert "nan s" not in path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embedding": EMBEDDING[:5]}, "embedding has 5 rows"),
        ({"embedding": EMBEDDING * np.nan}, "NaN or infinity, in row 0"),
        ({"samples": np.ones((5, 3))}, "samples has 5 rows"),
        ({"samples": np.ones(12)}, "samples must be a table"),
        ({"samples": np.full((12, 2), "text")}, "samples must hold numbers"),
        ({"ids": ["a"] * 12}, "'a' is duplicated"),
        ({"ids": [*range(11), None]}, "no id for row 11"),
        ({"labels": ["Blip"]}, "labels has 1 rows"),
        ({"metadata": pd.DataFrame({"detector": ["H1"]})}, "metadata has 1 rows"),
        ({"history": pd.DataFrame({"loss": [1]})}, "epoch and train_loss"),
    ],
)
def test_invalid_input_raises_and_preserves_existing_report(options, message, discovery, path):
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        write_report(path, discovery, **{"embedding": EMBEDDING} | options)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_glitch_axes_match_the_views():
    views = np.zeros((1, 2, 140, 170), dtype=np.uint8)
    renderer = make_renderer(views, np.arange(1), [0.5, 4])
    panel, width = renderer.panels[1], renderer.render(0).width
    assert (panel.left * width, panel.width * width) == pytest.approx((173, 170))
    for fraction, text in panel.y.ticks:
        assert get_view_frequencies()[int(140 * fraction)] == pytest.approx(float(text), rel=0.02)
    for fraction, text in panel.x.ticks:
        assert get_view_times(4)[int(170 * fraction)] == pytest.approx(float(text), abs=0.012)
    assert (len(panel.x.ticks), len(panel.y.ticks)) == (5, 7)


def test_reports_of_different_clusters_have_different_storage_keys(make_discovery, path):
    keys = []
    for clusters in CLUSTERS, CLUSTERS, CLUSTERS[::-1]:
        write_report(path, make_discovery(clusters, [None] * 3), EMBEDDING)
        keys += re.findall(r'data-fingerprint="(\w+)"', path.read_text("utf-8"))
    assert keys[0] == keys[1] != keys[2]


def test_thumbnails_are_downscaled_to_max_bytes():
    noise = np.random.default_rng(0).integers(0, 256, (5, 4, 140, 170), dtype=np.uint8)
    rows = np.arange(5)
    uris = encode_thumbnails(make_renderer(noise, rows), rows, max_bytes=20_000, max_width=1000)
    assert 10_000 < sum(map(len, uris.values())) <= 20_000


def test_label_export_prioritizes_labels_then_new_and_small_clusters(make_discovery):
    clusters = np.repeat([0, 1, 2], [3000, 3000, 20])
    labels = encode_labels(np.where(np.arange(6020) % 100 == 99, "Blip", None))
    ids = make_random_ids(6020, 10)
    export = pack_label_export(
        summarize_clusters(make_discovery(clusters, ["Blip", None, None])), ids, labels, 10_000
    )
    groups = unpack_groups(export.packed)

    assert len(export.packed) <= 10_000
    assert (export.n_members[0], export.n_members[2], export.n_omitted_labels) == (0, 20, 0)
    assert 500 < export.n_members[1] < 3000
    assert groups["1"]["ids"] == list(ids[3000:][: export.n_members[1]])
    exported_ids = [name for group in groups.values() for name in group["ids"]]
    assert len(exported_ids) == len(set(exported_ids))
    assert set(ids[labels.known]) <= set(exported_ids)


def test_report_states_what_size_limits_omit(make_discovery, path, monkeypatch):
    monkeypatch.setattr(_page, "MAX_BYTES", 200_000)
    monkeypatch.setattr(_page, "MAX_CARDS", 2)
    discovery = make_discovery(CLUSTERS, [None, None, "Blip"])
    write_report(path, discovery, EMBEDDING, ids=make_random_ids(12, 100_000), labels=["Blip"] * 12)
    page = path.read_text(encoding="utf-8")
    assert path.stat().st_size <= 200_000
    assert read_card_numbers(path) == [0, 1]
    assert "Of the 3 clusters" in page
    assert re.search(r"omits 1\d of the existing labels", page)
    assert "includes only the 0 most typical" in page


def test_report_exports_600_000_ids_without_reading_all_samples(make_discovery, path):
    n_rows = 600_000
    clusters = np.arange(n_rows) % 3
    # As floats these would take over 100 GB.
    samples = np.broadcast_to(np.zeros((1, 140, 170), dtype=np.uint8), (n_rows, 1, 140, 170))
    ids = make_random_ids(n_rows, 10)
    discovery = make_discovery(clusters, ["Blip", None, None])
    write_report(path, discovery, np.zeros((n_rows, 2)), samples=samples, ids=ids)
    groups = unpack_groups(
        re.search(r'id="label-export">([^<]*)', path.read_text(encoding="utf-8"))[1]
    )
    assert path.stat().st_size < 30e6
    assert groups["1"]["ids"] == list(ids[1::3])
    assert sum(len(group["ids"]) for group in groups.values()) == n_rows
