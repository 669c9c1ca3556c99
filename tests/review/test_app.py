import io
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

from skdimred.cli._commands import commands
from skdimred.datasets import load_samples


class Client:
    """An authenticated client of the JSON endpoints."""

    def __init__(self, app):
        self.http = app.test_client()
        self.http.get("/?token=secret")

    def post(self, path, status=200, **body):
        response = self.http.post(f"/api/{path}", json=body)
        assert response.status_code == status, response.text
        return response.json if status == 200 else response.text

    def get_state(self):
        return self.post("query")["state"]

    def get_sample(self, row):
        return self.http.get(f"/api/samples/{row}").json

    def list_rows(self, view="all", argument=None, **query):
        reply = self.post("query", view=view, argument=argument, **query)
        return [sample["row"] for sample in reply["samples"]]

    def edit(self, command, status=200, **body):
        body = {"revision": self.get_state()["revision"]} | body
        return self.post("edit", status, command=command, **body)

    def move_in_history(self, direction):
        self.post(direction, revision=self.get_state()["revision"])

    def run_discovery(self, *, retrain):
        self.post("discover", retrain=retrain)
        history = [self.http.get("/api/progress").json]
        while "stage" in history[-1]:
            time.sleep(0.02)
            history.append(self.http.get("/api/progress").json)
        return history[-1]


@pytest.fixture
def skip_report(monkeypatch):
    """Writing the report takes most of a refit's time."""
    monkeypatch.setattr("skdimred.report.write_report", lambda *_, **__: None)


@pytest.fixture
def client(make_app):
    return Client(make_app())


def test_pages_list_every_row_once_in_the_requested_order(client):
    rows = [row for page in range(3) for row in client.list_rows(page=page, order="-gps_time")]
    assert rows == list(range(99, -1, -1))
    assert client.post("query", page=99)["page"] == 2
    assert sorted(client.list_rows("cluster", client.get_sample(40)["cluster"])) == [*range(40, 70)]
    assert client.list_rows("suspects") == [1]
    assert client.get_sample(1)["suggestion"] == "Blip"


def test_find_and_filters(client):
    assert client.list_rows("find", " <i>042 ") == [42]
    assert client.list_rows("find", "1200000105.4") == [10]
    assert client.list_rows("find", "I>09") == list(range(90, 100))
    assert client.list_rows("find", "absent(") == []
    filters = {"detector": "L1", "gps_time": [None, 1.2e9 + 75]}
    assert sorted(client.list_rows(filters=filters)) == [1, 3, 5, 7]
    assert sorted(client.list_rows(filters=filters, labelled="no")) == [3, 7]


def test_similar_rows_are_the_nearest_that_pass_the_filters(client, results):
    embedding = np.load(results / "embeddings.npy").astype(float)
    order = np.linalg.norm(embedding - embedding[40], axis=1).argsort(kind="stable")
    actual = client.list_rows("similar", 40, filters={"detector": "L1"})
    assert actual == [40, *order[order % 2 == 1][:47]]


