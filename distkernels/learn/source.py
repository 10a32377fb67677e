"""The interface through which the model pipeline gets a kernel's values between sets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.base import Kernel
from distkernels.parts import Chosen
from distkernels.sets import Indices, Sets, Values, digest

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class FeatureKernel:
    """A fitted kernel on one feature. Its values depend on the two sets and on nothing else."""

    name: str
    """As users see it: ``hog/subspace``."""
    feature: str
    kernel: Kernel
    projection: Values | None = None
    """(d, d′), applied to the frames of a wide feature first."""

    def project(self, sets: Sets) -> Sets:
        return sets if self.projection is None else Sets(sets.frames @ self.projection, sets.offsets)

    @cached_property
    def input_key(self) -> str:
        """A digest of what decides the frames that the kernel sees."""
        return digest(self.feature, "" if self.projection is None else self.projection)

    @cached_property
    def key(self) -> str:
        """A digest of all that decides the values."""
        parts = (value if isinstance(value, np.ndarray) else repr(value) for value in self.fields.values())
        return digest(self.input_key, self.kernel.name, *parts)

    @property
    def fields(self) -> dict[str, Any]:
        """The kernel's parameters, and what it has taken from the gallery."""
        return {field.name: getattr(self.kernel, field.name) for field in fields(self.kernel)}


class Matrix(Protocol):
    """Raw float32 values of one kernel, in memory or in storage. A NumPy array is one."""

    def __getitem__(self, rows: Indices, /) -> Values:
        """The rows at these positions, with all columns."""


class Block(Protocol):
    """An array that may be in storage until `numpy.asarray` asks for it. A NumPy array is one."""

    def __array__(self) -> NDArray[Any]: ...


class KernelSource(Protocol):
    """g sets and their kernel values. The package `matrices` implements it, in memory and in storage."""

    @property
    def widths(self) -> Mapping[str, int]:
        """The features, in order, and the width of each."""

    @property
    def sizes(self) -> Indices:
        """(g,) frames in each set."""

    @property
    def digests(self) -> Sequence[str]:
        """(g,) digests of the sets' frames. Seeded choices go by these, so that order does not matter."""

    @property
    def keep(self) -> Callable[[NDArray[Any]], Block]:
        """A function with which a task of `map` hands back a large array that belongs to the model."""

    def sets(self, feature: str, chosen: Chosen) -> Sets:
        """Frames, in this process."""

    def matrices(
        self, kernels: Sequence[FeatureKernel], rows: Chosen, columns: Chosen, stage: str
    ) -> Sequence[Matrix]:
        """Each kernel between two lists of sets. Pairs that earlier calls gave are mostly reused."""

    def map(self, function: Callable[[T], R], tasks: Sequence[T], stage: str) -> Iterator[R]:
        """Run tasks where matrices can be read, each on one thread. Results come in the order of the tasks."""
