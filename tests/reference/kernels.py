"""Every kernel in plain float64 NumPy: the oracle of the tests and the yardstick of the benchmarks.

Each kernel is a function that represents one set and a function of two representations. `pairwise`
represents each set once and computes one triangle of a symmetric matrix. Nothing here imports distkernels.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh, solve_triangular
from scipy.sparse.csgraph import csgraph_from_dense, shortest_path
from scipy.spatial.distance import pdist, squareform

PAPER_DISTANCES = ("mean", "subspace", "logeuclid", "cholesky", "affine", "sanp", "manifold")
DISTANCES = (*PAPER_DISTANCES, "riemann")
NAMES = (*DISTANCES, "dmk", "smk", "pairs", "maxsim", "cosine")


class Hull(NamedTuple):
    mean: np.ndarray
    basis: np.ndarray
    """(k, d), orthonormal rows."""


def spectrum(X, centre):
    """The singular values of a set that are not negligible, with their right singular vectors as rows."""
    _, values, vectors = np.linalg.svd(X - X.mean(axis=0) if centre else X, full_matrices=False)
    kept = values > 1e-6 * np.linalg.norm(X)
    return values[kept], vectors[kept]


def hull(X, energy=0.98):
    values, vectors = spectrum(X, centre=True)
    reached = np.cumsum(values**2)
    k = np.searchsorted(reached, energy * reached[-1]) + 1 if len(values) else 0
    return Hull(X.mean(axis=0), vectors[: min(k, X.shape[1] // 3)])


def covariance(X, ridge):
    """Ĉ + ρI, where Ĉ has unit trace, or is zero for a set with no spread."""
    values, vectors = spectrum(X, centre=True)
    factor = vectors.T * (values / np.linalg.norm(values))
    return factor @ factor.T + ridge * np.eye(X.shape[1])


def log_covariance(X, ridge=1e-3):
    values, vectors = np.linalg.eigh(covariance(X, ridge))
    return (vectors * np.log(values)) @ vectors.T


def squared_distance(a, b):
    difference = (a - b).ravel()
    return difference @ difference


def riemann_distance(A, B):
    return np.sum(np.log(eigvalsh(B, A)) ** 2)


def subspace(X, rank=10):
    return spectrum(X, centre=False)[1][: min(rank, max(1, X.shape[1] // 3))]


def subspace_distance(U, V):
    return (len(U) + len(V)) / 2 - np.sum((U @ V.T) ** 2)


def joint_gram(a, b, ridge):
    """WᵀW + ρI for the joined bases W = [Uᵢ, −Uⱼ]."""
    G, k = a.basis @ b.basis.T, len(a.basis)
    H = (1 + ridge) * np.eye(k + len(b.basis))
    H[:k, k:], H[k:, :k] = -G, -G.T
    return H


def joint_coordinates(a, b):
    """Wᵀ(μᵢ − μⱼ)."""
    gap = a.mean - b.mean
    return np.concatenate([a.basis @ gap, -b.basis @ gap])


def affine_distance(a, b, ridge=1e-3):
    t = joint_coordinates(a, b)
    return np.sqrt(max(0, squared_distance(a.mean, b.mean) - t @ np.linalg.solve(joint_gram(a, b, ridge), t)))


def lasso(Q, b, thresholds):
    """The β that minimises βᵀQβ/2 − bᵀβ + Σ thresholds·|β|, by an active-set method.

    The coefficient that breaks the optimality conditions most enters. The method then walks towards the
    minimum for the current signs, dropping each coefficient that reaches 0 on the way. A ridge at the level
    of rounding turns a dependent column into a long step, which the first such coefficient ends.
    """
    Q = Q + 1e-12 * np.diag(np.abs(np.diag(Q)))
    beta, signs = np.zeros(len(b)), np.zeros(len(b))
    tolerance = 1e-10 * max(np.abs(b).max(), thresholds.max()) + 1e-14 * Q.max()
    for _ in range(100 * len(b)):
        slope = b - Q @ beta
        excess = np.where(signs == 0, np.abs(slope) - thresholds, 0)
        entering = excess.argmax()
        if excess[entering] <= tolerance:
            return beta
        signs[entering] = np.sign(slope[entering])
        while True:
            active = signs.nonzero()[0]
            goal = np.linalg.solve(Q[active][:, active], (b - thresholds * signs)[active])
            crossing = goal * signs[active] < 0
            if not crossing.any():
                beta[active] = goal
                break
            now = beta[active]
            shares = now[crossing] / (now - goal)[crossing]
            beta[active] += shares.min() * (goal - now)
            leaving = active[crossing][shares.argmin()]
            beta[leaving] = signs[leaving] = 0
    raise ArithmeticError("The lasso did not converge.")


def sparse_hull(X, energy=0.98, sparsity=0.1):
    """The hull, the frames, their Gram matrix, their coordinates along the hull, and λ/2γ for each frame."""
    found = hull(X, energy)
    return found, X, X @ X.T, found.basis @ X.T, np.full(len(X), sparsity * np.abs(X @ found.mean).max())


def sanp_distance(first, second, gamma=0.01):
    """For given β the best v solves (WᵀW + γI)v = γA(β − 1/n) − Wᵀ(μᵢ − μⱼ), which leaves a lasso in β."""
    (a, Xa, Ka, Aa, ta), (b, Xb, Kb, Ab, tb) = first, second
    k, n = Aa.shape
    A = np.zeros((k + len(Ab), n + len(Xb)))
    A[:k, :n], A[k:, n:] = Aa, Ab
    L = np.linalg.cholesky(joint_gram(a, b, gamma))
    shift = joint_coordinates(a, b) + gamma * np.concatenate([a.basis @ a.mean, b.basis @ b.mean])
    solved = solve_triangular(L, np.column_stack([A, shift]), lower=True, check_finite=False)
    Z, z = solved[:, :-1], solved[:, -1]
    Q = -gamma * (Z.T @ Z)
    Q[:n, :n] += Ka
    Q[n:, n:] += Kb
    beta = lasso(Q, np.concatenate([Xa @ a.mean, Xb @ b.mean]) - z @ Z, np.concatenate([ta, tb]))
    v = solve_triangular(L.T, gamma * Z @ beta - z, check_finite=False)
    p, q = a.mean + v[:k] @ a.basis, b.mean + v[k:] @ b.basis
    misfit = squared_distance(p, beta[:n] @ Xa) + squared_distance(q, beta[n:] @ Xb)
    return (max(1, k) + max(1, len(Ab))) * (squared_distance(p, q) + gamma * misfit)


def patches(X, neighbors=12, nonlinearity=1.1):
    """The frame numbers of each nearly linear patch of a set."""
    euclidean = squareform(pdist(X))
    reach = np.sort(euclidean, axis=1)[:, min(neighbors, len(X) - 1)]
    linked = (euclidean <= reach[:, None]) | (euclidean <= reach)
    geodesic = shortest_path(csgraph_from_dense(np.where(linked, euclidean, np.inf), null_value=np.inf))
    geodesic = np.minimum(geodesic, geodesic.T)
    ratios = np.divide(geodesic, euclidean, out=np.ones_like(geodesic), where=euclidean > 0)
    found, waiting = [], [np.arange(len(X))]
    while waiting:
        members = waiting.pop()
        block = np.ix_(members, members)
        if ratios[block].mean() <= nonlinearity:
            found.append(members)
            continue
        paths = geodesic[block]
        first, second = np.unravel_index(paths.argmax(), paths.shape)
        side = np.isfinite(paths[0]) if np.isinf(paths).any() else paths[first] <= paths[second]
        waiting += [members[~side], members[side]]
    return found


def unit(X):
    """Rows at unit length; zero rows stay zero."""
    lengths = np.linalg.norm(X, axis=-1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def patch_hulls(X, energy=0.95, **splitting):
    """The direction of each patch's mean, and its basis."""
    hulls = [hull(X[members], energy) for members in patches(X, **splitting)]
    return [(unit(mean), basis) for mean, basis in hulls]


