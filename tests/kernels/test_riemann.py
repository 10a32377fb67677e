"""The affine-invariant distance against pyRiemann, and where its matrices are badly conditioned."""

import numpy as np
import pytest

import distkernels as dk
from distkernels.kernels.riemann import Riemann
from distkernels.sets import Sets
from tests.kernels.making import assert_close, matrix, random_sets
from tests.reference.kernels import compare, pairwise, riemann_distance

PLAIN = {"normalize": False, "relative": True, "ridge": 1e-12}


def trials(count, width, unit=1.0):
    """Mixed sources whose strengths differ from trial to trial."""
    random = np.random.default_rng(0)
    sources = random.normal(size=(count, 4 * width, width)) * random.uniform(0.5, 2, (count, 1, width))
    return (unit * sources @ (np.eye(width) + random.normal(size=(width, width)) / width**0.5 / 2)).astype(
        "f"
    )


@pytest.mark.parametrize(("width", "unit"), [(1, 1), (8, 1e-6), (22, 1), (64, 1e3), (130, 1)])
def test_the_documented_settings_give_pyriemanns_distance(device, width, unit):
    distance = pytest.importorskip("pyriemann.geometry.distance")
    X = trials(5 if width > 64 else 14, width, unit)
    covariances = np.array([np.atleast_2d(np.cov(frames.T.astype(float))) for frames in X])
    found = dk.pairwise_distances(X, metric="riemann", device=device.name, **PLAIN)
    wanted = distance.pairwise_distance(covariances, metric="riemann")
    np.testing.assert_allclose(np.sqrt(found), wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("relative", [False, True])
def test_covariances_that_keep_their_scale(device, relative):
    sets = random_sets([1, 3, 12, 19, 20, 21, 30, 90] * 3, 40, scale=3)
    covariances = [np.cov(frames.T.astype(float), ddof=len(frames) > 1) for frames in sets]
    ridged = [C + 0.5 * ((np.trace(C) or 0.5) if relative else 1) * np.eye(40) for C in covariances]
    found = matrix(Riemann(ridge=0.5, normalize=False, relative=relative), device, sets)
    assert_close(found, compare(riemann_distance, ridged), 1e-5)


@pytest.mark.parametrize("n", [10, 60])
def test_many_blocks_give_the_same_distances(device, monkeypatch, n):
    sets = random_sets([n, n + 1] * 9, 24)
    wanted = pairwise("riemann", list(sets))
    monkeypatch.setattr(device, "chunk_bytes", 2**16)
    assert_close(matrix(Riemann(), device, sets), wanted, 1e-5)
    assert_close(matrix(Riemann(), device, sets, sets.take(slice(2))), wanted[:, :2], 1e-5)


def test_spans_at_right_angles_keep_their_digits_under_a_tiny_ridge(device):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))[0]
    sets = Sets.from_arrays([axis, -axis] for axis in axes)
    wanted = 2 * np.log1p(1e12) ** 2 * (1 - np.eye(12))
    assert_close(matrix(Riemann(ridge=1e-12), device, sets), wanted, 1e-4)


def test_a_ridge_that_is_lost_in_rounding_still_gives_finite_distances(device):
    sets = random_sets([2, 9, 30, 45, 200] * 3, 64, scale=1e11)
    distances = matrix(Riemann(normalize=False, ridge=1e-12), device, sets)
    assert np.isfinite(distances).all()
    assert (distances + np.eye(15) > 0).all()


@pytest.mark.parametrize("spread", [1e-3, 1, 8, 20])
@pytest.mark.parametrize("order", [1, 2, 9, 40])
def test_squared_logs_of_known_eigenvalues(device, order, spread):
    random = np.random.default_rng(0)
    logs = random.uniform(-spread, spread, (70, order))
    left, right = np.linalg.qr(random.normal(size=(2, 70, order, order)))[0]
    found = device.squared_logs(device.put((left * np.exp(logs / 2)[:, None]) @ right))
    np.testing.assert_allclose(device.get(found), (logs**2).sum(1), rtol=1e-6, atol=1e-12)
