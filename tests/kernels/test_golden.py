"""The reference and the fast path against known answers."""

import numpy as np
import pytest

from distkernels.kernels import KERNELS
from distkernels.kernels.match import Dmk, Smk
from distkernels.kernels.solvers.patches import patches
from distkernels.sets import Sets
from tests.kernels.making import assert_close, matrix
from tests.reference import kernels as reference


@pytest.fixture(scope="module")
def sets(golden):
    return Sets.from_arrays(golden["sets"])


@pytest.mark.parametrize("name", reference.PAPER_DISTANCES)
def test_reference_distances(golden, name):
    found = reference.pairwise(name, golden["sets"])
    np.testing.assert_allclose(found, golden["distances"][name], rtol=0, atol=1e-6)


def test_reference_match_kernels(golden):
    for power, key in ((1, "smk"), (3, "smk_power_3")):
        found = reference.pairwise("smk", golden["sets"], power=power)
        np.testing.assert_allclose(found, golden[key], rtol=0, atol=1e-6)
    for anchor, wanted in zip(golden["anchors"], golden["anchor_kernels_5_neighbours"], strict=True):
        found = reference.anchor_kernel(golden["sets"], anchor=anchor, neighbors=5)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-6)


def test_patch_counts(golden, sets):
    assert [len(reference.patches(np.array(frames))) for frames in golden["sets"]] == golden["patch_counts"]
    assert [len(patches(frames, 12, 1.1)[1]) for frames in sets] == golden["patch_counts"]


@pytest.mark.parametrize("name", reference.PAPER_DISTANCES)
def test_distances(golden, sets, device, name):
    assert_close(matrix(KERNELS[name](), device, sets), golden["distances"][name])


@pytest.mark.parametrize(("power", "key"), [(1, "smk"), (3, "smk_power_3")])
def test_smk(golden, sets, device, power, key):
    assert_close(matrix(Smk(power=power), device, sets), golden[key], 5e-4)


def test_dmk_and_its_anchor_kernels(golden, sets, device):
    kernel = Dmk(centres=np.array(golden["anchors"], np.float32), neighbors=5)
    wanted = golden["anchor_kernels_5_neighbours"]
    assert_close(matrix(kernel, device, sets), np.mean(wanted, axis=0), 5e-4)
    for one, values in zip(kernel.per_anchor(), wanted, strict=True):
        assert_close(matrix(one, device, sets), values, 5e-4)
