"""The kernel discriminants of the baselines.

Each takes the (g, g) kernel K of a gallery with classes coded 0…c − 1, and gives directions A, (g, r). A set
whose kernel values against the gallery are k lies at Aᵀk. V is (g, g), with 1/(class size) where two sets
share a class, and H = I − 11ᵀ/g.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from distkernels.sets import Floats, Indices
from distkernels.settings import parameter


def class_basis(classes: Indices) -> "scipy.sparse.csr_array":
    """(c, g) E, with EᵀE = V."""
    return scipy.sparse.csr_array((np.bincount(classes)[classes] ** -0.5, (classes, np.arange(len(classes)))))


def within(X: Floats, classes: Indices) -> Floats:
    """(I − V)X: each row less its class's mean."""
    basis = class_basis(classes)
    return X - basis.T @ (basis @ X)


def centred(X: Floats) -> Floats:
    """HX: each row less the mean row."""
    return X - X.mean(axis=0)


def leading_directions(F: Floats, S: Floats, count: int) -> Floats:
    """The at most `count` leading solutions of FᵀF a = λSa with λ > 0, scaled to aᵀSa = 1."""
    root = scipy.linalg.cholesky(S, lower=True)
    whitened = scipy.linalg.solve_triangular(root, F.T, lower=True)
    values, vectors = scipy.linalg.eigh(whitened.T @ whitened)
    kept = np.flatnonzero(values > 1e-12 * values[-1])[::-1][:count]
    return scipy.linalg.solve_triangular(root.T, whitened @ (vectors[:, kept] / np.sqrt(values[kept])))


def regularised_scatter(W: Floats, ridge: float, like: Floats) -> Floats:
    """S + ridge·tr(S)/g·I for S = WᵀW; or I, if S is nothing but the rounding of `like`."""
    S = W.T @ W
    if np.trace(S) <= 1e-24 * np.square(like).sum():
        return np.eye(len(S))
    return S + ridge * np.trace(S) / len(S) * np.eye(len(S))


@dataclass(frozen=True)
class Gda:
    """Kernel Fisher discriminant analysis, as Hamm and Lee (ICML 2008) apply it to subspaces."""

    ridge: float = parameter(1e-3, "Ridge on the within-class scatter, over its mean eigenvalue", low=1e-10)

    def directions(self, K: Floats, classes: Indices) -> Floats:
        """The c − 1 leading solutions of K(V − 11ᵀ/g)K a = λ K(I − V)K a."""
        scatter = regularised_scatter(within(K, classes), self.ridge, K)
        return leading_directions(class_basis(classes) @ centred(K), scatter, classes.max())


@dataclass(frozen=True)
class Cdl:
    """Covariance discriminative learning in its LDA form (Wang, Guo, Davis and Dai, CVPR 2012)."""

    ridge: float = parameter(1e-2, "Ridge on the total scatter", low=1e-10)

    def directions(self, K: Floats, classes: Indices) -> Floats:
        """With C = HKH, the c − 1 leading solutions of CVC a = λ(CC + ridge·I)a, scaled to aᵀKa = 1.

        They are orthogonal to 1, so minus half the squared distances serve as K as well as inner products do.
        """
        C = centred(centred(K).T)
        total = C @ C
        ridge = max(self.ridge, 1e-14 * np.trace(total))  # the least that rounding leaves positive
        A = centred(
            leading_directions(class_basis(classes) @ C, total + ridge * np.eye(len(C)), classes.max())
        )
        lengths = np.einsum("ij,ij->j", A, C @ A)
        return A[:, lengths > 0] / np.sqrt(lengths[lengths > 0])
