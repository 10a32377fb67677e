"""Where arrays live, and the few operations on them that differ between NumPy and PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from numpy.typing import NDArray

from distkernels.sets import Indices

Array = Any
"""A NumPy array or a torch tensor. Either can be indexed with NumPy arrays."""

Polynomials = tuple[tuple[float, ...], tuple[float, ...]]
"""A function of a cosine t, as polynomials in √(1 − |t|) − ½ for t ≥ 0 and for t < 0.

Each has an even number of coefficients, highest power first.
"""

WORST_CONDITION = 1e10
"""Past this ratio to the largest, a float64 matrix's smallest eigenvalues have too few digits."""
_LEAST_SINGULAR_VALUE = 1e-30
"""Stands in for one that rounding has made 0, where its logarithm is needed."""


class Device(ABC):
    """A place to compute. Kernels are written once, over `xp` and these methods."""

    name: str
    _arguments: tuple[str, ...]
    xp: Any
    """The module `numpy` or `torch`, for the calls that both spell alike."""
    memory_bytes: int | None = None
    """The device's own memory, or None where it uses the host's."""
    block_rows: int = 512
    """Rows on each side of one matrix product: enough for full speed, and few enough to stay in cache."""
    chunk_bytes: int = 2**22
    """The size of an intermediate array in a batched computation."""
    turn: AbstractContextManager[Any] = nullcontext()
    """Held while computing, so that many threads' intermediate arrays cannot fill the device."""

    @abstractmethod
    def put(self, array: Array) -> Array:
        """An array on this device. It may share memory with the argument."""

    @abstractmethod
    def get(self, array: Array) -> NDArray[Any]:
        """An array on the host. It may share memory with the argument."""

    @abstractmethod
    def empty(self, shape: Sequence[int], dtype: Any) -> Array:
        """An array to be filled in; `dtype` is one of `xp`'s."""

    def zeros(self, shape: Sequence[int], dtype: Any) -> Array:
        array = self.empty(shape, dtype)
        array[...] = 0
        return array

    def single(self, array: Array) -> Array:
        """On this device as float32, without a copy if it is that already."""
        return self.xp.asarray(self.put(array), dtype=self.xp.float32)

    def double(self, array: Array) -> Array:
        """On this device as float64, without a copy if it is that already."""
        return self.xp.asarray(self.put(array), dtype=self.xp.float64)

    @abstractmethod
    def inner(self, rows: Array, columns: Array) -> Array:
        """``rows @ columns.T``, for about half the work if they are one object."""

    @abstractmethod
    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        """(m, k) ascending eigenvalues of symmetric matrices, and (m, k, k) eigenvectors as columns."""

    @abstractmethod
    def cholesky(self, matrices: Array) -> Array:
        """(m, k, k) lower factors of positive definite matrices."""

    @abstractmethod
    def solve_lower(self, lower: Array, right: Array) -> Array:
        """(m, k, l) solutions X of LX = B, for (m, k, k) lower triangles L."""

    @abstractmethod
    def row_sums(self, values: Array, offsets: Indices) -> Array:
        """(g, d) float64 sums of the runs of float32 rows between these offsets."""

    @abstractmethod
    def block_sums(self, values: Array, rows: Indices, columns: Indices, square: bool) -> Array:
        """(p, g) sums of the entries, or of their squares, in the blocks of a matrix.

        The blocks' edges are the offsets `rows` and `columns`. `values` may be overwritten.
        """

    @abstractmethod
    def polynomial_sums(
        self, cosines: Array, rows: Indices, columns: Indices, of: Polynomials
    ) -> tuple[Array, Array]:
        """Block sums of a function of cosines, and the largest magnitude in each row of cosines."""

    @abstractmethod
    def exponential_sums(self, cosines: Array, rows: Indices, columns: Indices, sharpness: float) -> Array:
        """Block sums of exp(sharpness·(cosine − 1)), each term right to six digits or below 1e-36.

        `cosines` may be overwritten.
        """

    @abstractmethod
    def best_means(self, values: Array, rows: Indices, columns: Indices) -> Array:
        """(p, g) for each block, none empty: the mean of its rows' maxima, averaged with that of its columns'."""

    @abstractmethod
    def schur_forms(self, blocks: Array, left: Array, right: Array, diagonal: float) -> Array:
        """(p, g) quadratic forms zᵀ[[cI, G], [Gᵀ, cI]]⁻¹z, where c is `diagonal` and ‖G‖₂ < c.

        For the pair (i, j), G is ``blocks[i, :, j, :]`` of (p, k, g, l), and z joins ``left[i, :, j]`` of
        (p, k, g) to ``right[j, :, i]`` of (g, l, p). These are float32, and the forms float64.
        """

    def squared_logs(self, factors: Array) -> Array:
        """(m,) finite Σ log²λ over the eigenvalues of GGᵀ, for (m, k, k) float64 matrices G.

        Where GGᵀ is badly conditioned, they are taken from the singular values of G.
        """
        values = self.xp.linalg.eigvalsh(factors @ factors.mT)
        doubtful = values[:, 0] * WORST_CONDITION <= values[:, -1]
        if doubtful.any():
            values[doubtful] = self.xp.linalg.svdvals(factors[doubtful]).clip(min=_LEAST_SINGULAR_VALUE) ** 2
        return (self.xp.log(values) ** 2).sum(1)

    @classmethod
    @cache
    def shared(cls, *arguments: str) -> "Device":
        device = cls(*arguments)
        device._arguments = arguments
        return device

    def __reduce__(self) -> tuple[Any, ...]:
        return self.shared, self._arguments
