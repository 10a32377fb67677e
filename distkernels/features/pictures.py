"""From arrays to 8-bit pictures, and from those to the views that features ask for."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from distkernels.errors import InputError
from distkernels.features.base import Pictures, View
from distkernels.sets import check_shape

MAX_PIXELS = 2**27
"""Pixels in one picture: 134 million."""

_PIXELS_AT_ONCE = 2**19


def check_pixels(what: str, height: int, width: int) -> None:
    """Refuse a picture that is empty or past the limit."""
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(
            f"{what} has {width:,}×{height:,} pixels, outside the limit of 1 to {MAX_PIXELS:,}; resize it."
        )


def white_level(values: NDArray[Any], what: str) -> int:
    """The top of an unsigned 8 or 16-bit type, or else the first of 1, 255 and 65,535 that fits."""
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return int(np.iinfo(values.dtype).max)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{what} holds {values.dtype} values; give real numbers.")
    low, high = float(values.min()), float(values.max())
    white = next((white for white in (1, 255, 65535) if high <= 1.25 * white), None)
    if white and low >= -0.25 * high:  # resampling overshoots a little at both ends
        return white
    raise InputError(f"{what} has pixel values from {low:g} to {high:g}; scale them to 0…1 or 0…255.")


def eight_bit(values: NDArray[Any], white: int) -> NDArray[np.uint8]:
    """Pixel values with white at 255."""
    if values.dtype == np.uint8:
        return values
    return np.rint(values.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)


def plain(image: Image.Image) -> Image.Image:
    """A picture of up to 8 bits a channel in mode L or RGB. Transparent parts are white."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def pictures_in(given: Any, name: str) -> Iterator[Image.Image]:
    """The frames of an (n, h, w[, channels]) array, or of a list of pictures of any sizes."""
    if isinstance(given, list | tuple) and len({np.shape(frame) for frame in given}) > 1:
        return (image for frame in given for image in pictures_in(np.asarray(frame)[None], name))
    frames = np.asarray(given)
    if frames.ndim == 4 and frames.shape[3] == 1:
        frames = frames[..., 0]
    if frames.ndim < 3 or frames.shape[3:] not in ((), (3,), (4,)):
        raise InputError(
            f"Set '{name}' has shape {frames.shape}; a set of pictures is (frames, height, width) "
            "or (frames, height, width, 3)."
        )
    check_shape(name, len(frames), 1)
    check_pixels(f"Set '{name}'", *frames.shape[1:3])
    white = white_level(frames, f"Set '{name}'")
    return (plain(Image.fromarray(eight_bit(frame, white))) for frame in frames)


def render(images: Iterable[Image.Image], views: Sequence[View]) -> Iterator[list[Pictures]]:
    """Each view of L or RGB pictures, a few pictures at a time. Only one is held at its full size."""
    at_once = max(8, _PIXELS_AT_ONCE // max(view.height * view.width for view in views))
    modes = ["RGB" if view.colour else "L" for view in views]
    held: list[list[bytes]] = []
    for image in images:
        forms = {mode: image if image.mode == mode else image.convert(mode) for mode in set(modes)}
        pairs = zip(modes, views, strict=True)
        resized = (forms[mode].resize((v.width, v.height), Image.Resampling.BICUBIC) for mode, v in pairs)
        held.append([each.tobytes() for each in resized])
        if len(held) == at_once:
            yield list(map(_stack, views, zip(*held, strict=True)))
            held = []
    if held:
        yield list(map(_stack, views, zip(*held, strict=True)))


def _stack(view: View, resized: Sequence[bytes]) -> Pictures:
    levels = np.frombuffer(b"".join(resized), np.uint8).reshape(len(resized), -1)
    values: NDArray[Any] = (
        levels / np.float32(255) if view.equalise == "none" else equalise(levels, view.equalise)
    )
    return values.reshape((len(levels), view.height, view.width, 3)[: 3 + view.colour])


def equalise(levels: NDArray[np.uint8], variant: str) -> NDArray[np.float32]:
    """Histogram equalisation of each row of (n, M) 8-bit values. With n_v values at level v and c_v up to it:

    ``plain`` is v ↦ c_v/M, and ``matlab`` is the 64 levels of `histeq`, v ↦ (⌈64·(c_v − n_v/2)/M⌉ − 1)/63,
    where levels 0 and 255 leave out the n_v/2.
    """
    n, size = levels.shape
    slots = levels + 256 * np.arange(n)[:, None]
    counts = np.bincount(slots.ravel(), minlength=256 * n).reshape(n, 256)
    below = counts.cumsum(axis=1, dtype=np.float64)
    if variant == "plain":
        table = below / size
    else:
        below[:, 1:-1] -= counts[:, 1:-1] / 2
        table = (np.ceil(64 * below / size) - 1).clip(0, 63) / 63
    return table.astype(np.float32).take(slots)
