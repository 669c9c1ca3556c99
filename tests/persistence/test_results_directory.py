"""A results directory of release 0.1.0 must keep working. Never regenerate it.

It was written by ``skdimred discover table.csv --out results --epochs 3``. The table has three
synthetic blobs of 20 rows, of which the first two are half labelled.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from skdimred.cli._commands import commands


@pytest.fixture(autouse=True)
def _unpack_fixture(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "results_0.1.0.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def run_command(arguments):
    result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_embed_reproduces_stored_embeddings_and_clusters():
    assert (
        "no outlier threshold" in run_command("embed results table.csv --out embedded.csv").stderr
    )
    actual = pd.read_csv("embedded.csv")
    expected = np.load("results/embeddings.npy")
    np.testing.assert_allclose(actual.filter(regex=r"^z\d+$"), expected, atol=1e-4)
    columns = ["id", "cluster", "status", "known_class"]
    pd.testing.assert_frame_equal(actual[columns], pd.read_csv("results/clusters.csv")[columns])


def test_similar_by_id_returns_nearest_stored_embeddings():
    run_command("similar results --id 045 -n 3 --out similar.csv")
    embeddings = np.load("results/embeddings.npy")
    distances = np.sort(np.linalg.norm(embeddings - embeddings[45], axis=1))
    actual = pd.read_csv("similar.csv")
    np.testing.assert_allclose(actual["distance"], distances[1:4], atol=1e-3)
    assert actual["status"].tolist() == ["new"] * 3


def test_similar_by_example_finds_each_training_row():
    run_command("similar results --like table.csv -n 1 --out similar.csv")
    actual = pd.read_csv("similar.csv")
    assert len(actual) == 60
    assert actual["id"].tolist() == actual["like"].tolist()


def test_warm_start_finds_the_unlabelled_class():
    run_command("discover table.csv --out updated --warm-start results --epochs 2")
    actual = pd.read_csv("updated/clusters.csv")
    assert actual["status"].tolist() == ["known"] * 40 + ["new"] * 20
    assert actual["known_class"][:40].tolist() == ["Blip"] * 20 + ["Tomte"] * 20
