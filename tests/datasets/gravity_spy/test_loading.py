import shutil
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from PIL import Image

from skdimred.datasets import GlitchDataWarning, load_gravity_spy

pytestmark = pytest.mark.filterwarnings("error::skdimred.datasets.GlitchDataWarning")

DURATIONS = (0.5, 1.0, 2.0, 4.0)


def make_plot(glitch, duration):
    """Return a cropped plot with a patch whose row encodes the glitch, and column the view."""
    energy = np.zeros((140, 170), np.uint8)
    energy[10 * glitch :][:10, 10 * DURATIONS.index(duration) :][:, :10] = 255
    return Image.fromarray(colormaps["viridis"](energy, bytes=True))


def decode_views(data):
    """Return the glitch index and duration that `make_plot` encoded in each view."""
    positions = [[np.argwhere(view > 128).mean(axis=0) // 10 for view in row] for row in data]
    return [[(int(glitch), DURATIONS[int(view)]) for glitch, view in row] for row in positions]


def list_views(*glitches, durations=DURATIONS):
    return [[(glitch, duration) for duration in durations] for glitch in glitches]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "plots").mkdir()
    return tmp_path / "plots"


@pytest.fixture
def save(root):
    def save(name, glitch, durations=DURATIONS, suffix="_spectrogram_{}.png"):
        paths = [root / (name + suffix.format(duration)) for duration in durations]
        for path, duration in zip(paths, durations, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            make_plot(glitch, duration).save(path)
        return paths

    return save


def load_with_one_warning(*args, match=None, **options):
    with pytest.warns(GlitchDataWarning, match=match) as caught:
        glitches = load_gravity_spy(*args, **options)
    assert len(caught) == 1
    return glitches


class TestDirectories:
    def test_parses_classes_and_splits_and_ignores_other_files(self, root, save):
        paths = save("train/Blip/H1_0012345678", 0)
        save("TEST/blip/l1_12e4567890", 2, suffix="_SPECTROGRAM_{}.PNG")
        save("L1_1243436731.921880007", 1)
        save("train/Blip/H1_z", 3)
        for unrelated_file in [".DS_Store", "Thumbs.db", "notes.txt", f"._{paths[0].name}"]:
            (root / "train/Blip" / unrelated_file).write_text("stray")
        (root / "train/loop").symlink_to(root)

        glitches = load_with_one_warning(root, match="Blip: this class includes 'blip'")
        assert (glitches.data.shape, glitches.data.dtype) == ((4, 4, 140, 170), np.uint8)
        assert decode_views(glitches.data) == list_views(0, 1, 2, 3)
        assert list(glitches.ids) == ["0012345678", "1243436731.921880007", "12e4567890", "z"]
        assert list(glitches.target) == ["Blip", None, "Blip", "Blip"]
        assert glitches.durations == DURATIONS
        metadata = glitches.metadata
        assert list(metadata.detector) == ["H1", "L1", "L1", "H1"]
        assert list(metadata.split) == ["train", None, "test", "train"]
        assert metadata.gps_time.dropna().to_dict() == {1: 1243436731.92188}
        assert metadata.files[0] == tuple(map(str, paths))

    def test_views_follow_order_of_durations(self, root, save):
        save("H1_a", 0)
        save("H1_b", 1, [0.5, 4.0])
        data = load_gravity_spy(root, durations=[4, 0.5], n_jobs=1).data
        assert decode_views(data) == list_views(0, 1, durations=[4, 0.5])

    def test_invalid_glitches_are_reported_and_rows_stay_aligned(self, root, save):
        save("A/H1_a", 0, DURATIONS[1:])
        save("B/H1_b", 1)
        Image.new("RGB", (170, 140), (68, 1, 84)).save(save("C/H1_c", 2)[1])
        truncated = save("D/H1_d", 3)[2]
        truncated.write_bytes(truncated.read_bytes()[:200])
        Image.new("RGB", (170, 140), "red").save(save("E/H1_e", 4)[3])
        save("F/H1_f", 5)

        glitches = load_with_one_warning(root, match="a: no view of 0.5 s")
        assert decode_views(glitches.data) == list_views(1, 5)
        assert list(glitches.target) == ["B", "F"]
        assert list(glitches.left_out.id) == ["a", "c", "d", "e"]
        causes = ["no view", "1.0.png: blank", "2.0.png: truncated", "4.0.png: not a Gravity Spy"]
        assert all(map(str.__contains__, glitches.left_out.reason, causes, strict=False))
        with pytest.raises(ValueError, match="Cannot load a: no view"):
            load_gravity_spy(root, errors="raise")

    def test_duplicate_ids_get_a_prefix(self, root, save):
        for glitch, name in enumerate(["A/1", "B/1", "H1_x", "L1_x", "H1_yy", "H1_yY"]):
            save(name, glitch, [4.0])
        glitches = load_gravity_spy(root)
        assert list(glitches.ids) == ["A/1", "B/1", "H1_x", "L1_x", "yY", "yy"]
        assert decode_views(glitches.data) == list_views(0, 1, 2, 3, 5, 4, durations=[4])

    def test_views_are_grouped_case_insensitively(self, root, save):
        path = save("H1_abc", 0)[2]
        path.rename(path.with_name(path.name.upper()))
        assert decode_views(load_gravity_spy(root).data) == list_views(0)

    def test_duplicate_views_are_merged_or_reported(self, root, save):
        for directory, other in [("train", 2), ("test", 3)]:
            save(f"{directory}/Blip/H1_same", 0, [1.0])
            save(f"{directory}/Class{other}/H1_conflict", 1, [1.0])
            save(f"{directory}/Blip/H1_two", other, [1.0])
        glitches = load_with_one_warning(root, match="conflict: filed under Class2 and Class3")
        assert list(glitches.ids) == ["conflict", "same"]
        assert list(glitches.target) == [None, "Blip"]
        assert "differ" in glitches.left_out.reason.item()

    def test_batch_directories_are_not_classes(self, root, save):
        for glitch, name in enumerate(["Blip/batch1/a", "Blip/batch2/a", "Whistle/batch1/b"]):
            save(name, glitch, [4.0])
        glitches = load_gravity_spy(root)
        assert list(glitches.ids) == ["Blip/batch1/a", "Blip/batch2/a", "b"]
        assert list(glitches.target) == ["Blip", "Blip", "Whistle"]

    def test_class_below_several_directories_is_reported(self, root, save):
        save("Blip/night/H1_a", 0, [4.0])
        save("Whistle/night/H1_b", 1, [4.0])
        load_with_one_warning(root, match="night: is one class, .* inside Blip and Whistle")

    def test_one_directory_per_glitch(self, root, save):
        for glitch, name in enumerate(["Blip/g1/H1_a", "Blip/g2/H1_b", "pool/g3/H1_c"]):
            save(name, glitch)
        glitches = load_with_one_warning(root, match="one sample each, so they are not classes")
        assert list(glitches.target) == ["Blip", "Blip", None]

    def test_files_named_by_duration_take_id_from_directory(self, root, save):
        save("Blip/abc/", 0, suffix="{}.png")
        glitches = load_gravity_spy(root)
        assert (list(glitches.ids), list(glitches.target)) == (["abc"], ["Blip"])
        assert decode_views(glitches.data) == list_views(0)

    def test_arbitrary_file_names(self, root):
        first, *rest = (make_plot(0, duration).convert("RGB") for duration in DURATIONS)
        first.save(root / "moving.gif", save_all=True, append_images=rest)
        first.save(root / "short.gif", save_all=True, append_images=rest[:2])
        make_plot(1, 0.5).convert("RGB").save(root / "still.JPG")

        glitches = load_with_one_warning(root, match="3 frames")
        assert decode_views(glitches.data) == list_views(0)
        assert list(glitches.left_out.id) == ["short", "still"]
        glitches = load_with_one_warning(root, durations=0.5, match="still: .* assumed to be 0.5 s")
        assert decode_views(glitches.data) == list_views(0, 1, durations=[0.5])
        assert np.isnan(load_gravity_spy(root / "still.JPG").durations).tolist() == [True]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"durations": 8}, "No sample could be loaded"),
            ({"durations": [1, 4]}, "needs its views of 1 s, 4 s in one directory or GIF"),
            *(
                ({"durations": invalid}, "distinct seconds")
                for invalid in ([], [1, 1], "4", -1, np.nan)
            ),
            ({"errors": "ignore"}, "'warn' or 'raise'"),
        ],
    )
    def test_invalid_options_raise(self, root, save, options, message):
        save("H1_a", 0, [1.0])
        with pytest.raises(ValueError, match=message):
            load_gravity_spy(root, **options)

    def test_empty_or_missing_directory_raises(self, root):
        with pytest.raises(ValueError, match="no plots in"):
            load_gravity_spy(root)
        with pytest.raises(FileNotFoundError, match="does not exist"):
            load_gravity_spy(root / "typo")

    def test_out_writes_a_memory_map(self, root, save, tmp_path):
        save("H1_a", 0, [1.0])
        save("H1_b", 1)
        out = tmp_path / "glitches.npy"
        with pytest.raises(ValueError, match="No sample"):
            load_gravity_spy(root, out=out, durations=8)
        assert list(tmp_path.iterdir()) == [root]

        assert isinstance(load_with_one_warning(root, out=out).data, np.memmap)
        with pytest.raises(FileExistsError, match="overwrite=True"):
            load_gravity_spy(root, out=out, durations=1)
        assert decode_views(np.load(out)) == list_views(1)
        load_gravity_spy(root, out=out, durations=1, overwrite=True)
        assert decode_views(np.load(out)) == list_views(0, 1, durations=[1])


