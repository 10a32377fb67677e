"""Where arrays live: NumPy on the host, or PyTorch on a GPU."""

import re

from distkernels.errors import InputError, import_extra
from distkernels.kernels.devices.base import Device


def get_device(name: str) -> Device:
    """The device called ``cpu``, ``cuda``, ``cuda:N`` or ``torch:cpu``. A process has one object for each."""
    if name == "cpu":
        from distkernels.kernels.devices.numpy_device import NumpyDevice

        return NumpyDevice.shared()
    if not re.fullmatch(r"cuda(:[0-9]+)?|torch:cpu", name):
        raise InputError(f"There is no device '{name}'; choose from cpu, cuda, cuda:N and torch:cpu.")
    import_extra("torch", "gpu", f"Device '{name}'")
    from distkernels.kernels.devices.torch_device import TorchDevice

    return TorchDevice.shared(name)
