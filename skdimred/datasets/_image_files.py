"""Decoding image files safely."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imagecodecs import spng_decode
from PIL import Image, ImageFile, ImageSequence, UnidentifiedImageError

from ._storage import InvalidSampleError

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"})
MAX_PIXELS = 50_000_000
MAX_BYTES = 200_000_000

# By default Pillow also opens PostScript, which executes it.
_ALLOWED_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_TOO_LARGE_MESSAGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels"


@contextmanager
def open_image(path: str) -> Iterator[ImageFile.ImageFile]:
    """Open an image without decoding it. Any error in the block is an `InvalidSampleError`."""
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InvalidSampleError(f"over the limit of {MAX_BYTES // 10**6} MB")
        with Image.open(path, formats=_ALLOWED_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InvalidSampleError(_TOO_LARGE_MESSAGE)
            yield image
    except InvalidSampleError, MemoryError:
        raise
    except Image.DecompressionBombError as error:  # Pillow checks its own limit first.
        raise InvalidSampleError(_TOO_LARGE_MESSAGE) from error
    except UnidentifiedImageError as error:
        raise InvalidSampleError("empty, corrupt or not an image") from error
    except Exception as error:  # Pillow's decoders raise many exception types on corrupt data.
        raise InvalidSampleError(f"truncated or unreadable ({error})") from error


def decode_frames(path: str, frame_counts: tuple[int, ...] = (1,)) -> list[Image.Image]:
    """Decode an image whose number of frames must be one of ``frame_counts``."""
    with open_image(path) as image:
        # The other frames of a camera's JPEG file (MPO) are previews.
        n_frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        if n_frames not in frame_counts:
            expected = " or ".join(map(str, frame_counts))
            raise InvalidSampleError(f"{n_frames} frames; expected {expected}")
        if image.format == "PNG":
            # Decoding alone skips the checksums, so corruption would give wrong pixels.
            content = Path(path).read_bytes()
            Image.open(io.BytesIO(content), formats=["PNG"]).verify()
            is_8_bit_color = n_frames == 1 and image.tile[0][3] in ("RGB", "RGBA")
            if is_8_bit_color and "transparency" not in image.info:
                # Decoding dominates the run time, and libspng takes two thirds as long as Pillow.
                return [Image.fromarray(spng_decode(content))]
        return [image.copy()] if n_frames == 1 else ImageSequence.all_frames(image)
