"""Many small Cholesky solves on a CPU, side by side in the lanes of its vector registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from distkernels.compiled import compiled
from distkernels.kernels.devices.base import Array

_LANES = 8
_COLUMNS = 4
"""Columns worked on at once, so that the processor has independent sums to interleave."""


def schur_forms(blocks: Array, left: Array, right: Array, diagonal: float) -> Array:
    """`Device.schur_forms`, for C-contiguous arrays."""
    p, k, g, width = blocks.shape
    forms = np.empty((p, g))
    _solve(
        blocks, left, right, np.float32(diagonal), np.zeros((k + width, width + _COLUMNS, _LANES), "f"), forms
    )
    return forms


@intrinsic
def _eliminate(typing: Any, lanes: Any, row: Any, pivot: Any, first: Any) -> Any:
    """``lanes[row, t] -= Σ lanes[r, pivot] * lanes[r, t]`` over r < row, for `_COLUMNS` t from `first`.

    It is in LLVM's vector types because the compiler vectorises only innermost loops, and so would keep
    the sums in memory.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(lanes)(context, builder, arguments[0])
        vector = ir.VectorType(ir.FloatType(), _LANES)

        def place(r: Any, column: Any, ahead: int = 0) -> Any:
            entry = cgutils.get_item_pointer(context, builder, lanes, array, [r, column, r.type(0)])
            return cgutils.pointer_add(builder, entry, 4 * _LANES * ahead, vector.as_pointer())

        targets = [place(arguments[1], arguments[3], t) for t in range(_COLUMNS)]
        sums = [cgutils.alloca_once_value(builder, builder.load(target, align=4)) for target in targets]
        with cgutils.for_range(builder, arguments[1]) as loop:
            weight = builder.load(place(loop.index, arguments[2]), align=4)
            for t, total in enumerate(sums):
                term = builder.load(place(loop.index, arguments[3], t), align=4)
                product = builder.fmul(weight, term, flags=["contract"])
                builder.store(builder.fsub(builder.load(total), product, flags=["contract"]), total)
        for total, target in zip(sums, targets, strict=True):
            builder.store(builder.load(total), target, align=4)

    return types.void(lanes, types.intp, types.intp, types.intp), generate


@compiled(fastmath=True)
def _solve(blocks: Array, left: Array, right: Array, c: Any, lanes: Array, forms: Array) -> None:
    """Factorise [[cI, G], [Gᵀ, cI]] with z as a further column, whose squared length then is the form.

    The first k rows of the factor are [√c·I, G/√c]. Each further row follows from the rows above it.
    """
    p, k, g, width = blocks.shape
    scale = np.float32(1) / np.sqrt(c)
    for first in range(0, p * g, _LANES):
        for s in range(width):
            for t in range(s, width):
                for lane in range(_LANES):
                    lanes[k + s, t, lane] = c if t == s else np.float32(0)
        for lane in range(_LANES):
            i, j = divmod(min(first + lane, p * g - 1), g)
            for r in range(k):
                for s in range(width):
                    lanes[r, s, lane] = blocks[i, r, j, s] * scale
                lanes[r, width, lane] = left[i, r, j] * scale
            for s in range(width):
                lanes[k + s, width, lane] = right[j, s, i]
        for s in range(width):
            for t in range(s, width + 1, _COLUMNS):
                _eliminate(lanes, k + s, s, t)
            row = lanes[k + s, s:]
            for lane in range(_LANES):
                row[0, lane] = np.float32(1) / np.sqrt(row[0, lane])
            for t in range(width - s):
                for lane in range(_LANES):
                    row[t + 1, lane] *= row[0, lane]
        for lane in range(min(_LANES, p * g - first)):
            total = 0.0
            for r in range(k + width):
                total += np.float64(lanes[r, width, lane]) ** 2
            forms[divmod(first + lane, g)] = total
