import numpy as np
import pytest

from distkernels.errors import InputError
from distkernels.learn.options import FitOptions
from distkernels.learn.pipeline import fit_model
from distkernels.learn.pool import Bandwidth, Pool, resolve
from distkernels.learn.projection import Projection
from distkernels.settings import Settings
from tests.learn.galleries import make_sets, raw_rows, source_of


def test_a_bare_name_means_every_feature():
    pairs = resolve("hog/subspace, mean,hog/mean", ["pixels", "hog"])
    assert pairs == [("pixels", "mean"), ("hog", "subspace"), ("hog", "mean")]
    with pytest.raises(InputError, match=r"no feature 'hogs'.*did you mean 'hog'"):
        resolve("hogs/mean", ["pixels", "hog"])


@pytest.mark.parametrize("shape", [(50, 20), (20, 50), (4, 50)])
def test_the_projection_is_on_the_leading_singular_vectors(shape):
    frames = (1 + np.random.default_rng(0).normal(size=shape)).astype(np.float32)
    expected = np.linalg.svd(frames.astype(float), full_matrices=False)[2][:6]
    found = Projection(width=6).fit(frames, 0)
    np.testing.assert_allclose(np.abs(expected @ found), np.eye(len(expected)), atol=1e-5)


def test_a_projection_of_many_wide_frames_comes_from_a_draw():
    random = np.random.default_rng(0)
    frames = (random.normal(size=(90, 3)) @ random.normal(size=(3, 80))).astype(np.float32)
    found = Projection(width=6, frames=10).fit(frames, 0)
    assert found.shape == (80, 3)
    np.testing.assert_allclose(frames @ found @ found.T, frames, atol=1e-4)


def test_fitted_kernels_do_not_depend_on_the_order_of_sets():
    sets, settings = make_sets(range(10)), Settings({"projection.width": 5})
    first, second = (
        Pool.fit(source_of(each), "mean,dmk", settings, 0, np.arange(10)).kernels
        for each in (sets, sets[::-1])
    )
    assert [each.key for each in first] == [each.key for each in second]
    assert first[1].kernel.centres.shape == (10, 5)
    assert Pool.fit(source_of(sets), "mean", settings, 0).kernels[0].projection is None


def test_a_wide_feature_is_classified_through_its_projection():
    labels = np.arange(12) % 3
    sets = make_sets(labels, width=900, frames=(70, 71))
    model = fit_model(source_of(sets), labels, FitOptions(kernels="mean,subspace"))
    assert model.learned.kernels[0].projection.shape == (900, 768)
    np.testing.assert_array_equal(model.score(raw_rows(model, sets, make_sets(labels, 1, 900))).best, labels)


def test_the_bandwidth_ignores_the_diagonal_and_rounding():
    distances = np.array([[9, 1, 2], [1, 9, 3], [2, 3, 9]], np.float32)
    assert Bandwidth().fit(distances, noise=0) == 4
    assert Bandwidth().fit(distances, noise=2) == Bandwidth().fit(distances[:1, :1], noise=0) == np.inf
