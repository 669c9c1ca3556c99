import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from skdimred.cli._commands import commands
from skdimred.cli._review import build_app
from skdimred.review import Workspace

browser = runpy.run_path(Path(__file__).parents[1] / "report" / "conftest.py")["browser"]


@pytest.fixture(scope="session")
def discovered_directory(tmp_path_factory):
    """Results for table.csv. Rows 0-19 are Blip, 20-39 Tomte; 40-99 are unlabelled classes."""
    directory, rows = tmp_path_factory.mktemp("review"), np.arange(100)
    classes = np.minimum(rows // 20, 2) + (rows >= 70)
    features = 30 * np.eye(4)[classes] + np.random.default_rng(0).normal(size=(100, 4))
    table = pd.DataFrame(features, columns=list("abcd")).assign(
        id=[f"<i>{row:03}" for row in rows],
        label=np.where(rows % 4 < 3, np.array(["Blip", "Tomte", "", ""])[classes], ""),
        detector=np.where(rows % 2, "L1", "H1"),
        gps_time=1.2e9 + 10.5 * rows,
        start_time=1.2e9 + 10.5 * rows - 0.125,
        end_time=1.2e9 + 10.5 * rows + 0.375,
    )
    table.loc[1, "label"] = "Tomte"
    table.to_csv(directory / "table.csv", index=False)
    arguments = ["discover", f"{directory}/table.csv", "--out", f"{directory}/results"]
    result = CliRunner().invoke(commands, [*arguments, "--epochs", "2", "-q"])
    assert result.exit_code == 0, result.output
    return directory


@pytest.fixture
def results(discovered_directory, tmp_path):
    return shutil.copytree(discovered_directory, tmp_path / "copy") / "results"


@pytest.fixture
def make_app(results, tmp_path):
    """Return a factory of applications. They share no memory, as after a restart."""

    def make(directory=results, source=None):
        return build_app(Workspace(directory), source, tmp_path, token="secret")

    return make
