import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from skdimred.datasets import GlitchDataWarning, load_samples

pytestmark = pytest.mark.filterwarnings("error::skdimred.datasets.GlitchDataWarning")


@pytest.fixture
def save_image(tmp_path):
    def save_image(name, color=(200, 10, 30), size=(12, 8), mode="RGB", **options):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new(mode, size, color).save(path, **options)

    return save_image


def test_classes_splits_ids_and_shape(tmp_path, save_image):
    save_image("train/cat/1.png")
    save_image("train/dog/1.bmp", (0, 0, 9))
    save_image("unlabelled/x.png", 77, size=(300, 40), mode="L")
    save_image("unlabelled/y.png", (0, 0, 0, 0), mode="RGBA")
    samples = load_samples(tmp_path, labels={"y.png": "cat"})
    assert (samples.data.shape, samples.data.dtype, samples.durations) == ((4, 3, 8, 12), "u1", ())
    assert samples.data[..., 0, 0].tolist() == [[200, 10, 30], [0, 0, 9], [77] * 3, [255] * 3]
    assert list(samples.ids) == ["train/cat/1", "train/dog/1", "x", "y"]
    assert list(samples.target) == ["cat", "dog", None, "cat"]
    assert list(samples.metadata["split"]) == ["train", "train", None, None]


def test_16_bit_grey_is_scaled_and_large_images_are_reduced(tmp_path, save_image):
    save_image("a.png", 100 * 257, size=(448, 20), mode="I;16")
    data = load_samples(tmp_path).data
    assert (data.shape, np.unique(data).tolist()) == ((1, 1, 10, 224), [100])


def test_16_bit_image_of_low_counts_is_left_out(tmp_path, save_image):
    save_image("a.png", 250, mode="I;16")
    save_image("b.png", 25_000, mode="I;16")
    with pytest.warns(GlitchDataWarning, match="all below 256"):
        assert list(load_samples(tmp_path).ids) == ["b"]


def test_exif_orientation_is_applied(tmp_path, save_image):
    (exif := Image.Exif())[0x0112] = 6
    save_image("a.jpg", exif=exif)
    assert load_samples(tmp_path).image_shape == (3, 12, 8)


def test_invalid_images_are_left_out(tmp_path, save_image):
    save_image("images/b.png")
    save_image("images/c.tif", 0.5, mode="F")
    (tmp_path / "images/a.jpg").write_text("not an image")
    with pytest.warns(GlitchDataWarning, match="a: empty, corrupt"):
        samples = load_samples(tmp_path, image_shape=(1, 4, 4), out=tmp_path / "out.npy")
    assert (list(samples.ids), list(samples.left_out.id)) == (["b"], ["a", "c"])
    assert np.load(tmp_path / "out.npy").shape == (1, 1, 4, 4)


def test_plots_with_arbitrary_names_are_still_plots(tmp_path):
    energy = np.random.default_rng(0).random((140, 170))
    Image.fromarray(colormaps["viridis"](energy, bytes=True)).save(tmp_path / "any name.png")
    assert load_samples(tmp_path).data.shape == (1, 1, 140, 170)


@pytest.mark.parametrize("shape", [(8, 8), (2, 8, 8), (1, 0, 8), (1, 8.5, 8)])
def test_invalid_image_shape_raises(tmp_path, save_image, shape):
    save_image("a.png")
    with pytest.raises(ValueError, match="image_shape must be"):
        load_samples(tmp_path, image_shape=shape)
