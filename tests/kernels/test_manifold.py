import numpy as np
import pytest
from hypothesis import given, strategies as st

from distkernels.kernels.manifold import Manifold
from distkernels.kernels.solvers.patches import patches
from distkernels.sets import Sets
from tests.kernels.agreement import assert_matches_reference
from tests.kernels.making import assert_close, matrix, random_sets
from tests.reference import kernels as reference


def spiral(n):
    turns = np.linspace(1, 4, n) ** 1.5
    return np.column_stack([turns * np.cos(2 * turns), turns * np.sin(2 * turns), np.sqrt(turns)])


SHAPES = {
    "cloud": lambda random, n: random.normal(size=(n, 20)),
    "shuffled spiral": lambda random, n: random.permutation(spiral(n)),
    "islands": lambda random, n: random.normal(size=(n, 3)) + 100 * random.integers(4, size=(n, 1)),
    "repeats": lambda random, n: random.normal(size=(n // 3 + 1, 5))[random.integers(n // 3 + 1, size=n)],
    "ties on a line": lambda random, n: random.integers(25, size=(n, 1)),
}


@pytest.mark.parametrize("shape", SHAPES)
@given(n=st.integers(1, 90), neighbors=st.sampled_from([1, 3, 12]), seed=st.integers(0, 999))
def test_patches_are_those_of_the_reference(shape, n, neighbors, seed):
    frames = SHAPES[shape](np.random.default_rng(seed), n).astype(np.float32)
    order, sizes = patches(frames, neighbors, 1.1)
    found = sorted(part.tolist() for part in np.split(order, np.cumsum(sizes)[:-1]))
    assert found == sorted(part.tolist() for part in reference.patches(frames.astype(float), neighbors))


def test_parameters(device):
    sets, options = random_sets([30, 45, 8, 60], 9), {"neighbors": 5, "nonlinearity": 1.3, "energy": 0.7}
    assert_close(matrix(Manifold(**options), device, sets), reference.pairwise("manifold", sets, **options))


def test_patches_of_high_rank(device):
    sets = random_sets([60, 45, 30, 2], 150)
    wanted = reference.pairwise("manifold", sets, nonlinearity=10)
    assert_close(matrix(Manifold(nonlinearity=10), device, sets), wanted)


def test_angles_too_small_for_float32_cosines(device):
    frames, random = random_sets([10], 200)[0], np.random.default_rng(0)
    sets = Sets.from_arrays(frames + 1e-3 * random.normal(size=frames.shape) for _ in range(5))
    assert_matches_reference(Manifold(), device, sets, 0)


def test_a_long_set_is_thinned_evenly(device):
    long, others = spiral(300), random_sets([5, 20], 3)
    found = matrix(Manifold(max_frames=100), device, Sets.from_arrays([long]), others)
    assert_close(found, reference.pairwise("manifold", [long[::3].astype(np.float32)], others))
