import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from matplotlib import colormaps
from PIL import Image
from sklearn.datasets import make_blobs
from sklearn.utils import Bunch
from threadpoolctl import threadpool_limits

from skdimred import ClassDiscovery, SiameseVATTransformer, load
from skdimred._io.tables import read_table, write_table
from skdimred.cli._commands import commands, main
from skdimred.cli._demo import HIDDEN_CLASSES, KNOWN_CLASSES, format_evaluation
from skdimred.cli._embed import assign_rows
from skdimred.cli._review import _read_title
from skdimred.cli._summaries import format_cluster_summary, format_input_summary

RESULT_FILES = {"report.html", "clusters.csv", "embeddings.npy", "model.safetensors"}
RESULT_FILES |= {"index.safetensors", "skdimred.json"}
WARM_START_COMMAND = "discover table.csv --out new --warm-start first"


def run_command(line, *, exit_code=0):
    result = CliRunner().invoke(commands, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def read_cells(path):
    return read_table(path, key=["id"]).cells.reset_index(drop=True)


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


@pytest.fixture(scope="module", autouse=True)
def _limit_threads():
    """Use one thread: these fits are too small to benefit, and idle threads busy-wait."""
    torch.get_num_threads()  # Initialise torch's thread pool first, or it resets the limit.
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A table of three blobs, of which two are partly labelled, and the results for it."""
    X, blob = make_blobs([40, 40, 40], 3, centers=20 * np.eye(3), shuffle=False, random_state=0)
    rows = np.arange(len(X))
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
        id=[f"{row:04}" for row in rows],
        label=np.where(rows % 2, np.array(["=cmd", "Blip", None])[blob], None),
        ifo=np.where(rows % 3, "L1", "H1"),
        gps_time=1e9 + 10 * rows,
        status="vetted",
        files="raw.gwf",
    )
    with chdir(directory := tmp_path_factory.mktemp("project")):
        write_table(table, "table.csv")
        write_table(table.iloc[::-1, ::-1], "reversed.csv")
        np.save("wide.npy", np.eye(5))
        run_command("discover table.csv --out first --epochs 40 -q")
    return directory


@pytest.fixture(autouse=True)
def _enter_project(project, monkeypatch):
    monkeypatch.chdir(project)


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "skdimred", "discover", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("Usage: skdimred discover")
    assert "numpy" not in result.stderr


def test_similar_imports_no_heavy_module():
    command = [sys.executable, "-X", "importtime", "-m", "skdimred", "similar", "first"]
    result = subprocess.run([*command, "--time", "1000001000"], capture_output=True, text=True)
    assert result.stdout == run_command("similar first --id 0100").stdout
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "pandas" in imported
    assert imported.isdisjoint({"torch", "sklearn", "scipy", "matplotlib", "h5py", "flask"})


def test_discover_writes_one_row_per_sample():
    assert {path.name for path in Path("first").iterdir()} == RESULT_FILES
    rows, table = read_cells("first/clusters.csv"), read_cells("table.csv")
    assert rows[["id", "label"]].equals(table[["id", "label"]])
    clustered = rows[rows["status"] != "stray"]
    assert dict(zip(clustered.index // 40, clustered["known_class"], strict=True)) == {
        0: "=cmd",
        1: "Blip",
        2: "",
    }
    assert set(clustered.loc[80:, "status"]) == {"new"}
    assert (clustered.loc[80:, "cluster_p_value"].astype(float) < 0.01).all()
    assert set(rows.loc[:79, "cluster_p_value"]) == {""}
    assert clustered["stability"].astype(float).between(0, 1).all()
    assert (rows["p_value"] == "").equals(rows["label"] != "")
    assert set(rows["table_status"]) == {"vetted"}
    assert set(rows["files"]) == {"raw.gwf"}
    assert ",=cmd" not in Path("first/clusters.csv").read_text(encoding="utf-8")


def test_input_summary_lists_classes_and_warns_if_all_are_labelled():
    samples = Bunch(data=np.eye(3), target=["new", "Blip", "new"])
    assert "classes: Blip (1), new (2)\nNo sample is unlabelled" in format_input_summary(samples)
    samples.target[0] = None
    assert format_input_summary(samples).endswith("classes: Blip (1), new (1)")


def make_three_blobs(n_labels):
    X, y = make_blobs([60, 60, 30], centers=20 * np.eye(3), shuffle=False, random_state=0)
    return X, np.where((y < 2) & (np.arange(150) % 60 < n_labels), np.array([*"ABC"])[y], None)


@pytest.mark.parametrize(
    ("n_labels", "pattern"),
    [
        (0, r"3 new, 0 known.*nothing was tested.*size +stability"),
        (30, r"1 new, 2 known.*rate of 0.1.*p_value +stability.*\n +0 +new +30 +[\d.]+e-\d+"),
        (30, r"1 new, 2 known.*suffice to detect a new class of about \d samples"),
    ],
)
def test_cluster_summary_states_what_was_tested(n_labels, pattern):
    discovery = ClassDiscovery().fit(*make_three_blobs(n_labels))
    assert re.search(pattern, format_cluster_summary(discovery, np.arange(150)), re.S)


def test_cluster_summary_lists_candidates_variants_and_suspect_labels():
    X, y = make_three_blobs(30)
    y[3] = "B"
    discovery = ClassDiscovery().fit(X, y)
    discovery.suspect_labels_.loc[5] = "A", None
    discovery.status_[:2] = "candidate", "variant"
    summary = format_cluster_summary(discovery, np.arange(150) + 1000)
    header, candidates, variants, suspects = summary.split("\n\n")
    assert "0 new, 1 candidate, 1 variant, 1 known" in header
    assert "too few to test" in header
    assert [line.split()[:2] for line in candidates.splitlines()[1:]] == [["0", "candidate"]]
    assert [line.split()[:2] for line in variants.splitlines()[2:]] == [["1", "variant"]]
    assert suspects.split()[-6:] == ["1003", "B", "A", "1005", "A", "unlabelled"]


def test_discover_sets_rate_and_reads_previous_results_as_labels(tmp_path):
    previous = read_cells("first/clusters.csv").drop(columns=["p_value", "suggested_label"])
    previous.loc[1, "label"] = "Blip"
    write_table(previous, tmp_path / "labels.csv")
    options = f"--labels {tmp_path}/labels.csv --ignore-own-labels --false-discovery-rate 0.03"
    output = run_command(f"discover table.csv {options} --out {tmp_path}/out --epochs 3 -q").stdout
    assert "false discovery rate of 0.03" in output
    assert "Feature sets chosen: table" in output
    rows = read_cells(tmp_path / "out/clusters.csv")
    assert rows.loc[rows["suggested_label"] != "", "suggested_label"].to_dict() == {1: "=cmd"}
    assert not {"table_cluster", "table_stability"} & set(rows.columns)


@pytest.mark.parametrize("sizes", [[], [3], [40, 20]])
def test_rejected_rows_are_grouped_by_rank(sizes):
    X, y = make_three_blobs(30)
    discovery = ClassDiscovery().fit(X, y)
    unseen = [X[:size] - 100 * (index + 1) for index, size in enumerate(sizes)]
    rows, groups = assign_rows(discovery, np.vstack([discovery.cluster_centers_, *unseen]))
    assert rows["cluster"].tolist() == [0, 1, 2] + [-1] * sum(sizes)
    assert (rows["outlier_score"] < discovery.offset_).equals(rows["status"] == "stray")
    expected = [size for size in sizes if size >= 5]
    assert list(groups.get("size", [])) == expected
    assert (
        rows["outlier_group"].dropna().tolist()
        == np.repeat(range(len(expected)), expected).tolist()
    )


def test_embed_writes_metadata_for_segments(tmp_path):
    output = run_command(f"embed first table.csv --out {tmp_path}/z.csv").stdout
    assert re.search(r"By status: \d+ known, \d+ new", output)
    rows = read_cells(tmp_path / "z.csv")
    columns = ["id", "detector", "gps_time", "table_status"]
    assert rows[columns].equals(read_cells("first/clusters.csv")[columns])
    assert "label" not in rows
    run_command(f"segments {tmp_path}/z.csv --class Blip --detector H1 --out {tmp_path}/veto.txt")
    expected = rows.query("known_class == 'Blip' and detector == 'H1'")["gps_time"].astype(float)
    assert np.loadtxt(tmp_path / "veto.txt").mean(axis=1).tolist() == expected.tolist() != []


def test_saved_model_rejects_reordered_columns():
    embedder, table = load("first/model.safetensors")[0], pd.read_csv("table.csv")
    actual = embedder.transform(table[["a", "b", "c"]])
    np.testing.assert_allclose(actual, np.load("first/embeddings.npy"), atol=1e-5)
    with pytest.raises(ValueError, match="same order"):
        embedder.transform(table[["b", "a", "c"]])


def test_title_of_symbolic_link_is_its_own_name(tmp_path):
    (tmp_path / "link.csv").symlink_to(Path("table.csv").resolve())
    run_command(f"discover {tmp_path}/link.csv --out {tmp_path}/out --epochs 1 -q")
    assert _read_title(tmp_path / "out") == "link.csv"


def test_embed_matches_columns_by_name(tmp_path):
    assert "Warning" not in run_command(f"embed first reversed.csv --out {tmp_path}/z.npy").stderr
    expected = np.load("first/embeddings.npy")[::-1]
    np.testing.assert_allclose(np.load(tmp_path / "z.npy"), expected, atol=1e-5)

    run_command(f"embed first table.csv --out {tmp_path}/z.csv")
    rows = read_cells(tmp_path / "z.csv")
    assert (rows["cluster"] == read_cells("first/clusters.csv")["cluster"]).mean() > 0.9
    np.testing.assert_allclose(rows["z0"].astype(float), expected[::-1, 0], atol=1e-5)


@pytest.mark.parametrize("encoder", ["convolutional", "search"])
def test_discover_and_embed_with_a_trained_encoder(encoder, tmp_path):
    np.save(source := tmp_path / "series.npy", np.random.default_rng(0).normal(size=(30, 1, 16)))
    results, out = tmp_path / "results", tmp_path / "embedding.npy"
    run_command(f"discover '{source}' --out '{results}' --encoder {encoder} --epochs 1 -q")
    assert "convolutional" in load(results / "model.safetensors")[0].descriptor_names_
    run_command(f"embed '{results}' '{source}' --out '{out}' -q")
    np.testing.assert_allclose(np.load(out), np.load(results / "embeddings.npy"), atol=1e-3)


def test_similar_by_id_time_and_sample(tmp_path):
    by_id = run_command("similar first --id 0100 -n 3 -q").stdout
    assert len(by_id.splitlines()) == 4
    assert run_command("similar first --time 1000001000.3 -n 3").stdout == by_id
    assert run_command("""similar first --id "'0100" -n 3""").stdout == by_id

    run_command(f"similar first --like reversed.csv -n 1 --out {tmp_path}/self.csv")
    found = read_cells(tmp_path / "self.csv")
    assert list(found["like"]) == list(found["id"]) == list(read_cells("reversed.csv")["id"])


def test_similar_filters(tmp_path):
    where = "--where detector=H1 --where detector=V1 --where gps_time=:1000000060"
    run_command(f"similar first --id 0100 {where} --out {tmp_path}/found.csv")
    assert set(read_cells(tmp_path / "found.csv")["id"]) == {"0000", "0003", "0006"}


def test_excluded_labels_are_not_passed_to_fit(monkeypatch):
    fit_labels = []

    def record_labels(self, X, y):
        fit_labels.append(set(y))
        raise KeyboardInterrupt

    monkeypatch.setattr(SiameseVATTransformer, "fit_transform", record_labels)
    before = read_tree(".")
    run_command("discover table.csv --out first --overwrite --unlabelled Blip", exit_code=1)
    run_command("discover table.csv --out other --ignore-own-labels", exit_code=1)
    assert fit_labels == [{"=cmd", None}, {None}]
    assert read_tree(".") == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("discover nothing.csv --out new", "does not exist"),
        ("discover table.csv --out first", "--overwrite"),
        ("discover table.csv --out table.csv", "is a file"),
        ("discover first/embeddings.npy --out first --overwrite", "is an input"),
        ("discover table.csv --labels first/clusters.csv --out first --overwrite", "is an input"),
        ("discover table.csv --out new --checkpoint new", "reserved for the results"),
        ("discover table.csv --out new --unlabelled blip", "The classes are: =cmd, Blip"),
        ("discover table.csv --out new --split Tomte", "no sample has that class"),
        ("discover table.csv --out new --false-discovery-rate 1", "not in the range 0<x<1"),
        ("discover table.csv --out new --encoder image", "--encoder image reads images"),
        ("discover wide.npy --out new --encoder series", "input file's array"),
        ("discover wide.npy --labels wide.npy --out new", "columns id and label"),
        ("discover table.csv --out new --split Blip --clusters 3", "not both"),
        (
            f"{WARM_START_COMMAND} --feature b --feature a --feature c",
            "features a, b, c, in that order",
        ),
        (f"{WARM_START_COMMAND} --duration 4", "trained on samples without durations"),
        ("similar first --id 0001 --duration 4", "only with --like"),
        ("discover first/report.html --out new", "Cannot read report.html"),
        ("discover first --out new", "no plots"),
        ("embed . table.csv --out z.csv", "not a results directory"),
        ("embed first wide.npy --out z.csv", "not a table with the columns a, b, c"),
        ("embed first table.csv --out z.txt", "must end in .csv or .npy"),
        ("embed first table.csv --out reversed.csv", "already exists"),
        ("embed first table.csv --out table.csv --overwrite", "is an input"),
        ("similar first", "exactly one of"),
        ("similar first --id 9999", "not one of the 120 ids"),
        ("similar first --time 5", "No glitch is within 1 s"),
        ("similar first --id 0001 --where snr=5", "no column 'snr'"),
        ("similar first --id 0001 --where cluster>=1", "COLUMN=LOW:HIGH"),
        ("similar first --id 0001 --where cluster=big", "expected a number"),
        ("similar first --id 0001 --where detector=V1", "No other sample has detector=V1"),
        ("similar first --id 0001 --out first/clusters.csv --overwrite", "is an input"),
    ],
)
def test_errors_print_one_line_and_modify_no_files(line, message):
    before = read_tree(".")
    result = CliRunner().invoke(commands, line.split(), catch_exceptions=False)
    assert result.exit_code != 0
    assert len(result.stderr.splitlines()) == 1
    assert message in result.stderr
    assert read_tree(".") == before


@pytest.mark.parametrize(
    "line",
    [
        "discover table.csv --out new",
        "discover table.csv --out first --overwrite",
        "embed first table.csv --out z.npy",
    ],
)
def test_read_only_directory_fails_before_loading(line, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    result = run_command(line, exit_code=1)
    assert not result.stdout
    assert "its directory is read-only" in result.stderr


def test_checkpoint_is_kept_until_results_are_written(tmp_path, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    line = f"discover table.csv --out {tmp_path}/out --checkpoint {tmp_path}/fit --epochs 2 -q"
    monkeypatch.setattr("skdimred.report.write_report", raise_disk_full)
    assert f"on device: '{tmp_path}/out'" in run_command(line, exit_code=1).stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "fit"]
    monkeypatch.setattr("skdimred.report.write_report", lambda *args, **kwargs: None)
    run_command(line)
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("nohup", [False, True])
def test_sighup_and_sigterm_remove_temporary_files(nohup, tmp_path, monkeypatch, request):
    def send_signals(self, X, y):
        assert read_tree(tmp_path) != {}
        try:
            signal.raise_signal(signal.SIGHUP)
        finally:
            signal.raise_signal(signal.SIGTERM)

    for number in signal.SIGHUP, signal.SIGTERM:
        previous = signal.signal(number, lambda *_: pytest.fail("main() installed no handler"))
        request.addfinalizer(partial(signal.signal, number, previous))
    if nohup:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    monkeypatch.setattr(SiameseVATTransformer, "fit_transform", send_signals)
    monkeypatch.setattr(sys, "argv", f"skdimred discover table.csv --out {tmp_path}/out".split())
    with pytest.raises(SystemExit) as exit_info:
        main()
    assert exit_info.value.code == 128 + (signal.SIGTERM if nohup else signal.SIGHUP)
    assert read_tree(tmp_path) == {}


@pytest.mark.parametrize(
    "line",
    [
        "embed first table.csv --out {}/z.npy",
        "embed first table.csv --out {}/z.csv",
        "similar first --like table.csv -n 1 --out {}/z.csv",
    ],
)
def test_file_created_during_run_is_not_replaced(line, tmp_path, monkeypatch):
    line = line.format(tmp_path)
    path = Path(line.split()[-1])

    def create_file_then_load(model_path):
        path.write_text("user data")
        return load(model_path)

    monkeypatch.setattr("skdimred.cli._embed.load", create_file_then_load)
    assert "already exists" in run_command(line, exit_code=1).stderr
    assert read_tree(tmp_path) == {path: b"user data"}


@pytest.mark.parametrize(
    "line", ["similar {0} --id 0100", "embed {0} table.csv --out {0}/../z.npy"]
)
def test_reading_commands_recover_interrupted_swap(line, tmp_path):
    shutil.copytree("first", tmp_path / "out/.skdimred.swap/new")
    assert "Recovered the results" in run_command(line.format(tmp_path / "out")).stderr
    assert {path.name for path in (tmp_path / "out").iterdir()} == RESULT_FILES


def write_plots(directory):
    """Write 16 plots of two classes, and a truncated one."""
    energies = np.random.default_rng(0).integers(60, size=(16, 140, 170), dtype=np.uint8)
    energies[:8, 30:60] = energies[8:, :, 80:90] = 255
    for row, energy in enumerate(energies):
        energy[100 : 102 + row, 20:24] = 255  # so that no two plots have the same features
        image = Image.fromarray(colormaps["viridis"](energy, bytes=True))
        image.save(directory / f"L1_g{row:02}_spectrogram_1.0.png", compress_level=1)
    (directory / "L1_cut_spectrogram_1.0.png").write_text("cut")


@pytest.mark.parametrize("is_absolute", [False, True])
def test_results_contain_no_absolute_paths(is_absolute, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (plots := tmp_path / "plots").mkdir()
    write_plots(plots)
    shutil.copy(plots / "L1_g00_spectrogram_1.0.png", plots / "L1_g15_spectrogram_1.0.PNG")
    (plots / "L1_dangling_spectrogram_1.0.png").symlink_to("missing.png")
    Path("labels.csv").write_text("id,label\nunmatched,Blip\ng01,Blip\n")
    options = f"--labels {tmp_path}/labels.csv --checkpoint {tmp_path}/fit --out {tmp_path}/out"
    run_command(
        f"discover {plots if is_absolute else 'plots'} {options} --epochs 1 --clusters 2 -q"
    )
    run_command(f"embed out {plots if is_absolute else 'plots'} --out out/z.csv -q")
    for path, content in read_tree("out").items():
        assert tmp_path.name.encode() not in content, path
    assert Path(read_cells("out/clusters.csv")["file"][0]) == Path(
        "plots/L1_g00_spectrogram_1.0.png"
    )
    assert str(Path("plots/L1_g15")) in Path("out/problems.csv").read_text("utf-8")


def test_discover_with_output_inside_plot_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_plots(tmp_path)

    assert (
        "Left out, of 17" in run_command("discover . --out out --epochs 2 --clusters 2 -q").stderr
    )
    assert {path.name for path in Path("out").iterdir()} == {*RESULT_FILES, "problems.csv"}
    assert list(read_cells("out/problems.csv")["id"]) == ["cut"]
    assert load("out/model.safetensors")[0].encoder == "spectrogram"
    found = run_command("similar out --like L1_g03_spectrogram_1.0.png -n 1").stdout
    assert found.splitlines()[1].split()[:3] == ["g03", "g03", "0.0"]
    for line in ["embed out . --out z.csv", "discover . --warm-start out --out next"]:
        assert (
            "trained on views of 1 s, not 4 s"
            in run_command(f"{line} --duration 4", exit_code=1).stderr
        )


def test_model_of_unknown_duration_requires_duration_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views = np.random.default_rng(0).integers(256, size=(8, 4, 140, 170), dtype=np.uint8)
    np.save("one.npy", views[:, 3])
    np.save("four.npy", views)
    run_command("discover one.npy --out out --epochs 1 --clusters 2 -q")
    assert "with --duration" in run_command("similar out --like four.npy", exit_code=1).stderr
    for source in ["one.npy", "four.npy --duration 4"]:
        run_command(f"embed out {source} --out z.npy --overwrite")
        np.testing.assert_allclose(np.load("z.npy"), np.load("out/embeddings.npy"), atol=1e-5)


def test_demo_writes_results_and_evaluation(tmp_path):
    output = run_command(f"demo --size 200 --out {tmp_path}/demo -q").stdout
    assert f"of {len(HIDDEN_CLASSES)} hidden classes were found" in output
    assert output.splitlines()[-1] == f"Report: {tmp_path}/demo/report.html"
    labels = read_cells(tmp_path / "demo/clusters.csv")["label"]
    assert len(labels) == 200
    assert set(labels) == {*KNOWN_CLASSES, ""}


def test_demo_evaluation_requires_majority_overlap_with_new_cluster():
    truth = np.repeat([*KNOWN_CLASSES, *HIDDEN_CLASSES], 4)
    # The hidden classes: alone, alone, two merged, taken for known, and stray.
    clusters = np.repeat([0] * (len(KNOWN_CLASSES) - 1) + [4, 1, 2, 3, 3, 0, -1], 4)
    evaluation = format_evaluation(clusters, np.array([False, True, True, True, True]), truth)
    assert "2 of 6 hidden classes were found" in evaluation
    assert "4 were wrongly called new" in evaluation


def test_tutorial_commands_on_real_glitches(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("o3.npz").symlink_to(real_data / "glitches" / "o3_livingston.npz")
    with np.load("o3.npz") as file:
        truth = pd.DataFrame({"id": file["id"], "label": file["y"]})
    is_hidden = truth["label"] == "Fast_Scattering"
    write_table(known := truth[~is_hidden].groupby("label").head(40), "known.csv")

    discover = "discover o3.npz --ignore-own-labels -q"
    run_command(f"{discover} --duration 4 --labels known.csv --out first")
    first = read_cells("first/clusters.csv")
    is_candidate = (first["status"] == "new") & (first["cluster"] == "0")
    assert (is_candidate == is_hidden).mean() > 0.95

    named = first.loc[first["status"] == "new", ["id"]].assign(label="Crown")
    write_table(pd.concat([known, named]), "labels.csv")
    run_command(f"{discover} --labels labels.csv --warm-start first --out second")
    classes = read_cells("second/clusters.csv")["known_class"].replace("Crown", "Fast_Scattering")
    assert (classes == truth["label"]).mean() > 0.95

    run_command("similar second --time 1266072412.7 --out found.csv")
    assert set(truth.set_index("id").loc[read_cells("found.csv")["id"], "label"]) == {
        "Fast_Scattering"
    }
    run_command(f"similar second --like {real_data}/plots/o3 -n 1 --out plots.csv")
    found = read_cells("plots.csv")
    assert list(found["id"]) == list(found["like"])  # Each plot finds the array made from it.


def test_discover_gives_same_results_for_npy_and_hdf5(tmp_path):
    X = np.random.default_rng(0).integers(256, size=(16, 140, 170), dtype=np.uint8)
    with chdir(tmp_path):
        np.save("X.npy", X)
        with h5py.File("X.h5", "w") as file:
            file.create_dataset("pixels", data=X, compression="lzf")
        run_command("discover X.npy --out first --epochs 1")
        run_command("discover X.h5 --out second --epochs 1 --checkpoint progress")
        assert not Path("progress").exists()
        assert read_cells("first/clusters.csv").equals(read_cells("second/clusters.csv"))
        thumbnails = (
            re.findall(r"image/(?:png|webp);[^\"]+", Path(f"{out}/report.html").read_text("utf-8"))
            for out in ("first", "second")
        )
        assert next(thumbnails) == next(thumbnails) != []


def test_feature_options_carry_over_to_embed_and_warm_start(tmp_path):
    options = "--exclude-feature b --categorical-feature ifo"
    with chdir(tmp_path):
        pd.DataFrame({"a": np.sin(np.arange(30)), "b": 0.5, "ifo": ["H1", "L1"] * 15}).to_csv(
            "t.csv"
        )
        assert (
            "(a, ifo=H1, ifo=L1)"
            in run_command(f"discover t.csv --out r --epochs 1 {options}").stdout
        )
        pd.read_csv("t.csv")[::2].to_csv("hanford.csv")
        run_command("embed r hanford.csv --out z.npy")
        np.testing.assert_allclose(np.load("z.npy"), np.load("r/embeddings.npy")[::2], atol=1e-5)
        command = "discover hanford.csv --out s --epochs 1 --warm-start r"
        assert "Omit" in run_command(f"{command} --exclude-feature a", exit_code=1).stderr
        assert "(a, ifo=H1, ifo=L1)" in run_command(f"{command} {options}").stdout


def test_ordinary_images_are_embedded_at_the_trained_shape(tmp_path):
    with chdir(tmp_path):
        for index, pixels in enumerate(
            np.random.default_rng(0).integers(256, size=(24, 12, 16, 3))
        ):
            (directory := Path("photos", ["cat", "dog", "pool"][index % 3])).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{index}.png")
        output = run_command("discover photos --out r --epochs 1").stdout
        assert "24 of shape (3, 12, 16)" in output
        assert "cat (8), dog (8)" in output
        Image.new("L", (50, 70)).save("other.jpg")
        run_command("embed r other.jpg --out z.csv")
        assert list(read_cells("z.csv")["id"]) == ["other"]
