from functools import cache

import pytest

from distkernels.errors import InputError
from distkernels.kernels.devices import get_device


@cache
def _present(name):
    try:
        return get_device(name)
    except InputError:
        return None


def _refuse(*_, **__):
    raise TypeError("A tensor was used as a NumPy array, which would fail on a GPU.")


@pytest.fixture(scope="session", params=["cpu", "torch:cpu", "cuda"])
def device(request):
    found = _present(request.param) or pytest.skip(f"no {request.param}")
    with pytest.MonkeyPatch.context() as patch:
        if found.name == "torch:cpu":
            patch.setattr(found.xp.Tensor, "__array__", _refuse)
        yield found