def test_queue_starts_with_the_classes_that_have_no_label(client):
    assert sorted(row // 70 for row in client.list_rows("queue")[:2] if row >= 40) == [0, 1]
    client.edit("label", rows=[45], name="Helix")
    assert client.list_rows("queue")[0] >= 70


def test_naming_keeps_other_labels_and_exclusions_after_a_restart(client, make_app):
    cluster = client.get_sample(40)["cluster"]
    client.edit("label", rows=[41], name="blip")
    client.edit("exclude", rows=[42])
    client.edit("name", cluster=cluster, name="Helx")
    client.edit("name", cluster=cluster, name="Helix")
    client.edit("exclude", rows=[43])
    restarted = Client(make_app())
    labels = [restarted.get_sample(row)["label"] for row in range(40, 45)]
    assert labels == ["Helix", "Blip", None, None, "Helix"]
    assert sorted(restarted.list_rows("strays")) == [42, 43]
    assert restarted.get_state()["classes"] == [["Blip", 15], ["Helix", 27], ["Tomte", 16]]


def test_merge_split_undo_and_redo(client):
    initial = client.get_state()["clusters"]
    source, target = client.get_sample(40)["cluster"], client.get_sample(70)["cluster"]
    client.edit("merge", cluster=source, target=target)
    assert client.post("query", view="cluster", argument=target)["total"] == 60
    client.edit("split", cluster=target, count=2)
    split = client.get_state()["clusters"]
    members = sorted(client.list_rows("cluster", client.get_sample(40)["cluster"]))
    assert members == list(range(40, 70))
    client.edit(
        "merge", cluster=client.get_sample(40)["cluster"], target=client.get_sample(0)["cluster"]
    )
    assert client.get_sample(40)["label"] == "Blip"
    for _ in range(4):
        client.move_in_history("undo")
    assert client.get_state()["clusters"] == initial
    client.move_in_history("redo")
    client.move_in_history("redo")
    assert client.get_state()["clusters"] == split
    client.edit("group", query={"view": "find", "argument": "<i>00"})
    assert client.get_state()["redo"] is None
    assert sorted(client.list_rows("cluster", client.get_sample(0)["cluster"])) == [*range(10)]


def test_second_server_shares_edits_and_stale_edits_are_refused(client, make_app):
    other = Client(make_app())
    client.edit("label", rows=[0], name=None)
    assert other.get_sample(0)["label"] is None
    assert "another tab" in other.edit("name", 409, revision=0, cluster=0, name="Helix")
    other.post("undo", 409, revision=0)
    other.edit("label", revision=0, rows=[2], name="Helix")
    assert client.get_sample(2)["label"] == "Helix"


def test_invalid_edits_are_explained_and_not_stored(client):
    assert "means unlabelled" in client.edit("name", 400, cluster=0, name="None")
    assert "one line" in client.edit("label", 400, rows=[0], name="a\nb")
    assert "from 0 to 99" in client.edit("label", 400, rows=[-1], name="Helix")
    assert "no cluster 9" in client.edit("split", 400, cluster=9, count=2)
    assert "into itself" in client.edit("merge", 400, cluster=0, target=0)
    assert client.get_state()["revision"] == 0


def test_exported_labels_are_escaped_and_read_back(client, results):
    client.edit("label", rows=[0], name=None)
    client.edit("label", rows=[50], name="=1+1")
    (path := results / "labels.csv").write_bytes(client.http.get("/labels.csv").data)
    assert "<i>050,'=1+1" in path.read_text("utf-8")
    samples = load_samples(results.parent / "table.csv", labels=path, own_labels=False)
    assert samples.target[[0, 2, 50]].tolist() == [None, "Blip", "=1+1"]


@pytest.mark.usefixtures("skip_report")
@pytest.mark.parametrize("retrain", [False, True])
def test_discovering_again_writes_a_results_directory(client, results, make_app, retrain):
    original = (results / "clusters.csv").read_bytes()
    client.edit("name", cluster=client.get_sample(40)["cluster"], name="Helix")
    client.edit("group", rows=[99])
    assert client.run_discovery(retrain=retrain) == {"revision": 3}
    run = results / "review" / "run-1"
    assert pd.read_csv(run / "clusters.csv")["known_class"][40:70].tolist() == ["Helix"] * 30
    is_same = np.array_equal(np.load(run / "embeddings.npy"), np.load(results / "embeddings.npy"))
    assert is_same != retrain
    assert (results / "clusters.csv").read_bytes() == original

    restarted = Client(make_app())
    changes = {row["title"]: row for row in restarted.get_state()["changes"]["clusters"]}
    assert (changes["Helix"]["source_status"], changes["Helix"]["status"]) == ("new", "known")
    assert restarted.list_rows("moved") == [99]
    restarted.move_in_history("undo")
    assert restarted.get_state()["run"] is None

    restarted.move_in_history("redo")
    shutil.rmtree(run)
    state = Client(make_app()).get_state()
    assert state["run"] is None
    assert ["Helix", 30] in state["classes"]


def test_failed_discovery_is_reported_and_changes_nothing(client, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr("skdimred.cli._results.write_results", raise_disk_full)
    assert client.run_discovery(retrain=False) == {
        "error": "No space left on device",
        "revision": 0,
    }


@pytest.mark.usefixtures("skip_report")
def test_labels_outlast_discover_overwrite(client, results, make_app):
    client.edit("label", rows=[50], name="Helix")
    client.edit("exclude", rows=[60])
    table = results.parent / "table.csv"
    pd.read_csv(table)[10:].to_csv(table, index=False)
    arguments = ["discover", str(table), "--out", str(results), "--overwrite", "--epochs", "1"]
    assert CliRunner().invoke(commands, arguments).exit_code == 0
    restarted = Client(make_app())
    assert restarted.get_sample(40)["label"] == "Helix"
    assert restarted.list_rows("strays") == []


def test_segments_refuses_edited_results_and_reads_exported_labels(client, results):
    def run_segments(source):
        options = ["--class", "Blip", "--detector", "H1", "--padding", "0", "--overwrite"]
        return CliRunner().invoke(commands, ["segments", str(source), "--out", str(out), *options])

    out, run = results.parent / "veto.txt", results / "review" / "run-1"
    shutil.copytree(results, run, ignore=shutil.ignore_patterns("review"))
    assert run_segments(results).exit_code == 0
    client.edit("exclude", rows=[0])
    client.edit("label", rows=[2], name="Tomte")
    for source in results, results / "clusters.csv", run:
        result = run_segments(source)
        assert result.exit_code == 1
        assert "Export labels" in result.output
    (path := results.parent / "labels.csv").write_bytes(client.http.get("/labels.csv").data)
    assert run_segments(path).exit_code == 0
    expected = 10.5 * np.arange(4, 20, 2)[:, None] + [-0.125, 0.375]
    np.testing.assert_allclose(np.loadtxt(out) - 1.2e9, expected, atol=1e-6)


@pytest.mark.usefixtures("skip_report")
def test_older_labels_that_override_newer_ones_are_reported(client, results, make_app, capsys):
    client.edit("label", rows=[50, 51], name="Helix")
    path = results.parent / "new.csv"
    path.write_bytes(client.http.get("/labels.csv").data.replace(b"050,Helix", b"050,Blip"))
    arguments = ["discover", f"{results.parent}/table.csv", "--labels", str(path), "--epochs", "1"]
    result = CliRunner().invoke(commands, [*arguments, "--out", str(results), "--overwrite"])
    assert result.exit_code == 0, result.output
    restarted = Client(make_app())
    assert re.search(r"override 1 of .*<i>050.*actions\.sqlite", capsys.readouterr().err)
    restarted.edit("label", rows=[50], name="Helix")
    make_app()
    assert "override" not in capsys.readouterr().err


def test_samples_are_matched_by_id_and_checked(client, results, make_app):
    expected = client.http.get("/thumbnails/7").data
    table, path = pd.read_csv(results.parent / "table.csv"), results.parent / "other.csv"
    table[::-1].to_csv(path, index=False)
    assert Client(make_app(source=path)).http.get("/thumbnails/7").data == expected
    table[1:].to_csv(path, index=False)
    with pytest.raises(ValueError, match=r"lacks 1 of the 100 ids.*<i>000"):
        make_app(source=path)
    table[::-1].assign(id=table["id"].to_numpy()).to_csv(path, index=False)
    with pytest.raises(ValueError, match="but other samples"):
        make_app(source=path)


def test_missing_samples_give_a_warning(results, make_app, capsys):
    (results.parent / "table.csv").unlink()
    client = Client(make_app())
    assert "There is no 'table.csv'" in capsys.readouterr().err
    assert "thumbnails show the embedding" in client.http.get("/").text
    assert "needs the samples" in client.post("discover", 400, retrain=True)


def test_results_of_release_0_1_0(make_app, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "persistence/results_0.1.0.zip", tmp_path)
    client = Client(make_app(tmp_path / "results"))
    assert client.list_rows("find", "'045") == [45]
    assert client.list_rows("queue")[0] >= 40
    assert Image.open(io.BytesIO(client.http.get("/figures/45").data)).format == "PNG"
    client.edit("name", cluster=client.get_sample(45)["cluster"], name="Helix")
    assert client.run_discovery(retrain=True) == {"revision": 2}
    assert "Helix" in (tmp_path / "results/review/run-1/report.html").read_text("utf-8")
    assert {row["name"] for row in client.get_state()["clusters"]} == {"Blip", "Tomte", "Helix"}


def test_every_route_requires_the_token_host_and_origin(make_app):
    app = make_app()
    anonymous, authenticated = app.test_client(), Client(app).http
    assert anonymous.get("/?token=incorrect").status_code == 403
    for rule in app.url_map.iter_rules():
        values = {"row": 0, "name": "map.js", "filename": "main.js", "direction": "undo"}
        path = rule.build(values, append_unknown=False)[1]
        options = {"method": "POST" if "POST" in rule.methods else "GET"}
        assert anonymous.open(path, **options).status_code == 403
        for header, status in [
            ({"Host": "a.example"}, 400),
            ({"Origin": "http://localhost:1"}, 403),
        ]:
            assert authenticated.open(path, headers=header, **options).status_code == status
    response = authenticated.get("/labels.csv", headers={"Sec-Fetch-Site": "same-site"})
    assert response.status_code == 403
    for path in "/static/../_app.py", "/shared/report.html", "/clusters.csv":
        assert authenticated.get(path).status_code == 404


def test_command_listens_on_loopback_and_prints_its_token(results, monkeypatch):
    addresses = []

    def record_address(server):
        addresses.append(server.socket.getsockname())
        server.task_dispatcher.shutdown()
        server.close()

    monkeypatch.setattr("waitress.server.BaseWSGIServer.run", record_address)
    output = CliRunner().invoke(commands, ["review", str(results)]).output
    [(host, port)] = addresses
    assert host == "127.0.0.1"
    assert re.search(rf"http://127.0.0.1:{port}/\?token=[\w-]{{43}}\n", output)
    assert [path.name for path in (results / "review").iterdir()] == ["actions.sqlite"]
