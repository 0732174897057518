"""Images as data URLs: the user's files, and synthetic ones that no cache has seen."""

import base64
import io
import random
from pathlib import Path

from PIL import Image

from enginelab.common import files
from enginelab.common.errors import InputError
from enginelab.study.keys import MAX_IMAGE_SIDE, Images
from enginelab.workloads.prompts import draw_length

MAX_IMAGE_BYTES = 32 << 20
MAX_IMAGE_PIXELS = MAX_IMAGE_SIDE**2
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")


def _data_url(data: bytes, kind: str) -> str:
    return f"data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}"


def from_file(path: Path) -> str:
    """An image file as a data URL. Its bytes are not changed, and its content decides its type."""
    data = files.read_bytes(path, MAX_IMAGE_BYTES)
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            kind = "JPEG" if image.format == "MPO" else image.format or ""  # phones save JPEGs as MPO
            image.draft("L", (64, 64))
            image.load()  # a file that was cut short still opens
    except Image.DecompressionBombError:
        raise InputError(f"{path} is over the limit of {MAX_IMAGE_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError):
        raise InputError(f"{path} is not a whole image in one of {', '.join(_FORMATS)}") from None
    return _data_url(data, kind)


def synthetic(spec: Images, rng: random.Random) -> tuple[str, ...]:
    return tuple(_painted(spec, rng) for _ in range(spec.count))


def _painted(spec: Images, rng: random.Random) -> str:
    """Smooth patches of colour, which compress about as a photograph does; noise would not."""
    sides = ((spec.width, spec.width_stddev), (spec.height, spec.height_stddev))
    width, height = (min(MAX_IMAGE_SIDE, draw_length(mean, stddev, rng)) for mean, stddev in sides)
    patches = Image.frombytes("RGB", (12, 12), rng.randbytes(12 * 12 * 3))
    encoded = io.BytesIO()
    patches.resize((width, height), Image.Resampling.BICUBIC).save(encoded, spec.format, compress_level=1)
    return _data_url(encoded.getvalue(), spec.format)