class TestLabels:
    @pytest.fixture
    def table(self, tmp_path, save):
        for glitch, name in enumerate(["0012345678", "1243436731.921880007", "12e4567890"]):
            save(f"H1_{name}", glitch, [4.0])

        def table(text):
            (tmp_path / "labels.csv").write_text(text)
            return tmp_path / "labels.csv"

        return table

    def test_gravity_spy_column_names(self, root, table):
        labels = table(
            "event_time,ifo,snr,event_id,gravityspy_id,ml_label,url1\n"
            "1134827651.875,H1,7.5,007,12e4567890,Tomte,a.png\n"
            "1134163932.125,H1,,008,0012345678,-1,b.png\n"
        )
        glitches = load_gravity_spy(root, labels=labels)
        assert list(glitches.target) == [None, None, "Tomte"]
        metadata = glitches.metadata
        assert list(metadata.gps_time) == [1134163932.125, 1243436731.92188, 1134827651.875]
        assert metadata.loc[2, ["snr", "event_id", "url1"]].tolist() == [7.5, "007", "a.png"]

    def test_export_with_a_title_and_decimal_commas(self, root, table):
        labels = table("My labels\n\nID ;Class;GPS time\n 12E4567890 ;Blip ;1134827651,875\n;;\n")
        glitches = load_gravity_spy(root, labels=labels)
        assert list(glitches.target) == [None, None, "Blip"]
        assert glitches.metadata.gps_time[2] == 1134827651.875

    def test_conflicting_and_unmatched_rows_are_reported(self, root, table):
        labels = table(
            "id,label\n0012345678,Blip\n0012345678,Tomte\n12345678,Blip\n"
            "1243436731.921880007,Blip\n1243436731.921880007,blip\n1243436731.921880007,\n"
        )
        glitches = load_with_one_warning(root, labels=labels, match="rows disagree on label")
        assert list(glitches.target) == [None, "Blip", None]
        assert sorted(glitches.problems.id) == ["0012345678", "12345678", "Blip"]
        with pytest.raises(ValueError, match="line 4 of the table matches no sample"):
            load_gravity_spy(root, labels=labels, errors="raise")

    @pytest.mark.parametrize(
        ("text", "message"),
        [("id,label\nx,Blip\n", "matches no sample"), ("id\n12e4567890\n", "no column named")],
    )
    def test_table_without_usable_labels_warns(self, root, table, text, message):
        glitches = load_with_one_warning(root, labels=table(text), match=message)
        assert list(glitches.target) == [None] * 3

    def test_gps_time_in_milliseconds_raises(self, root, table):
        with pytest.raises(ValueError, match="not a GPS time in seconds"):
            load_gravity_spy(root, labels=table("id,gps\n12e4567890,1134827651875\n"))

    def test_table_labels_override_directory_labels(self, root, save):
        save("Blip/H1_a", 0, [4.0])
        save("Blip/H1_b", 1, [4.0])
        labels = pd.DataFrame({"id": ["a", "b"], "label": ["Tomte", None]})
        glitches = load_with_one_warning(root, labels=labels, match="the table's Tomte overrides")
        assert list(glitches.target) == ["Tomte", "Blip"]

    def test_detector_disambiguates_duplicate_ids(self, root, save):
        save("H1_x", 0, [4.0])
        save("L1_x", 1, [4.0])
        rows = [("x", "l1", "Blip"), ("H1_x", None, "Tomte"), ("x", None, "Chirp")]
        labels = pd.DataFrame(rows, columns=["id", "ifo", "label"])
        glitches = load_with_one_warning(root, labels=labels, match="could mean H1_x or L1_x")
        assert list(glitches.target) == ["Tomte", "Blip"]


