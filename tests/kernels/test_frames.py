"""The kernels over single frames: their accuracy, and how they thin long sets."""

import numpy as np
import pytest

from distkernels.kernels import KERNELS
from distkernels.kernels.frames import Maxsim, Pairs
from distkernels.sets import Sets
from tests.kernels.making import matrix, random_sets
from tests.reference.kernels import NAMES, pairwise

both = pytest.mark.parametrize("name", ["pairs", "maxsim"])


def test_known_answers(device):
    sets = Sets.from_arrays([[[3, 0]], [[1, 0], [0, 2]], [[0, 0]], [[-1, 0]]])
    wanted = {
        "pairs": [1, 0.5**0.5, 0, -np.exp(-2)],
        "maxsim": [1, 0.75, 0, -1],
        "cosine": [1, 0.2**0.5, 0, -1],
    }
    for name, row in wanted.items():
        np.testing.assert_allclose(matrix(KERNELS[name](), device, sets)[0], row, atol=1e-6)


@pytest.mark.parametrize("sharpness", [0.5, 2, 8, 32, 64])
@pytest.mark.parametrize(("width", "offset"), [(2, 0), (12, 3), (128, 0), (300, 30), (1500, 10)])
def test_pairs_is_accurate_at_any_sharpness(device, sharpness, width, offset):
    sets = Sets.from_arrays([*random_sets([1] * 30 + [2, 9, 50], width, offset=offset), np.zeros((2, width))])
    wanted = pairwise("pairs", list(sets), sharpness=sharpness)
    for columns in None, sets:
        found = matrix(Pairs(sharpness=sharpness), device, sets, columns)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5)


@both
@pytest.mark.parametrize("frames", [1, 20, 256, 2048])
def test_long_sets_agree_with_the_reference(device, name, frames):
    sets, kernel = random_sets([3, 1100, 21, 20, 257], 9), KERNELS[name](frames=frames)
    wanted = pairwise(name, list(sets), frames=frames)
    np.testing.assert_allclose(matrix(kernel, device, sets), wanted, rtol=0, atol=1e-5)
    np.testing.assert_allclose(
        matrix(kernel, device, sets.take(slice(2)), sets), wanted[:2], rtol=0, atol=1e-5
    )


@both
def test_many_blocks_give_the_same_values(device, monkeypatch, name):
    sets = random_sets([1, 7, 40, 3, 8, 8, 2] * 3, 9)
    wanted = pairwise(name, list(sets))
    monkeypatch.setattr(device, "chunk_bytes", 2**11)
    for columns in None, sets:
        np.testing.assert_allclose(matrix(KERNELS[name](), device, sets, columns), wanted, rtol=0, atol=1e-5)


@both
def test_thinning_ignores_the_order_and_the_rounding_of_frames(device, name):
    sets, kernel, random = random_sets([600, 300, 5], 16), KERNELS[name](frames=32), np.random.default_rng(0)
    changed = Sets.from_arrays(random.permutation(X) * random.uniform(1, 2, (len(X), 1)) for X in sets)
    np.testing.assert_allclose(matrix(kernel, device, changed), matrix(kernel, device, sets), atol=1e-6)


def test_thinning_keeps_the_shares_of_repeated_frames(device):
    sets = Sets.from_arrays([np.eye(2)[[0, 0, 0, 1] * 50_000], [[1, 0]]])
    assert matrix(Maxsim(), device, sets)[0, 1] == pytest.approx((0.75 + 1) / 2)


def test_which_kernels_need_spread():
    found = {name for name in NAMES if KERNELS[name].needs_spread}
    assert found == {"subspace", "logeuclid", "cholesky", "riemann"}
