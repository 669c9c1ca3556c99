import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from skdimred.cli._output import (
    CLUSTERS,
    PROBLEMS,
    REPORT,
    recover_results,
    stage_results,
    write_manifest,
)


def write_results(output_directory, text, names=(REPORT, CLUSTERS), **options):
    with stage_results(output_directory, **{"overwrite": True} | options) as staged:
        for name in names:
            (staged / name).write_text(text)
        write_manifest(staged, durations=[], features=[])


def read_tree(directory):
    paths = directory.rglob("*")
    return {path.relative_to(directory): path.is_file() and path.read_text() for path in paths}


@pytest.fixture
def output_directory(tmp_path):
    write_results(tmp_path / "out", "old", [REPORT, CLUSTERS, PROBLEMS])
    (tmp_path / "out" / "labels.csv").write_text("user data")
    return tmp_path / "out"


def test_overwrite_replaces_only_result_files(output_directory):
    write_results(output_directory, "new", inputs=[output_directory / "labels.csv"])
    tables = {
        path.name: path.read_text() for path in output_directory.iterdir() if path.suffix != ".json"
    }
    assert tables == {REPORT: "new", CLUSTERS: "new", "labels.csv": "user data"}


def test_rejected_output_modifies_no_files(output_directory):
    before = read_tree(output_directory.parent)
    with pytest.raises(FileExistsError, match="--overwrite"):
        write_results(output_directory, "new", overwrite=False)
    with pytest.raises(FileExistsError, match="is an input"):
        write_results(output_directory, "new", inputs=[output_directory / ".." / "out" / CLUSTERS])
    with pytest.raises(FileNotFoundError, match="directory does not exist"):
        write_results(output_directory / "no" / "such", "new")
    assert read_tree(output_directory.parent) == before


def test_unlisted_file_with_result_name_is_not_overwritten(tmp_path):
    write_results(tmp_path, "old")
    (tmp_path / PROBLEMS).write_text("user data")
    with pytest.raises(FileExistsError, match="is not listed in"):
        write_results(tmp_path, "new")
    assert (tmp_path / PROBLEMS).read_text() == "user data"


def test_interrupted_first_run_leaves_no_files(tmp_path):
    def write_then_interrupt():
        with stage_results(tmp_path / "out", overwrite=False) as staged:
            (staged / REPORT).write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_then_interrupt()
    assert read_tree(tmp_path) == {}


@pytest.mark.parametrize("n_moves", range(1, 10))
def test_interrupt_at_any_rename_restores_previous_results(output_directory, monkeypatch, n_moves):
    before, rename, moves = read_tree(output_directory.parent), Path.rename, []

    def rename_then_interrupt(source, target):
        moves.append(rename(source, target))
        if len(moves) == n_moves:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", rename_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_results(output_directory, "new")
    assert read_tree(output_directory.parent) == before


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_overwrite_keeps_modes_and_does_not_expose_additional_files(tmp_path):
    write_results(tmp_path, "old")
    (tmp_path / CLUSTERS).chmod(0o600)
    (tmp_path / REPORT).chmod(0o664)
    write_results(tmp_path, "new", [REPORT, CLUSTERS, PROBLEMS])
    modes = [
        stat.S_IMODE((tmp_path / name).stat().st_mode) for name in (CLUSTERS, REPORT, PROBLEMS)
    ]
    assert modes == [0o600, 0o664, 0o600]


@pytest.fixture
def killed_states(output_directory, tmp_path, monkeypatch):
    """Copies of the directory after each rename of a swap: the states that SIGKILL can leave."""
    rename, states = Path.rename, []

    def rename_then_copy(source, target):
        rename(source, target)
        if (output_directory / ".skdimred.swap").exists():
            states.append(shutil.copytree(output_directory, tmp_path / f"killed{len(states)}"))
            for staging in states[-1].glob(".skdimred-*"):  # The manual says that this is safe.
                shutil.rmtree(staging)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_then_copy)
        write_results(output_directory, "new")
    return states


@pytest.mark.filterwarnings("ignore:Recovered")
def test_recovery_completes_swap_killed_at_any_rename(killed_states, output_directory):
    assert len(killed_states) == 8
    for directory in killed_states:
        assert not {"old", "new"} <= {path.read_text() for path in directory.glob("[!.]*")}
        recover_results(directory)
        assert read_tree(directory) == read_tree(output_directory)


def test_recovered_results_are_not_replaced_without_overwrite(killed_states, output_directory):
    with pytest.warns(match="Recovered"), pytest.raises(FileExistsError, match="--overwrite"):
        write_results(killed_states[4], "newer", overwrite=False)
    assert read_tree(killed_states[4]) == read_tree(output_directory)


@pytest.mark.parametrize("state_index", [4, 5], ids=["before manifest", "after manifest"])
def test_recovery_does_not_replace_file_created_after_kill(killed_states, state_index):
    directory = killed_states[state_index]
    (directory / REPORT).write_text("user data")
    before = read_tree(directory)
    with pytest.raises(FileExistsError, match=REPORT):
        recover_results(directory)
    assert read_tree(directory) == before


def test_recovery_does_not_follow_symbolic_links(output_directory, tmp_path):
    (swap := tmp_path / "shared" / ".skdimred.swap").mkdir(parents=True)
    (swap / "new").symlink_to(output_directory)
    with pytest.raises(ValueError, match="symbolic link"):
        recover_results(swap.parent)
    assert (output_directory / REPORT).read_text() == "old"


@pytest.mark.filterwarnings("error")
def test_recovery_waits_for_running_swap(output_directory, monkeypatch):
    rename, recoveries = Path.rename, []

    def rename_then_recover(source, target):
        rename(source, target)
        if target.parent.name == "old" and not recoveries:
            recoveries.append(executor.submit(recover_results, output_directory))
            assert not wait(recoveries, timeout=0.1).done

    monkeypatch.setattr(Path, "rename", rename_then_recover)
    with ThreadPoolExecutor() as executor:
        write_results(output_directory, "new")
    recoveries[0].result()
    assert (output_directory / REPORT).read_text() == "new"