class TestTrainingSetFile:
    def test_same_arrays_as_from_plots(self, root, save, tmp_path):
        save("H1_0012345678", 0)
        expected = load_gravity_spy(root).data
        valid = expected[0, :, None].astype(np.float32) / 255
        invalid = {
            "blank": valid * 0,
            "nan": valid * np.nan,
            "shape": valid[..., 1:],
            "x255": valid * 255,
        }
        with h5py.File(tmp_path / "set.H5", "w") as file:
            for name, views in {"0012345678": valid, "few": valid[:3], **invalid}.items():
                for duration, view in zip(DURATIONS, views, strict=False):
                    file[f"Blip/test/{name}/{duration}.png"] = view
            file.create_group("Blip/train/empty")

        glitches = load_with_one_warning(tmp_path / "set.H5", match="and 1 more")
        np.testing.assert_array_equal(glitches.data, expected)
        assert (glitches.ids[0], glitches.target[0]) == ("0012345678", "Blip")
        assert glitches.metadata.split[0] == "test"
        assert set(glitches.left_out.id) == {"few", "empty", *invalid}

    def test_other_layout_or_truncated_file_raises(self, tmp_path):
        with h5py.File(path := tmp_path / "strain.hdf5", "w") as file:
            file["strain/Strain"] = np.zeros(1000)
        with pytest.raises(ValueError, match="does not have the layout"):
            load_gravity_spy(path)
        path.write_bytes(path.read_bytes()[:3000])
        with pytest.raises(ValueError, match="truncated"):
            load_gravity_spy(path)


