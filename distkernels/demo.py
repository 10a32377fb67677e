"""The demo's data: handwritten digits, each filmed as it tumbles."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

N_FRAMES = 24
_SIDE = 32


def tumbling_digits(per_class: int, seed: int) -> tuple[list[NDArray[np.uint8]], list[str]]:
    """Clips of (24, 32, 32) pictures and their labels, with the classes in turn.

    A clip shows one specimen of scikit-learn's handwritten digits (E. Alpaydin and C. Kaynak, 1998), faint
    and flickering, as it rocks in front of a patch of one of scikit-learn's sample photos.
    """
    from sklearn.datasets import load_digits, load_sample_image

    rng, digits = np.random.default_rng(seed), load_digits()
    photo = np.asarray(Image.fromarray(load_sample_image("china.jpg")).convert("L"), float)
    specimens = [rng.permutation(digits.images[digits.target == digit])[:per_class] for digit in range(10)]
    clips = [_film(specimens[digit][i], photo, rng) for i in range(per_class) for digit in range(10)]
    return clips, [str(digit) for digit in range(10)] * per_class


def _film(
    specimen: NDArray[np.float64], photo: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.uint8]:
    ink = Image.fromarray(np.pad(specimen / 16, 1).astype(np.float32))
    ink = ink.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    top, left = (rng.integers(0, extent - _SIDE) for extent in photo.shape)
    background, contrast = 40 + 0.7 * photo[top : top + _SIDE, left : left + _SIDE], rng.uniform(10, 40)
    frames = []
    for _ in range(N_FRAMES):
        angle, shift = rng.uniform(-20, 20), tuple(rng.uniform(-1, 1, 2))
        pose = np.asarray(ink.rotate(angle, Image.Resampling.BILINEAR, translate=shift))
        frames.append(background + contrast * rng.uniform(0.3, 1) * pose + rng.normal(size=pose.shape))
    return np.clip(frames, 0, 255).astype(np.uint8)
