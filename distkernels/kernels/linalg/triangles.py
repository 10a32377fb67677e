"""Lower triangles of d×d matrices, flattened so that one matrix product compares them all.

A triangle is cut into panels of a few rows, each as long as its last row. A panel of a low-rank matrix is
then one small product, written straight into place.
"""

from collections.abc import Callable, Iterator

import numpy as np

from distkernels.kernels.devices.base import Array, Device
from distkernels.kernels.linalg.products import squared_distances
from distkernels.kernels.linalg.stacks import padded, similar_sizes
from distkernels.kernels.representation import Ragged
from distkernels.sets import Indices

PANEL_ROWS = 16
_SHORT = 2048
"""Sets of few features are often much alike, and their triangles cost little to move to a common origin."""


def triangle_length(width: int) -> int:
    """Values in one flattened triangle."""
    starts = np.arange(0, width, PANEL_ROWS)
    stops = np.minimum(starts + PANEL_ROWS, width)
    return int((stops - starts) @ stops)


def panels(triangles: Array, width: int) -> Iterator[tuple[slice, Array]]:
    """Each panel's rows, and an (m, rows, columns) view of it in (m, length) flattened triangles."""
    place = 0
    for start in range(0, width, PANEL_ROWS):
        stop = min(start + PANEL_ROWS, width)
        flat = triangles[:, place : place + (stop - start) * stop]
        yield slice(start, stop), flat.reshape(len(triangles), stop - start, stop)
        place += flat.shape[1]


def expand(device: Device, factors: Ragged, fill: Callable[[Array, Array], None]) -> Array:
    """(g, length) triangles, zero for a set with no factors. `fill` makes m of them from (m, k, d)."""
    width = factors.values.shape[1]
    length = triangle_length(width)
    triangles = device.empty((len(factors), length), device.xp.float32)
    for which in similar_sizes(
        factors.sizes, lambda k: device.chunk_bytes / (8 * width * max(k, PANEL_ROWS))
    ):
        stack = padded(device, factors, which)
        if stack.shape[1] == 0:
            triangles[which] = 0
        elif (np.diff(which) == 1).all():
            fill(stack, triangles[which[0] : which[-1] + 1])
        else:
            apart = device.empty((len(which), length), device.xp.float32)
            fill(stack, apart)
            triangles[which] = apart
    return triangles


def expansion_bytes(sizes: Indices, width: int) -> float:
    """Working memory of `expand`."""
    stacked = min(len(sizes), max(1, Device.chunk_bytes // (8 * width * PANEL_ROWS)))
    return (
        4 * Device.chunk_bytes + 4 * stacked * triangle_length(width) + 32 * min(sizes.max(), width) * width
    )


def triangle_distances(device: Device, rows: Array, columns: Array, norms: tuple[Array, Array]) -> Array:
    """(p, g) squared distances between float32 triangles with these squared norms."""

    def exact(i: Indices, j: Indices) -> Array:
        distances = device.zeros((len(i), len(j)), device.xp.float64)
        step = device.chunk_bytes // (8 * (len(i) + len(j)))
        for start in range(0, rows.shape[1], step):
            a, b = (
                device.double(rows[i, start : start + step]),
                device.double(columns[j, start : start + step]),
            )
            distances += squared_norms(device, a)[:, None] + squared_norms(device, b) - 2 * (a @ b.T)
        return distances

    if rows.shape[1] <= _SHORT:
        origin, symmetric = columns.mean(0), rows is columns
        rows = rows - origin
        columns = rows if symmetric else columns - origin
        norms = squared_norms(device, rows), squared_norms(device, columns)
    return squared_distances(device, device.inner(rows, columns), norms, exact, rows is columns)


def squared_norms(device: Device, rows: Array) -> Array:
    """(m,) float64."""
    step = max(1, device.chunk_bytes // (4 * rows.shape[1]))
    parts = (rows[start : start + step] for start in range(0, len(rows), step))
    return device.double(device.xp.concatenate([device.xp.linalg.vecdot(part, part) for part in parts]))
