"""Histograms of gradient directions after local contrast normalisation, which makes them robust to lighting."""

import functools
from dataclasses import dataclass

import numpy as np

from distkernels.compiled import compiled
from distkernels.errors import InputError
from distkernels.features.base import Feature, Pictures, View, parse_size
from distkernels.features.cells import cell_histograms
from distkernels.sets import Values
from distkernels.settings import parameter

_LEAST_CONTRAST = np.float32(1 / 255)
"""Added to the local contrast, so that a flat region's rounding is not taken for edges."""


@dataclass(frozen=True)
class Edges(Feature):
    """One value for each cell and signed direction.

    With G_s a Gaussian blur of s pixels, x = G_smooth(√picture) and y = x − G_surround(x), the picture becomes
    y/(√G_surround(y²) + 1/255). Each pixel's gradient length is shared between its two nearest directions and its
    four nearest cells. The feature is the square root of those sums.
    """

    name = "edges"
    size: str = parameter("64", "Side of the resized picture, or HEIGHTxWIDTH")
    cell: int = parameter(8, "Side of a cell, in pixels", low=2)
    directions: int = parameter(12, "Signed directions in a cell's histogram", low=2, high=64)
    smooth: float = parameter(1.0, "Blur against noise, in pixels", low=0.1)
    surround: float = parameter(1.5, "Blur that gives local brightness and contrast, in pixels", low=0.5)

    def __post_init__(self) -> None:
        if min(parse_size(self.size)) < max(3, self.cell):
            raise InputError(
                f"edges.size={self.size} holds no cell of edges.cell={self.cell}; "
                "give at least 3 pixels, and a whole cell, each way."
            )

    @property
    def view(self) -> View:
        return View(*parse_size(self.size))

    def compute(self, pictures: Pictures, device: str) -> Values:
        parts = np.array_split(pictures, 1 + pictures.size // 2**16)  # few enough to stay in cache
        return np.concatenate([self._histograms(part) for part in parts if len(part)])

    def _histograms(self, pictures: Pictures) -> Values:
        n, height, width = pictures.shape
        x = _blurred(np.sqrt(pictures), self.smooth)
        x -= _blurred(x, self.surround)
        x /= np.sqrt(_blurred(x * x, self.surround)) + _LEAST_CONTRAST
        across, down = x[:, 1:-1, 2:] - x[:, 1:-1, :-2], x[:, 2:, 1:-1] - x[:, :-2, 1:-1]
        bins, votes = np.empty((2, *across.shape), np.uint8), np.empty((2, *across.shape), np.float32)
        _share(across.ravel(), down.ravel(), self.directions, bins.reshape(2, -1), votes.reshape(2, -1))
        grid = self.directions, self.cell, height // self.cell, width // self.cell
        sums = cell_histograms(bins[0], votes[0], *grid) + cell_histograms(bins[1], votes[1], *grid)
        return np.sqrt(sums.clip(min=0)).reshape(n, -1)


def _blurred(pictures: Pictures, sigma: float) -> Pictures:
    _, height, width = pictures.shape
    return _blur_matrix(height, sigma) @ pictures @ _blur_matrix(width, sigma).T


@functools.cache
def _blur_matrix(length: int, sigma: float) -> Values:
    """A Gaussian filter, cut off at 4σ. Beyond the border it repeats the nearest pixel."""
    offsets = np.arange(-int(4 * sigma + 0.5), int(4 * sigma + 0.5) + 1)
    weights, rows = np.exp(-0.5 * (offsets / sigma) ** 2), np.arange(length)[:, None]
    matrix = np.zeros((length, length))
    np.add.at(matrix, (rows, (rows + offsets).clip(0, length - 1)), weights / weights.sum())
    return matrix.astype(np.float32)


@compiled(fastmath={"nnan", "nsz"})
def _share(across: Values, down: Values, n_directions: int, bins: np.ndarray, votes: Values) -> None:
    """Each gradient's two nearest directions, and the share of its length that each gets.

    The library's arctangent is not vectorised, so this uses a polynomial that is good to 2·10⁻⁶.
    """
    f4 = np.float32
    n, per_radian = f4(n_directions), f4(n_directions / (2 * np.pi))
    for i in range(len(across)):
        x, y = across[i], down[i]
        t = min(abs(x), abs(y)) / max(abs(x), abs(y), f4(1e-30))
        s = t * t
        high = f4(-0.11643287) + s * (f4(0.05265332) + s * f4(-0.01172120))
        angle = t * (f4(0.99997726) + s * (f4(-0.33262347) + s * (f4(0.19354346) + s * high)))
        angle = f4(np.pi / 2) - angle if abs(y) > abs(x) else angle
        angle = f4(np.pi) - angle if x < 0 else angle
        turn = n - angle * per_radian if y < 0 else angle * per_radian
        lower, length = min(np.floor(turn), n - f4(1)), np.sqrt(x * x + y * y)
        bins[0, i], bins[1, i] = np.int32(lower), np.int32(lower + f4(1) if lower + f4(1) < n else f4(0))
        votes[1, i] = length * (turn - lower)
        votes[0, i] = length - votes[1, i]
