"""The local kernel of two frames: layers of arc-cosine kernels (Cho and Saul, 2009)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from distkernels.errors import InputError
from distkernels.kernels.devices.base import Array, Device, Polynomials
from distkernels.kernels.linalg.products import pair_sums
from distkernels.kernels.linalg.triangles import squared_norms
from distkernels.kernels.representation import Ragged
from distkernels.sets import Floats, Indices, offsets_of

_DEGREES = range(7, 18, 2)
_FIT_ERROR = 6e-5
_CLOSE = 1 - 1e-4
"""Past this, a float32 cosine says too little about the angle."""


@dataclass(frozen=True)
class LocalKernel:
    """From the cosine t of two vectors, each layer makes J_r(arccos t)/J_r(0); `power` is applied last.

    This is eq. 9 of the DMK paper, scaled so that k(x, x) = 1.
    """

    orders: Sequence[int]
    power: int

    def __call__(self, xp: Any, cosines: Array) -> Array:
        t = cosines
        for order in self.orders:
            t = t.clip(-1, 1)
            rest, sine = 1 - xp.arccos(t) / math.pi, xp.sqrt(1 - t * t) / math.pi
            if order == 0:
                t = rest
            elif order == 1:
                t = rest * t + sine
            elif order == 2:
                t = rest * (1 + 2 * t * t) / 3 + sine * t
            else:
                t = (rest * t * (9 + 6 * t * t) + sine * (4 + 11 * t * t)) / 15
        return t**self.power

    @cached_property
    def polynomials(self) -> Polynomials | None:
        """All layers as one polynomial for each sign of the cosine, if one is close enough in float32."""
        roots = (1 - np.cos(np.linspace(0, np.pi, 400))) / 2
        acute, obtuse = (_fit(roots - 0.5, self(np, sign * (1 - roots**2))) for sign in (1, -1))
        return (acute, obtuse) if acute and obtuse else None

    def means(self, device: Device, rows: Ragged, columns: Ragged) -> Array:
        """(p, g) means over all pairs of two sets' vectors, each of length 1 or 0."""
        sums = pair_sums(device, rows, columns, lambda a, b: self._block_sums(device, a, b))
        sums /= device.put(rows.sizes)[:, None] * device.put(columns.sizes)
        return sums

    def _block_sums(self, device: Device, a: Ragged, b: Ragged) -> Array:
        """Sums from float32 cosines. A row with a nearly parallel or opposite pair is redone in float64."""
        cosines = device.inner(a.values, b.values)
        if a is b:  # a vector with itself is no reason to redo its row
            diagonal = device.put(np.arange(len(cosines)))
            blanked = device.get(cosines[diagonal, diagonal]) > 0
            cosines[diagonal, diagonal] = 0
        sums, peaks = self._sums(device, cosines, a.offsets, b.offsets)
        close = np.flatnonzero(device.get(peaks) > _CLOSE)
        if len(close):
            offsets = np.searchsorted(close, a.offsets)
            exact = _renormalised(device, a.values[close]) @ _renormalised(device, b.values).T
            sums = sums - self._sums(device, cosines[close], offsets, b.offsets)[0]
            sums = sums + self._sums(device, exact, offsets, b.offsets)[0]
        if a is b:
            blanked[close] = False
            sums += device.xp.diag(device.put(np.diff(offsets_of(blanked)[a.offsets]) * self._rise))
        return sums

    def _sums(self, device: Device, cosines: Array, rows: Indices, columns: Indices) -> tuple[Array, Array]:
        if self.polynomials:
            return device.polynomial_sums(cosines, rows, columns, self.polynomials)
        values = self(device.xp, device.double(cosines))
        return device.block_sums(values, rows, columns, square=False), device.xp.amax(abs(cosines), 1)

    @cached_property
    def _rise(self) -> float:
        """What `_sums` takes for a cosine of 1, less what it takes for 0."""
        ends = (
            np.polyval(self.polynomials[0], [-0.5, 0.5]) if self.polynomials else self(np, np.array([1, 0]))
        )
        return float(ends[0] - ends[1])


@cache
def local_kernel(orders: str, power: int) -> LocalKernel:
    """The local kernel with layers such as ``"0,1,3,3"``."""
    layers = [layer.strip() for layer in orders.split(",")]
    if not set(layers) <= set("0123"):
        raise InputError(f"The layers' orders cannot be '{orders}'; give numbers from 0 to 3, as in 0,1,3,3.")
    return LocalKernel([int(layer) for layer in layers], power)


def _fit(points: Floats, values: Floats) -> tuple[float, ...]:
    """Coefficients of the shortest polynomial that is close enough, or none. A value of 1 is kept exactly."""
    for degree in _DEGREES:
        fitted = np.polyfit(points, values, degree, w=np.where(values == 1, 1e3, 1)).astype(np.float32)
        if np.abs(np.polyval(fitted, points.astype(np.float32)) - values).max() < _FIT_ERROR:
            return tuple(fitted.tolist())
    return ()


def _renormalised(device: Device, units: Array) -> Array:
    """In float64, and of unit length to that precision."""
    exact = device.double(units)
    exact /= device.xp.sqrt(squared_norms(device, exact)).clip(min=0.5)[:, None]
    return exact