def sine(cosine):
    return np.sqrt(max(0, 1 - cosine**2))


def patch_distance(a, U, b, V):
    e = sine(a @ b) if a.any() or b.any() else 0
    if len(U) == 0 or len(V) == 0:
        return e
    return (e + sine(np.linalg.svd(U @ V.T, compute_uv=False)[0])) / 2


def manifold_distance(first, second):
    return min(patch_distance(*a, *b) for a in first for b in second)


def local_kernel(cosines, orders=(0, 1, 3, 3)):
    """Layers of the arc-cosine kernel, t ← J_r(arccos t)/J_r(0)."""
    t = cosines
    for order in orders:
        t = np.clip(t, -1, 1)
        rest = np.pi - np.arccos(t)
        if order == 0:
            t = rest / np.pi
            continue
        s = np.sqrt(1 - t * t)
        if order == 1:
            t = (s + rest * t) / np.pi
        elif order == 2:
            t = (3 * s * t + rest * (1 + 2 * t * t)) / (3 * np.pi)
        else:
            t = (s * (4 + 11 * t * t) + rest * t * (9 + 6 * t * t)) / (15 * np.pi)
    return t


def match(rows, columns=None, power=1):
    """The mean of the local kernel over all pairs of vectors, a whole row of the matrix at a time."""
    others = rows if columns is None else columns
    stacked, sizes = unit(np.concatenate(others)), np.array([len(X) for X in others])
    starts = np.cumsum(sizes) - sizes
    K = np.zeros((len(rows), len(others)))
    for i, X in enumerate(rows):
        j = i if columns is None else 0
        values = local_kernel(unit(X) @ stacked[starts[j] :].T)
        totals = (values if power == 1 else values**power).sum(axis=0)
        K[i, j:] = np.add.reduceat(totals, starts[j:] - starts[j]) / (len(X) * sizes[j:])
    return K + np.triu(K, 1).T if columns is None else K


