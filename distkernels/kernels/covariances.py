"""What the distances between logarithms of regularised covariances have in common."""

from dataclasses import dataclass

import numpy as np

from distkernels.kernels.base import Kernel
from distkernels.kernels.batch import Batch
from distkernels.kernels.devices.base import Array
from distkernels.kernels.representation import Ragged, Representation
from distkernels.sets import Floats, Sets
from distkernels.settings import parameter


@dataclass(frozen=True, eq=False)
class CovarianceDistance(Kernel):
    """A squared distance between matrices C + ρI = ρ·(I + C/ρ), for the sets' covariances C.

    A subclass compares the matrices I + C/ρ, whose logarithms have the rank of the set. Where ρ differs between
    two sets by the factor eᵗ, the distance gains t·(2δ + d·t), with δ the difference of those logarithms' traces.
    """

    needs_spread = True

    ridge: float = parameter(1e-3, "The ridge ρ.", low=1e-12)
    normalize: bool = parameter(True, "Divide each covariance by its trace.")
    relative: bool = parameter(False, "Without normalize, multiply ρ by the trace (by ρ, if that is 0).")

    def _logarithms(self, batch: Batch) -> tuple[Ragged, dict[str, Floats]]:
        """Eigenvalues of log(I + C/ρ) along the spectrum's directions; their squared `norms`, and ρ's terms."""
        squares = batch.spectrum()["squares"]
        owners = np.repeat(np.arange(len(squares)), squares.sizes)

        def totals(values: Floats) -> Floats:
            return np.bincount(owners, values, len(squares)).astype(np.float64)

        variances = squares.values / (batch.sets.sizes - 1)[owners]
        traces = totals(variances)
        units = np.where(traces > 0, traces, self.ridge if self.relative and not self.normalize else 1)
        logs = np.log1p(variances / (units[owners] if self.normalize or self.relative else 1) / self.ridge)
        arrays = {"norms": totals(logs**2)}
        if self.relative and not self.normalize:
            arrays |= {"shifts": np.log(units), "traces": totals(logs)}
        return Ragged(logs, squares.offsets), arrays

    def _with_ridges(
        self, distances: Array, rows: Representation, columns: Representation, width: int
    ) -> Array:
        """From the distances between the matrices I + C/ρ, those between C + ρI."""
        if self.normalize or not self.relative:
            return distances
        shift, trace = (rows.resident(key)[:, None] - columns.resident(key) for key in ("shifts", "traces"))
        return (distances + shift * (2 * trace + width * shift)).clip(min=0)

    def _largest_ratio(self, sample: Sets) -> float:
        """About the largest eigenvalue that C/ρ can have."""
        largest = 1.0 if self.normalize or self.relative else 4 * float(np.abs(sample.frames).max()) ** 2
        return largest / self.ridge
