import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import style
from matplotlib.figure import Figure
from PIL import Image, ImageOps, ImageSequence
from skimage.color import rgb2gray
from skimage.transform import rescale

from skdimred.datasets import _image_files
from skdimred.datasets._gravity_spy.plots import read_plot
from skdimred.datasets._storage import InvalidSampleError

KAGGLE_CROP = (100, 60, 669, 539)
CONVERSIONS = {
    "original.png": lambda plot: plot,
    "rgb.png": lambda plot: plot.convert("RGB"),
    "palette.png": lambda plot: plot.convert("RGB").quantize(),
    "kaggle.bmp": lambda plot: plot.crop(KAGGLE_CROP),
    "training crop.bmp": lambda plot: plot.crop((105, 66, 671, 532)),
    "framed.bmp": lambda plot: plot.crop((100, 60, 675, 541)),
    "squashed.bmp": lambda plot: plot.resize((640, 360)),
    "screenshot.tif": lambda plot: ImageOps.expand(plot, (200, 30, 90, 77), "white"),
    "small.jpg": lambda plot: plot.convert("RGB").resize((600, 450)),
    "small.gif": lambda plot: plot.convert("RGB").resize((600, 450)),
}


def compute_reference_view(plot):
    """Convert a plot to an array with Gravity Spy's own preprocessing."""
    return 255 * rescale(rgb2gray(np.asarray(plot)[66:532, 105:671, :3]), 0.3, mode="constant")


def assert_views_match(view, expected):
    assert (view.shape, view.dtype) == ((140, 170), np.uint8)
    assert np.corrcoef(view.ravel(), expected.ravel())[0, 1] > 0.98
    assert view.mean() == pytest.approx(expected.mean(), abs=2)


@pytest.fixture(scope="module")
def plot():
    energy = np.random.default_rng(0).exponential(2, (40, 90))
    energy[20:35, 44:47] = 30
    with style.context("default"):  # Importing gwpy, as other tests do, changes the settings.
        figure = Figure(figsize=(8, 6), dpi=100)
        axes = figure.add_axes((100 / 800, 60 / 600, 574 / 800, 480 / 600), xlabel="Time (s)")
        image = axes.imshow(energy, vmin=0, vmax=25.5, aspect="auto", interpolation="bicubic")
        figure.colorbar(image, cax=figure.add_axes((0.865, 0.1, 0.035, 0.8)))
        figure.savefig(content := io.BytesIO())
    return Image.open(content).copy()


@pytest.mark.parametrize("file_name", CONVERSIONS)
def test_every_conversion_matches_reference(plot, tmp_path, file_name):
    CONVERSIONS[file_name](plot).save(tmp_path / file_name, compress_level=1)
    assert_views_match(*read_plot(tmp_path / file_name), compute_reference_view(plot))


@pytest.mark.parametrize("file_name", ["original.png", "kaggle.bmp", "small.jpg", "small.gif"])
def test_conversions_of_real_noisy_plot_match_reference(real_data, tmp_path, file_name):
    plot = Image.open(real_data / "plots/zenodo/Whistle/L1_EVwqC7BNFr_spectrogram_4.0.png").copy()
    CONVERSIONS[file_name](plot).save(tmp_path / file_name, compress_level=1)
    assert_views_match(*read_plot(tmp_path / file_name), compute_reference_view(plot))


@settings(max_examples=10)
@given(st.integers(400, 1000), st.integers(300, 750))
def test_resized_plot_matches_reference(plot, tmp_path_factory, width, height):
    path = tmp_path_factory.getbasetemp() / "resized.bmp"
    plot.resize((width, height)).save(path)
    assert_views_match(*read_plot(path), compute_reference_view(plot))


def duplicate_horizontally(plot):
    return Image.fromarray(np.hstack([plot, plot]))


@pytest.mark.parametrize(
    ("modify", "reason"),
    [
        (lambda plot: Image.new("RGB", plot.size, "white"), "blank"),
        (lambda plot: plot.convert("L"), "no colour"),
        (lambda plot: Image.merge("RGB", plot.split()[2::-1]), "not viridis"),
        (lambda plot: plot.crop((0, 0, 600, 600)), "axes are clipped"),
        (lambda plot: plot.crop((101, 61, 674, 200)), "wrong aspect ratio"),
        (lambda plot: plot.resize((80, 60)), "only 5. x 4. pixels"),
        (duplicate_horizontally, "not one coloured panel"),
    ],
)
def test_other_images_are_rejected(plot, tmp_path, modify, reason):
    modify(plot).save(tmp_path / "other.bmp")
    with pytest.raises(InvalidSampleError, match=reason):
        read_plot(tmp_path / "other.bmp")


@pytest.mark.parametrize("image_format", ["png", "jpeg", "gif"])
@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 0.95])
def test_truncated_files_are_rejected(plot, tmp_path, image_format, fraction):
    plot.convert("RGB").reduce(3).save(content := io.BytesIO(), image_format)
    (tmp_path / "truncated").write_bytes(content.getvalue()[: int(fraction * content.tell())])
    with pytest.raises(InvalidSampleError, match=r"truncated|corrupt"):
        read_plot(tmp_path / "truncated")


def test_flipped_bit_is_detected(plot, tmp_path):
    plot.save(content := io.BytesIO(), "png", compress_level=0)
    content.getbuffer()[1_000_000] ^= 1
    (tmp_path / "flipped.png").write_bytes(content.getvalue())
    with pytest.raises(InvalidSampleError, match="checksum"):
        read_plot(tmp_path / "flipped.png")


def test_postscript_is_not_opened(plot, tmp_path):
    plot.convert("RGB").reduce(8).save(tmp_path / "plot.png", "eps")
    with pytest.raises(InvalidSampleError, match="not an image"):
        read_plot(tmp_path / "plot.png")


@pytest.mark.parametrize("limit", ["MAX_PIXELS", "MAX_BYTES"])
def test_size_limits(plot, tmp_path, monkeypatch, limit):
    plot.save(tmp_path / "plot.bmp")
    monkeypatch.setattr(_image_files, limit, 1000)
    with pytest.raises(InvalidSampleError, match="over the limit"):
        read_plot(tmp_path / "plot.bmp")


def test_decompression_bomb_is_reported_as_size_limit(tmp_path, monkeypatch):
    Image.new("RGB", (80, 60)).save(path := tmp_path / "plot.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(InvalidSampleError, match="over the limit of 50 megapixels"):
        read_plot(str(path))


@pytest.mark.parametrize("file_name", ["original.png", "kaggle.bmp"])
@pytest.mark.parametrize(
    "band", [np.s_[300:306, 101:674], np.s_[470:476, 101:674], np.s_[61:540, 600:606]]
)
def test_grey_band_is_not_the_edge_of_the_axes(plot, tmp_path, band, file_name):
    pixels = np.array(plot)
    pixels[*band, :3] = 100, 75, 75  # A blend of the two ends of viridis.
    CONVERSIONS[file_name](Image.fromarray(pixels)).save(tmp_path / file_name, compress_level=1)
    assert_views_match(*read_plot(tmp_path / file_name), compute_reference_view(pixels))


def test_real_plot_with_loud_band_matches_reference(real_data):
    with Image.open(path := real_data / "plots/loud_band/noa-3.gif") as image:
        frames = [
            frame.convert("RGB").resize((800, 600)) for frame in ImageSequence.Iterator(image)
        ]
    for view, frame in zip(read_plot(path), frames, strict=True):
        assert_views_match(view, compute_reference_view(frame))
