import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import distkernels as dk
from distkernels.kernels import KERNELS
from distkernels.kernels.batch import Batch
from distkernels.kernels.devices import get_device
from distkernels.kernels.representation import Ragged, Representation
from tests.kernels.making import assert_close, matrix, random_sets
from tests.reference.kernels import NAMES

ROWS = [np.full((n, 2), float(n)) for n in (2, 0, 3, 1)]


@pytest.fixture
def four(device):
    rows = Ragged.stack(ROWS)
    return Representation(device, ids=np.arange(4), rows=Ragged(device.put(rows.values), rows.offsets))


def assert_holds(representation, ids):
    assert representation["ids"].tolist() == ids
    assert [representation["rows"][i].tolist() for i in range(len(ids))] == [ROWS[i].tolist() for i in ids]


@pytest.mark.parametrize("which", [slice(1, 3), slice(2, 2), slice(None, None, 2), np.array([3, 0, 1, 3])])
def test_take(four, which):
    assert_holds(four.take(which), np.arange(4)[which].tolist())


def test_stored_and_fresh_parts_join(four, device):
    stored = Representation.from_arrays(four.take(slice(2, 4)).to_arrays(), device)
    assert_holds(Representation.concatenate([stored, four.take(slice(0, 2))]), [2, 3, 0, 1])


def test_the_memo_is_made_once_and_not_kept(four):
    calls = []

    def make():
        calls.append(time.sleep(0.02))
        return len(calls)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: four.memo("key", make), range(4))) == [1] * 4
    copy = pickle.loads(pickle.dumps(four))
    assert_holds(copy, [0, 1, 2, 3])
    assert copy.memo("key", make) == 2


def test_arrays_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="one entry for each set"):
        Representation(a=np.zeros(2), b=np.zeros(3))


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("sanp", "manifold")])
def test_what_one_device_stores_another_reads(device, name):
    sets, cpu = random_sets([1, 5, 30, 12], 20), get_device("cpu")
    kernel = KERNELS[name]().fit(sets, 0)
    for maker, reader in (device, cpu), (cpu, device):
        stored = Representation.from_arrays(kernel.represent(Batch(sets, maker)).to_arrays(), reader)
        assert_close(kernel.tile(kernel.represent(Batch(sets, reader)), stored), matrix(kernel, cpu, sets))


def test_a_kernel_in_plain_numpy_runs_on_any_device(device, monkeypatch):
    monkeypatch.setattr(KERNELS, "registered", {})

    @dk.register_kernel
    @dataclass(frozen=True, eq=False)
    class Peak(dk.Kernel):
        name = "peak"

        def represent(self, batch):
            return Representation(peaks=np.array([frames.max() for frames in batch.sets]))

        def tile(self, rows, columns):
            return np.abs(np.subtract.outer(rows["peaks"], columns["peaks"]))

        def cost(self, sizes, width):
            return KERNELS["mean"]().cost(sizes, width)

    sets = [[[1, 2]], [[5, 0], [1, 1]]]
    assert dk.pairwise_distances(sets, metric="peak", device=device.name).tolist() == [[0, 3], [3, 0]]
    stored = Representation.from_arrays(
        Peak().represent(Batch(random_sets([1], 2), device)).to_arrays(), device
    )
    assert Peak().tile(stored, stored).tolist() == [[0]]
