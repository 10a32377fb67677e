import pytest

from distkernels.kernels import KERNELS
from tests.kernels.making import assert_close, matrix, random_sets


@pytest.mark.parametrize("name", ["sanp", "manifold"])
@pytest.mark.parametrize("block_rows", [8, 25])
def test_blocks_of_any_size_give_the_same_tile(device, name, block_rows, monkeypatch):
    sets, kernel = random_sets([30, 1, 1, 8, 50, 3, 14, 2], 24), KERNELS[name]()
    whole = matrix(kernel, device, sets)
    monkeypatch.setattr(device, "block_rows", block_rows)
    assert_close(matrix(kernel, device, sets), whole)
    assert_close(matrix(kernel, device, sets.take(slice(2, 7)), sets), whole[2:7])
