import numpy as np
import pytest
import zarr

import distkernels as dk
from distkernels.learn.projection import Projection
from distkernels.learn.whitening import Whitening
from distkernels.sets import Sets
from tests.galleries import ingest_gallery
from tests.learn.galleries import make_sets

LABELS = np.arange(24) % 4
SETS, PROBES = make_sets(LABELS, frames=(6, 12)), make_sets(LABELS, seed=1, frames=(1, 12))


def whitened(sets, view, standardise=False, width=768):
    sample = Sets.from_arrays(sets)
    return Whitening().fit(sample, [view], Projection(width), 0, standardise=standardise)[view](sample.frames)


@pytest.mark.parametrize(("view", "shrinkage"), [("white", 0.03), ("mild", 1.0)])
def test_inner_products_are_those_of_the_formula(view, shrinkage):
    inside = np.mean([np.cov(frames.T, bias=True) for frames in SETS], axis=0)
    centred = np.concatenate(SETS) - np.mean([frames.mean(axis=0) for frames in SETS], axis=0)
    products = centred @ np.linalg.solve(inside + shrinkage * np.trace(inside) / 12 * np.eye(12), centred.T)
    shares = np.concatenate([np.full(len(frames), 1 / len(frames) / 24) for frames in SETS])
    found = whitened(SETS, view)
    np.testing.assert_allclose(found @ found.T, products * 12 / (np.diag(products) @ shares) + 9, atol=1e-3)


def test_sets_of_one_frame_are_standardised():
    frames = np.concatenate(SETS) * np.arange(1, 13)
    expected = (frames - frames.mean(axis=0)) / frames.std(axis=0)
    np.testing.assert_allclose(
        whitened(frames[:, None], "white", standardise=True)[:, :-1], expected, atol=1e-4
    )


@pytest.mark.parametrize("settings", [{}, {"projection.width": 8}])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * np.logspace(-6, 6, 12),
        lambda x: x * 1e-20,
        lambda x: x + 100 * np.arange(12),
        lambda x: np.hstack([x, np.full((len(x), 2), 7.3)]),
    ],
)
def test_units_offsets_and_constant_columns_do_not_matter_to_a_default_fit(change, settings):
    def scores(of):
        return (
            dk.SKLClassifier(settings=settings)
            .fit(list(map(of, SETS)), LABELS)
            .decision_function(map(of, PROBES))
        )

    np.testing.assert_allclose(scores(change), scores(np.asarray), atol=5e-3)


def test_any_kernel_can_use_a_view_through_gram(client, tmp_path):
    sets, *_ = ingest_gallery(client, tmp_path / "store")
    names = ["white-subspace", "mild-dmk", "vectors/white-maxsim", "subspace"]
    client.gram(tmp_path / "store", tmp_path / "out", kernels=names)
    arrays = zarr.open_group(tmp_path / "out", mode="r")["vectors"]
    for name in (each.removeprefix("vectors/") for each in names):
        np.testing.assert_allclose(arrays[name][:], dk.pairwise_kernels(sets, kernel=name), atol=2e-4)
    assert np.abs(arrays["white-subspace"][:] - arrays["subspace"][:]).max() > 0.01
    with pytest.raises(dk.InputError, match="no view 'whit' for kernel 'whit-mean'; did you mean 'white'"):
        client.gram(tmp_path / "store", tmp_path / "out", kernels="whit-mean")