class TestRealPlots:
    @pytest.mark.parametrize(
        ("kind", "durations", "shape", "left_out"),
        [
            ("zenodo", None, (4, 4), []),
            ("kaggle", None, (3, 4), ["0ZGcigamqD"]),
            ("kaggle", 4, (3, 1), ["0ZGcigamqD"]),
            ("o3", None, (3, 1), []),
            ("zooniverse", None, (2, 4), ["tomte-1"]),
            ("zooniverse", 0.5, (3, 1), []),
        ],
    )
    def test_every_kind_loads(self, real_data, kind, durations, shape, left_out):
        with warnings.catch_warnings(action="ignore", category=GlitchDataWarning):
            glitches = load_gravity_spy(real_data / "plots" / kind, durations=durations)
        assert glitches.data.shape[:2] == shape
        assert list(glitches.left_out.id) == left_out
        assert None not in glitches.target

    def test_omicron_table(self, real_data, root):
        source = real_data / "plots/zenodo/Blip/H1_uQOcvAIECv_spectrogram_1.0.png"
        shutil.copy(source, root / "H1_LYD73IJEbP_spectrogram_1.0.png")
        glitches = load_with_one_warning(root, labels=real_data / "glitches/o1_omicron.csv")
        assert list(glitches.target) == ["Scattered_Light"]
        assert glitches.metadata.loc[0, ["gps_time", "snr"]].tolist() == [1134827651.875, 40.137]


def test_loading_does_not_import_torch():
    code = "import sys, skdimred.datasets._gravity_spy.fetch; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
