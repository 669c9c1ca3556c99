import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from skdimred.review._images import SampleImages, _label_glitch_axes
from skdimred.signal._render import get_view_frequencies, get_view_times


def test_glitch_ticks_are_at_their_frequencies_and_times():
    _label_glitch_axes(ax := Figure().subplots(), 2.0)
    rows, columns = ax.get_yticks().round().astype(int), ax.get_xticks().round().astype(int)
    hertz = [float(label.get_text()) for label in ax.get_yticklabels()]
    seconds = [float(label.get_text()) for label in ax.get_xticklabels()]
    np.testing.assert_allclose(get_view_frequencies()[rows], hertz, rtol=0.02)
    np.testing.assert_allclose(get_view_times(2.0)[columns], seconds, atol=0.007)


@pytest.mark.parametrize(
    ("shape", "durations"), [((1, 140, 170), (np.nan,)), ((3, 8, 8), ()), ((2, 50), ())]
)
def test_figure_depends_on_the_row(shape, durations):
    samples = np.random.default_rng(0).integers(0, 255, (2, *shape), dtype=np.uint8)
    images = SampleImages(samples, durations, ())
    first, second = (
        np.asarray(Image.open(io.BytesIO(images.encode_figure(row)))) for row in (0, 1)
    )
    assert np.mean(first != second) > 0.005
