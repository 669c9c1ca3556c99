"""How examples/run.py chooses its interpreter."""

import runpy
import sys
from pathlib import Path

import pytest


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setenv("SKDIMRED_VENV", str(tmp_path / "venv"))
    (tmp_path / "venv").mkdir()
    path = Path(__file__).parents[1] / "examples" / "run.py"
    variables = runpy.run_path(path)["main"].__globals__
    monkeypatch.setitem(variables, "VERSION", f"{sys.version_info.major}.{sys.version_info.minor}")
    return variables


def test_missing_python_version_exits_with_one_line_and_keeps_the_venv(script):
    script["VERSION"] = "3.99"
    (script["VENV"] / "pyvenv.cfg").touch()
    with pytest.raises(SystemExit, match=r"^Install Python 3\.99[^\n]*$"):
        script["install_project"]("")
    assert (script["VENV"] / "pyvenv.cfg").exists()


@pytest.mark.parametrize("is_venv", [True, False])
def test_only_a_venv_is_cleared(script, is_venv, monkeypatch):
    commands = []
    monkeypatch.setattr("subprocess.call", lambda command: commands.append(command))
    (script["VENV"] / ("pyvenv.cfg" if is_venv else "notes.txt")).touch()
    script["install_project"]("")
    create, install = commands
    assert ("--clear" in create) == is_venv
    assert install[:4] == [script["PYTHON"], "-m", "pip", "install"]
