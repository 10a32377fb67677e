import pickle
import subprocess
import sys

import numpy as np
import pytest

from distkernels.errors import InputError
from distkernels.kernels.devices import get_device
from distkernels.sets import offsets_of


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CPU", ""])
def test_an_unknown_device_is_refused_with_the_choices(name):
    with pytest.raises(InputError, match="choose from cpu, cuda"):
        get_device(name)


def test_a_gpu_that_is_not_there_is_a_clear_error():
    pytest.importorskip("torch")
    with pytest.raises(InputError, match=r"'cuda:99' is not there.*Use device 'cpu'"):
        get_device("cuda:99")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="'gpu' extra"):
        get_device("cuda:98")


def test_the_cpu_path_does_not_import_torch():
    script = "import sys, distkernels as dk; dk.pairwise_distances([[[1, 2]], [[3, 4]]]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_a_device_travels_by_name(device):
    assert pickle.loads(pickle.dumps(device)) is device


def test_read_only_and_reversed_arrays_go_there_and_back(device):
    array = np.arange(6.0)[::-1]
    array.flags.writeable = False
    np.testing.assert_array_equal(device.get(device.put(array)), array)


@pytest.mark.parametrize("sizes", [[3, 3, 3], [2, 0, 6, 1, 0]])
def test_sums_over_blocks(device, sizes):
    values, edges = np.random.default_rng(0).uniform(-1, 1, (9, 9)).astype(np.float32), offsets_of(sizes)
    members = np.repeat(np.eye(len(sizes)), sizes, axis=1)
    for power in (1, 2):
        found = device.block_sums(device.put(values.copy()), edges, edges, power == 2)
        np.testing.assert_allclose(device.get(found), members @ values**power @ members.T, atol=1e-5)
    np.testing.assert_allclose(device.get(device.row_sums(device.put(values), edges)), members @ values)

    polynomials, roots = ((1.0, -2.0, 3.0, 0.5), (2.0, -1.0)), np.sqrt(1 - abs(values)) - 0.5
    terms = np.where(values >= 0, *(np.polyval(side, roots) for side in polynomials))
    sums, peaks = device.polynomial_sums(device.put(values), edges, edges, polynomials)
    np.testing.assert_allclose(device.get(sums), members @ terms @ members.T, atol=1e-5)
    np.testing.assert_array_equal(device.get(peaks), abs(values).max(axis=1))


@pytest.mark.parametrize(("count", "order"), [(2100, 2), (300, 41), (1, 260)])
def test_eigenvectors_rebuild_their_matrices(device, count, order):
    halves = np.random.default_rng(0).normal(size=(count, order, order))
    values, vectors = map(device.get, device.eigh(device.put(halves + halves.mT)))
    assert (np.diff(values) >= 0).all()
    np.testing.assert_allclose((vectors * values[:, None]) @ vectors.mT, halves + halves.mT, atol=1e-10)


@pytest.mark.parametrize("shape", [(3, 5, 7, 4), (1, 1, 1, 9), (2, 0, 3, 2), (2, 3, 5, 0)])
def test_schur_forms_solve_the_joint_system(device, shape):
    (p, k, g, width), random = shape, np.random.default_rng(0)
    blocks, left, right = (
        random.uniform(-0.2, 0.2, s).astype("f") for s in (shape, (p, k, g), (g, width, p))
    )
    forms = device.get(device.schur_forms(*map(device.put, (blocks, left, right)), 1.5))
    for i, j in np.ndindex(p, g):
        G, z = blocks[i, :, j], np.concatenate([left[i, :, j], right[j, :, i]])
        joint = np.block([[1.5 * np.eye(k), G], [G.T, 1.5 * np.eye(width)]])
        assert forms[i, j] == pytest.approx(z @ np.linalg.solve(joint, z), rel=1e-5)
