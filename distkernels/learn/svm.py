"""A support vector machine on the unified kernel: fitted by scikit-learn, scored from its coefficients."""

import warnings
from dataclasses import dataclass

import numpy as np

from distkernels.sets import Floats, Indices, offsets_of
from distkernels.settings import parameter

_PAIR_VALUES = 1 << 22
"""Pairwise decisions held at once."""


@dataclass(frozen=True, eq=False)
class SvmClassifier:
    """One machine for each pair of classes, in libsvm's layout."""

    support: Indices
    """(s,) the landmarks that are support vectors, by class."""
    offsets: Indices
    """(c + 1,) where each class starts in `support`."""
    coefficients: Floats
    """(s, c − 1): a vector's weight against each class but its own."""
    intercepts: Floats
    """(c·(c − 1)/2,), for the pairs a < b in row order."""

    def worst_margins(self, rows: Floats) -> Floats:
        """(p, c) each class's least margin against another, or 0 if it beats them all, for the unified `rows`."""
        c = len(self.offsets) - 1
        upper = np.triu_indices(c, 1)
        intercepts = np.zeros((c, c))
        intercepts[upper] = self.intercepts
        parts = []
        for batch in np.array_split(rows, min(len(rows), 1 + len(rows) * c * c // _PAIR_VALUES) or 1):
            values = batch[:, self.support].astype(np.float64)
            shares = np.zeros((len(batch), c, c))
            for a in range(c):
                own = slice(self.offsets[a], self.offsets[a + 1])
                share = values[:, own] @ self.coefficients[own]
                shares[:, a, :a], shares[:, a, a + 1 :] = share[:, :a], share[:, a:]
            # margins[:, a, b], for a < b, is positive where a beats b.
            margins = np.triu(shares + shares.transpose(0, 2, 1), 1) + intercepts
            parts.append((margins - margins.transpose(0, 2, 1)).min(axis=2))
        return np.concatenate(parts)


@dataclass(frozen=True)
class Svm:
    """The DMK paper's classifier."""

    c: float = parameter(100.0, "The cost C of a margin violation.", low=1e-9)

    def fit(self, gram: Floats, labels: Indices) -> SvmClassifier:
        """The machine for the (m, m) unified kernel between the landmarks."""
        from sklearn.svm import SVC

        # A tight tolerance keeps the solver's path, which follows the order of the sets, out of the scores.
        machine = SVC(C=self.c, kernel="precomputed", tol=1e-6)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            machine.fit((gram.astype(np.float64) + gram.T) / 2, labels)
        sign = -1 if len(machine.classes_) == 2 else 1  # scikit-learn reverses libsvm's sign for two classes
        return SvmClassifier(
            machine.support_.astype(np.int64),
            offsets_of(machine.n_support_),
            np.ascontiguousarray(sign * machine.dual_coef_.T),
            sign * machine.intercept_,
        )
