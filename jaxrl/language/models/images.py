"""Images as data URLs or paths, and cut into the tiles that a vision tower reads."""

import base64
import binascii
import contextlib
import io
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from jaxrl.errors import TooLargeError, UsageError
from jaxrl.tables.text import quoted

MOST_BYTES, MOST_PIXELS = 2**24, 2**25
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")


def reference(image: Any) -> str:
    """A data URL or a path, from either, from bytes, a PIL image, or a `datasets` cell."""
    if isinstance(image, Mapping):
        image = image.get("bytes") or image.get("path")
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        image = Image.fromarray(image)
    if isinstance(image, Image.Image):
        image.save(file := io.BytesIO(), "PNG")
        image = file.getvalue()
    if isinstance(image, bytes):
        return f"data:image/*;base64,{base64.b64encode(image).decode()}"
    if not isinstance(image, str | os.PathLike):
        raise UsageError(f"An image must be a path, a data URL or bytes, not {quoted(str(image))}.")
    if not is_inline(image := os.fspath(image)) and "://" in image:
        raise UsageError(f"Images are never fetched. Download {quoted(image)}, and give its path.")
    return image


def is_inline(image: Any) -> bool:
    return isinstance(image, str) and image.startswith("data:")


def inline(image: str) -> str:
    """As a data URL, which opens on any machine."""
    return image if is_inline(image) else reference(_bytes(image))


def _bytes(image: str) -> bytes:
    try:
        size = len(image) * 3 // 4 if is_inline(image) else Path(image).stat().st_size
        if size > MOST_BYTES:
            raise TooLargeError(f"An image is over the limit of {MOST_BYTES // 2**20} MiB.")
        if not is_inline(image):
            return Path(image).read_bytes()
        return base64.b64decode(image.partition(",")[2].encode())
    except binascii.Error:
        raise UsageError("An image's data URL is not valid base64.") from None
    except OSError as error:
        raise UsageError(f"Cannot read the image {quoted(image)}: {error.strerror}.") from None


@contextlib.contextmanager
def _opened(image: str) -> Iterator[Image.Image]:
    """Only the header has been read."""
    too_large = TooLargeError(f"An image is over the limit of {MOST_PIXELS:,} pixels.")
    try:
        with Image.open(io.BytesIO(_bytes(image)), formats=_FORMATS) as opened:
            if math.prod(opened.size) > MOST_PIXELS:
                raise too_large
            yield opened
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError):
        name = "An image" if is_inline(image) else f"The image {quoted(image)}"
        raise UsageError(f"{name} is damaged, or none of {', '.join(_FORMATS)}.") from None


def _scaled(size: tuple[int, int], edge: int) -> tuple[int, int]:
    """With a longer edge of `edge`, and an even shorter one."""
    width, height = size
    shorter = int(edge / (width / height) if width >= height else edge * (width / height))
    shorter = max(shorter + shorter % 2, 1)
    return (edge, shorter) if width >= height else (shorter, edge)


def _grid(size: tuple[int, int], tile: int) -> tuple[int, int]:
    longer = math.ceil(max(size) / tile)
    shorter = max(math.ceil(int(longer * tile / (max(size) / min(size))) / tile), 1)
    return (longer, shorter) if size[0] >= size[1] else (shorter, longer)


def grid(image: str, edge: int, tile: int) -> tuple[int, int]:
    """The columns and rows of its tiles."""
    with _opened(image) as opened:
        is_turned = opened.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return _grid(_scaled(opened.size[::-1] if is_turned else opened.size, edge), tile)


def tiles(image: str, edge: int, tile: int) -> list[np.ndarray]:
    """`[tile, tile, 3]` bytes: the tiles row by row if there are several, then the whole image."""
    with _opened(image) as opened:
        upright = ImageOps.exif_transpose(opened).convert("RGBA")
    whole = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    # The model was trained on images that were resampled in these steps.
    whole = whole.resize(_scaled(whole.size, edge), Image.Resampling.LANCZOS)
    columns, rows = _grid(whole.size, tile)
    whole = whole.resize((columns * tile, rows * tile), Image.Resampling.LANCZOS)
    parts = np.asarray(whole).reshape(rows, tile, columns, tile, 3).swapaxes(1, 2)
    overview = np.asarray(whole.resize((tile, tile), Image.Resampling.LANCZOS))
    return [*parts.reshape(-1, tile, tile, 3), overview] if rows * columns > 1 else [overview]