def residuals(X, anchor, neighbors):
    lengths = np.linalg.norm(anchor - X, axis=1)
    nearest = np.argsort(lengths, kind="stable")[:neighbors]
    return (anchor - X[nearest]) * (lengths[nearest, None] > 1e-6 * np.linalg.norm(anchor))


def each(function, sets):
    return None if sets is None else [function(np.asarray(X, dtype=np.float64)) for X in sets]


def anchor_kernel(rows, columns=None, *, anchor, neighbors=10):
    """The match kernel of each set's residuals from one anchor."""
    around = partial(residuals, anchor=np.asarray(anchor, dtype=np.float64), neighbors=neighbors)
    return match(each(around, rows), each(around, columns))


def unit_frames(X, frames=256):
    """At unit length. Of more than `frames`, the middles of equal runs in the order along a fixed vector."""
    X = unit(X)
    if len(X) <= frames:
        return X
    ranked = X[np.argsort(X @ np.cos(np.arange(1, X.shape[1] + 1) ** 2))]
    return ranked[[(2 * i + 1) * len(X) // (2 * frames) for i in range(frames)]]


def exponential_mean(X, Y, sharpness):
    return np.expm1(sharpness * (X @ Y.T)).mean()


def scaled_frames(X, sharpness=2.0, frames=256):
    X = unit_frames(X, frames)
    return X, sharpness, exponential_mean(X, X, sharpness)


def pairs_kernel(first, second):
    (X, sharpness, ours), (Y, _, theirs) = first, second
    return exponential_mean(X, Y, sharpness) / np.sqrt(ours * theirs or 1)


def maxsim_kernel(X, Y):
    cosines = X @ Y.T
    return (cosines.max(axis=1).mean() + cosines.max(axis=0).mean()) / 2


PAIRWISE = {
    "mean": (partial(np.mean, axis=0), lambda a, b: np.sqrt(squared_distance(a, b))),
    "subspace": (subspace, subspace_distance),
    "logeuclid": (log_covariance, squared_distance),
    "cholesky": (lambda X, ridge=1e-2: np.linalg.cholesky(covariance(X, ridge)), squared_distance),
    "riemann": (partial(covariance, ridge=1e-3), riemann_distance),
    "affine": (hull, affine_distance),
    "sanp": (sparse_hull, sanp_distance),
    "manifold": (patch_hulls, manifold_distance),
    "pairs": (scaled_frames, pairs_kernel),
    "maxsim": (unit_frames, maxsim_kernel),
    "cosine": (lambda X: unit(X.mean(axis=0)), np.dot),
}


def compare(distance, rows, columns=None):
    """The matrix of `distance` between represented sets."""
    if columns is not None:
        return np.array([[distance(a, b) for b in columns] for a in rows], dtype=np.float64)
    D = np.zeros((len(rows), len(rows)))
    for i, a in enumerate(rows):
        D[i, i:] = D[i:, i] = [distance(a, b) for b in rows[i:]]
    return D


def pairwise(name, rows, columns=None, **options):
    """(p, g) distances, or values of a kernel, between two lists of (n, d) sets.

    `dmk` needs ``anchors``, (M, d), and takes ``neighbors``; `smk` takes ``power``. The options of any other
    are those of the function that represents a set for it.
    """
    if name == "smk":
        return match(each(np.asarray, rows), each(np.asarray, columns), **options)
    if name == "dmk":
        anchors = options.pop("anchors")
        return np.mean([anchor_kernel(rows, columns, anchor=c, **options) for c in anchors], axis=0)
    represent, distance = PAIRWISE[name]
    represent = partial(represent, **options)
    return compare(distance, each(represent, rows), each(represent, columns))
