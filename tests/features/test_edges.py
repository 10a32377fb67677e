import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from distkernels.features.edges import Edges


def plain_edges(picture, cell, directions):
    def blur(values, sigma):
        return gaussian_filter(values, sigma, mode="nearest")

    x = blur(np.sqrt(picture.astype(float)), 1.0)
    x -= blur(x, 1.5)
    x /= np.sqrt(blur(x**2, 1.5)) + 1 / 255
    down, across = (2 * each[1:-1, 1:-1] for each in np.gradient(x))
    turns = np.arctan2(down, across)[..., None] * directions / (2 * np.pi) - np.arange(directions)
    shares = np.maximum(0, 1 - np.abs((turns + directions / 2) % directions - directions / 2))
    tents = [
        np.maximum(0, 1 - np.abs((np.arange(1, n - 1)[:, None] + 0.5) / cell - 0.5 - np.arange(n // cell)))
        for n in picture.shape
    ]
    return np.sqrt(
        np.einsum("yx,yxb,yi,xj->ijb", np.hypot(down, across), shares, *tents, optimize=True)
    ).ravel()


@pytest.mark.parametrize(("size", "cell", "directions"), [("64", 8, 12), ("20x35", 6, 5)])
def test_edges_match_the_definition(size, cell, directions):
    feature = Edges(size, cell, directions)
    pictures = np.random.default_rng(0).random((3, feature.view.height, feature.view.width), np.float32)
    expected = [plain_edges(picture, cell, directions) for picture in pictures]
    np.testing.assert_allclose(feature.compute(pictures, "cpu"), expected, atol=1e-3)


def test_a_shadow_hardly_changes_edges_and_a_blank_picture_has_none():
    picture = np.random.default_rng(0).random((64, 64), np.float32)
    lit, shaded, blank = Edges().compute(
        np.float32([picture, picture * np.linspace(0.3, 1, 64), 0 * picture + 0.5]), "cpu"
    )
    assert np.linalg.norm(shaded - lit) < 0.1 * np.linalg.norm(lit)
    assert np.linalg.norm(blank) < 0.02 * np.linalg.norm(lit)
