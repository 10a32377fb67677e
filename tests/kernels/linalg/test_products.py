import numpy as np
import pytest

from distkernels.kernels import KERNELS
from distkernels.sets import Sets
from tests.kernels.making import assert_close, matrix, random_sets
from tests.reference.kernels import pairwise

DISTANCES = ["mean", "subspace", "logeuclid", "cholesky", "affine"]


@pytest.mark.parametrize("name", [*DISTANCES, "smk", "pairs", "maxsim"])
def test_blocks_and_chunks_smaller_than_a_set(device, name, monkeypatch):
    monkeypatch.setattr(device, "block_rows", 16)
    monkeypatch.setattr(device, "chunk_bytes", 2048)
    sets = random_sets([1, 70, 3, 3, 9, 1, 1, 25, 26, 8, 8, 8, 8, 8, 8, 40], 24)
    wanted = pairwise(name, list(sets))
    assert_close(matrix(KERNELS[name](), device, sets), wanted)
    assert_close(matrix(KERNELS[name](), device, sets.take(slice(1, None)), sets), wanted[1:])


@pytest.mark.parametrize(("n", "width"), [(4, 90), (30, 90), (40, 6)])
@pytest.mark.parametrize("name", DISTANCES)
def test_sets_that_differ_in_the_fourth_digit(device, name, n, width):
    random, base = np.random.default_rng(0), random_sets([n], width).frames
    sets = Sets.from_arrays(base + 1e-3 * random.normal(size=base.shape) for _ in range(70))
    wanted = pairwise(name, list(sets))
    assert_close(matrix(KERNELS[name](), device, sets), wanted, 1e-3)
    assert_close(matrix(KERNELS[name](), device, sets.take(slice(3)), sets), wanted[:3], 1e-3)


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("name", DISTANCES)
def test_shuffled_copies_are_within_the_noise_and_others_are_not(device, name, offset):
    sets, kernel = random_sets([7, 30, 200], 70, offset=offset), KERNELS[name]()
    distances = matrix(kernel, device, sets, Sets.from_arrays(frames[::-1] for frames in sets))
    assert 0 <= np.diag(distances).min() <= np.diag(distances).max() <= kernel.noise(sets)
    assert distances[~np.eye(3, dtype=bool)].min() > 1e3 * kernel.noise(sets)


def test_an_outlier_does_not_blur_the_other_means(device):
    sets = Sets.from_arrays([[[1e12]], [[10000]], [[10001]]])
    assert matrix(KERNELS["mean"](), device, sets)[1, 2] == 1
