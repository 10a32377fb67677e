"""The discriminants against their textbook forms, as dense generalised eigenproblems."""

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import pdist, squareform

from distkernels.evaluation.baselines.discriminants import Cdl, Gda
from distkernels.evaluation.baselines.mkldr import Mkldr, least_ratio

CLASSES = np.array([0, 1, 2, 3, 0, 0, 1, 1, 1, 2, 0, 2])
G = len(CLASSES)
SAME = CLASSES[:, None] == CLASSES
V, H = SAME / SAME.sum(axis=1), np.eye(G) - 1 / G
POINTS = np.random.default_rng(0).normal(size=(G, 20)) + 2 * np.eye(20)[CLASSES] + 1


def geig(B, S):
    return linalg.eigh(B, S + 1e-3 * np.trace(S) / G * np.eye(G))[1][:, -3:]


@pytest.mark.parametrize("shift", [0, -8], ids=["definite", "indefinite"])
def test_gda(shift):
    K = POINTS @ POINTS.T + shift * np.eye(G)
    expected = geig(K @ (V - 1 / G) @ K, K @ (np.eye(G) - V) @ K)
    assert pdist(K @ Gda().directions(K, CLASSES)) == pytest.approx(pdist(K @ expected))


def test_gda_with_one_set_in_each_class():
    K = POINTS @ POINTS.T
    expected = linalg.eigh(K @ H @ K)[1][:, 1:]
    assert pdist(K @ Gda().directions(K, np.arange(G))) == pytest.approx(pdist(K @ expected))


def test_cdl_needs_only_distances():
    K = POINTS @ POINTS.T
    C = H @ K @ H
    A = linalg.eigh(C @ V @ C, C @ C + 0.01 * np.eye(G))[1][:, -3:]
    A /= np.sqrt(np.diag(A.T @ K @ A))
    halved = -squareform(pdist(POINTS, "sqeuclidean")) / 2
    assert pdist(halved @ Cdl().directions(halved, CLASSES)) == pytest.approx(pdist(K @ A), abs=1e-6)


def test_the_bandwidth_gives_the_largest_entries_their_share():
    D = squareform(pdist(POINTS))
    entries = np.sort(np.exp(-D / Mkldr().bandwidth(D)).ravel())
    assert entries[-14:].sum() / entries.sum() == pytest.approx(2 * 14 / G**2)
    assert Mkldr().bandwidth(np.zeros((G, G))) == 1
    assert Mkldr().bandwidth(3.0 * ~SAME) == 3


def test_the_least_ratio_beats_a_search_of_the_simplex():
    rng = np.random.default_rng(1)
    inside, between = rng.normal(size=(2, 4, 6))
    S_w, S_b = inside @ inside.T, inside @ inside.T + between @ between.T
    tried = np.vstack([least_ratio(S_w, S_b), rng.dirichlet(np.full(4, 0.5), 20_000)])
    ratios = ((tried @ S_w) * tried).sum(axis=1) / ((tried @ S_b) * tried).sum(axis=1)
    assert tried[0].min() >= 0 and tried[0].sum() == pytest.approx(1)
    assert ratios[0] <= ratios[1:].min() + 1e-6


def test_mkldr_prefers_the_kernel_that_follows_the_classes():
    rng = np.random.default_rng(2)
    useful, noise = np.eye(4)[CLASSES] + 0.05 * rng.normal(size=(G, 4)), rng.normal(size=(G, 4))
    kernels = [np.exp(-squareform(pdist(X, "sqeuclidean"))) for X in (noise, useful)] + [np.ones((G, G))]
    weights, A, coordinates = Mkldr().fit(kernels, CLASSES)
    K = np.tensordot(weights, kernels, 1)
    assert weights[1] > 10 * weights[0]
    assert pdist(coordinates) == pytest.approx(pdist(K @ geig(K @ H @ K, K @ (np.eye(G) - V) @ K)), rel=1e-4)
    assert coordinates == pytest.approx(K @ A, abs=1e-6)
