"""Ragged sets as stacks of equal matrices, so that one batched call serves many sets."""

from collections.abc import Callable, Iterator

import numpy as np

from distkernels.kernels.devices.base import Array, Device
from distkernels.kernels.representation import Ragged, Representation
from distkernels.sets import Indices

_SLACK = 1.125
"""The longest set of a stack over its shortest."""


def similar_sizes(sizes: Indices, capacity: Callable[[int], float]) -> Iterator[Indices]:
    """Positions of sets of about one size n, at most ``capacity(n)`` and at least one at a time."""
    order = np.argsort(sizes, kind="stable")
    ordered, start = sizes[order], 0
    while start < len(order):
        stop = int(np.searchsorted(ordered, ordered[start] * _SLACK, side="right"))
        stop = min(stop, start + max(1, int(capacity(max(1, int(ordered[stop - 1]))))))
        yield order[start:stop]
        start = stop


def padded(device: Device, rows: Ragged, which: Indices) -> Array:
    """(m, n, ...) rows of the chosen sets, each filled up with zeros. Read-only: it may be a view."""
    starts = rows.offsets[which]
    sizes = rows.offsets[which + 1] - starts
    n, rest = int(sizes.max()), rows.values.shape[1:]
    if (sizes == n).all() and (np.diff(starts) == n).all():
        return rows.values[starts[0] : starts[0] + len(which) * n].reshape(len(which), n, *rest)
    places = device.put(np.arange(n))
    stack = rows.values[(device.put(starts)[:, None] + places).clip(max=len(rows.values) - 1)]
    stack[places >= device.put(sizes)[:, None]] = 0
    return stack


def unpadded(device: Device, stack: Array, sizes: Indices) -> Array:
    """The first ``sizes[i]`` rows of each matrix of a stack, one after the other."""
    if (sizes == stack.shape[1]).all():
        return stack.reshape(len(stack) * stack.shape[1], *stack.shape[2:])
    return stack[device.put(np.arange(stack.shape[1]) < sizes[:, None])]


def by_stacks(
    device: Device, rows: Ragged, represent: Callable[[Indices], Representation], row_bytes: int
) -> Representation:
    """Represent sets a stack at a time, and put the results back in the sets' order."""
    groups = list(similar_sizes(rows.sizes, lambda n: device.chunk_bytes / (n * row_bytes)))
    whole = Representation.concatenate([represent(which) for which in groups])
    order = np.concatenate(groups)
    return whole if (np.diff(order) == 1).all() else whole.take(np.argsort(order))
