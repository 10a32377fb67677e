"""Cutting a set into nearly linear patches."""

import numpy as np
from numpy.typing import NDArray

from distkernels.compiled import compiled
from distkernels.kernels.devices.base import Array
from distkernels.kernels.solvers.host_pairs import plain
from distkernels.sets import Indices


def patches(frames: NDArray[np.float32], neighbors: int, nonlinearity: float) -> tuple[Indices, Indices]:
    """The frames' numbers in order of patch, and the size of each patch.

    Two frames are linked if either is among the other's nearest `neighbors`, ties included. A patch is split
    while the mean ratio of geodesic to Euclidean distance, over all its ordered pairs, exceeds `nonlinearity`.
    """
    n = len(frames)
    order, sizes = np.arange(n), np.zeros(n, np.int64)
    if n <= neighbors + 1:  # all are linked, so every ratio is 1
        return order, np.array([n])
    euclidean = np.zeros((n, n))
    _measure(plain(frames), euclidean)
    geodesic = _geodesics(euclidean, neighbors)
    coincide = euclidean == 0
    ratios = np.divide(geodesic, euclidean, out=euclidean, where=~coincide)
    ratios[coincide] = 1
    sizes[0] = n
    _split(geodesic, ratios, float(nonlinearity), order, sizes, np.empty(n, np.int64))
    return order, sizes[sizes > 0]


def _geodesics(euclidean: Array, neighbors: int) -> Array:
    """(n, n) lengths of the shortest paths along links, or infinity."""
    n = len(euclidean)
    near = euclidean <= np.partition(euclidean, neighbors, axis=1)[:, neighbors, None]
    originals = euclidean.argmin(axis=1)
    distinct = originals == np.arange(n)
    near &= distinct & distinct[:, None]
    near[np.arange(n), originals] = True  # the one link that a repeated frame needs
    paths = np.full((n, n), np.inf)
    np.fill_diagonal(paths, 0)
    _relax(euclidean, near | near.T, paths, np.ones(n, np.int64), np.zeros(n, np.int64))
    return np.minimum(paths, paths.T)


@compiled(fastmath=True)
def _measure(frames: Array, euclidean: Array) -> None:
    """From differences, so that repeated frames are at exactly 0 and equal distances stay equal."""
    for i in range(len(frames)):
        for j in range(i):
            total = 0.0
            for t in range(frames.shape[1]):
                difference = np.float64(frames[i, t]) - np.float64(frames[j, t])
                total += difference * difference
            euclidean[i, j] = euclidean[j, i] = np.sqrt(total)


@compiled()
def _relax(euclidean: Array, linked: Array, paths: Array, changed: Array, visited: Array) -> None:
    """Bellman–Ford towards all frames at once: shorten each row by its neighbours' rows until none changes.

    Sweeps go to and fro, and skip a neighbour that has not `changed` since the row was last `visited`.
    """
    n, clock, latest = len(paths), 1, 1
    while clock - latest <= 2 * n:
        turn = (clock - 1) % (2 * n)
        i = turn if turn < n else 2 * n - 1 - turn
        clock += 1
        shortened = 0
        for j in range(n):
            if linked[i, j] and changed[j] > visited[i] and j != i:
                link = euclidean[i, j]
                for t in range(n):
                    old, new = paths[i, t], link + paths[j, t]
                    shortened += new < old
                    paths[i, t] = new if new < old else old
        visited[i] = clock
        if shortened:
            changed[i] = latest = clock


@compiled(fastmath={"reassoc"})
def _split(geodesic: Array, ratios: Array, limit: float, order: Array, sizes: Array, spare: Array) -> None:
    """Split patches in place. A patch is a run of `order`, with its size at its start in `sizes`."""
    start = 0
    while start < len(order):
        size = sizes[start]
        members = order[start : start + size]
        total, longest, first, second = 0.5 * size, -1.0, 0, 0
        for a in range(size):
            i = members[a]
            for b in range(a + 1, size):
                j = members[b]
                total += ratios[i, j]
                if geodesic[i, j] > longest:
                    longest, first, second = geodesic[i, j], i, j
        if 2 * total <= limit * size * size:
            start += size
            continue
        kept = moved = 0
        for a in range(size):
            i = members[a]
            # In a disconnected patch, `first` is its first frame.
            if geodesic[first, i] < np.inf and (
                longest == np.inf or geodesic[first, i] <= geodesic[second, i]
            ):
                members[kept] = i
                kept += 1
            else:
                spare[moved] = i
                moved += 1
        for a in range(moved):
            members[kept + a] = spare[a]
        sizes[start], sizes[start + kept] = kept, moved
