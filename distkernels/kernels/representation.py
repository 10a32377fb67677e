"""What a kernel keeps of each set in a batch."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.devices import get_device
from distkernels.kernels.devices.base import Array, Device
from distkernels.sets import Indices, expand_ranges, offsets_of

T = TypeVar("T")

_OFFSETS = "__offsets"


@dataclass(frozen=True, eq=False)
class Ragged:
    """Any number of rows for each of g sets: set i has ``values[offsets[i]:offsets[i + 1]]``."""

    values: Array
    offsets: Indices
    """(g + 1,), from 0 to the number of rows. Always on the host."""

    @classmethod
    def stack(cls, arrays: Sequence[NDArray[Any]]) -> Self:
        return cls(np.concatenate(arrays), offsets_of([len(array) for array in arrays]))

    @property
    def sizes(self) -> Indices:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, which: int | Indices | slice) -> Any:
        """One set's rows, or a `Ragged` of the chosen sets."""
        starts, sizes = self.offsets[:-1][which], self.offsets[1:][which] - self.offsets[:-1][which]
        if np.ndim(starts) == 0:
            return self.values[starts : starts + sizes]
        offsets = offsets_of(sizes)
        if isinstance(which, slice) and which.step is None and len(starts):
            return Ragged(self.values[starts[0] : starts[0] + offsets[-1]], offsets)
        return Ragged(self.values[expand_ranges(starts, sizes)], offsets)


class Memo:
    """Keeps what is costly to derive. Threads that ask for the same thing wait for one of them to make it."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = make()
        return self._made[key]


class Representation(Memo):
    """Named arrays that describe g sets: each has one entry a set, (g, ...), or is `Ragged`.

    ``representation[name]`` is NumPy whatever the device, so a kernel in plain NumPy runs in any job;
    `resident` is the same array on the device. The `memo` is never stored, taken or concatenated.
    """

    def __init__(self, device: Device | None = None, /, **arrays: Array | Ragged) -> None:
        super().__init__()
        if len({len(array) for array in arrays.values()}) != 1:
            lengths = {name: len(array) for name, array in arrays.items()}
            raise ValueError(f"A representation needs arrays with one entry for each set, not {lengths}.")
        self.device = device or get_device("cpu")
        self._arrays = arrays

    def __len__(self) -> int:
        return len(next(iter(self._arrays.values())))

    def __getitem__(self, name: str) -> Any:
        return self.memo(("host", name), lambda: _moved(self._arrays[name], self.device.get))

    def resident(self, name: str) -> Any:
        return self.memo(("device", name), lambda: _moved(self._arrays[name], self.device.put))

    def extended(self, **arrays: Array) -> "Representation":
        return Representation(self.device, **self._arrays, **arrays)

    def take(self, which: Indices | slice) -> "Representation":
        """The chosen sets, in the order given. A slice shares memory with this representation."""
        return Representation(self.device, **{name: array[which] for name, array in self._arrays.items()})

    @staticmethod
    def concatenate(parts: Sequence["Representation"]) -> "Representation":
        if len(parts) == 1:
            return parts[0]
        device = max((part.device for part in parts), key=lambda device: device.xp is not np)
        return Representation(
            device,
            **{name: _joined([part._arrays[name] for part in parts], device) for name in parts[0]._arrays},
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Plain arrays, from which `from_arrays` makes this representation on any device."""
        arrays = {}
        for name, array in self._arrays.items():
            if isinstance(array, Ragged):
                arrays[name + _OFFSETS], array = array.offsets, array.values
            arrays[name] = self.device.get(array)
        return arrays

    @staticmethod
    def from_arrays(arrays: Mapping[str, NDArray[Any]], device: Device) -> "Representation":
        named = {
            name: Ragged(array, arrays[name + _OFFSETS]) if name + _OFFSETS in arrays else array
            for name, array in arrays.items()
            if not name.endswith(_OFFSETS)
        }
        return Representation(device, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return Representation.from_arrays, (self.to_arrays(), self.device)


def _moved(array: Array | Ragged, move: Callable[[Array], Array]) -> Array | Ragged:
    return Ragged(move(array.values), array.offsets) if isinstance(array, Ragged) else move(array)


def _joined(arrays: list[Any], device: Device) -> Array | Ragged:
    if isinstance(arrays[0], Ragged):
        sizes = np.concatenate([array.sizes for array in arrays])
        return Ragged(_joined([array.values for array in arrays], device), offsets_of(sizes))
    if all(isinstance(array, np.ndarray) for array in arrays):
        return np.concatenate(arrays)
    return device.xp.concatenate([device.put(array) for array in arrays])
