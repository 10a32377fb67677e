"""HOG and LBP against VLFeat itself, and against values that it gave."""

import ctypes
import ctypes.util

import numpy as np
import pytest
from hypothesis import given, strategies as st

from distkernels.features.hog import hog
from distkernels.features.lbp import lbp

POINTER, SIZE, INT = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int
Y, X = np.mgrid[:20, :20].astype(np.float32)


@pytest.fixture(scope="module")
def vl():
    name = ctypes.util.find_library("vl")
    if name is None:
        pytest.skip("VLFeat (libvlfeat1) is not installed")
    library = ctypes.CDLL(name)
    for function, arguments, result in [
        ("vl_hog_new", [INT, SIZE, INT], POINTER),
        ("vl_hog_put_image", [POINTER, POINTER, SIZE, SIZE, SIZE, SIZE], None),
        ("vl_hog_get_height", [POINTER], SIZE),
        ("vl_hog_get_width", [POINTER], SIZE),
        ("vl_hog_extract", [POINTER, POINTER], None),
        ("vl_hog_delete", [POINTER], None),
        ("vl_lbp_new", [INT, INT], POINTER),
        ("vl_lbp_process", [POINTER, POINTER, POINTER, SIZE, SIZE, SIZE], None),
        ("vl_lbp_delete", [POINTER], None),
    ]:
        getattr(library, function).argtypes, getattr(library, function).restype = arguments, result
    return library


def vl_hog(vl, picture, cell):
    planes = np.ascontiguousarray(np.atleast_3d(picture).transpose(2, 0, 1))
    handle = vl.vl_hog_new(1, 9, 0)
    vl.vl_hog_put_image(handle, planes.ctypes.data, *planes.shape[::-1], cell)
    out = np.zeros((31, vl.vl_hog_get_height(handle), vl.vl_hog_get_width(handle)), np.float32)
    vl.vl_hog_extract(handle, out.ctypes.data)
    vl.vl_hog_delete(handle)
    return out.transpose(1, 2, 0)


def vl_lbp(vl, picture, cell):
    height, width = picture.shape
    out = np.zeros((58, height // cell, width // cell), np.float32)
    handle = vl.vl_lbp_new(0, 0)
    vl.vl_lbp_process(handle, out.ctypes.data, picture.ctypes.data, width, height, cell)
    vl.vl_lbp_delete(handle)
    return out.transpose(1, 2, 0)


@given(
    cell=st.integers(2, 18),
    extra=st.tuples(st.integers(2, 50), st.integers(2, 50)),
    levels=st.sampled_from([2, 4, 256]),  # few levels make ties
    seed=st.integers(0, 99),
)
def test_any_shape_matches_the_library(vl, cell, extra, levels, seed):
    shape = (2, cell + extra[0], cell + extra[1], 3)
    colour = np.float32(np.random.default_rng(seed).integers(levels, size=shape) / 255)
    grey = np.ascontiguousarray(colour[..., 0])
    for ours, theirs, pictures in [(hog, vl_hog, grey), (hog, vl_hog, colour), (lbp, vl_lbp, grey)]:
        expected = [theirs(vl, picture, cell) for picture in pictures]
        np.testing.assert_allclose(ours(pictures, cell), expected, atol=1e-5)


def test_real_pictures_match_the_library(vl, public_data):
    from PIL import Image

    files = sorted(public_data.glob("eth80/*/*01/*.jpg"))[::8]
    pictures = np.float32([Image.open(file).convert("L").resize((64, 64)) for file in files]) / 255
    for ours, theirs in [(hog, vl_hog), (lbp, vl_lbp)]:
        np.testing.assert_allclose(ours(pictures, 16), [theirs(vl, one, 16) for one in pictures], atol=1e-5)


def test_values_that_the_library_gave():
    picture = ((7 * X**2 + 13 * Y + 5 * X * Y) % 256)[None]
    gradients, patterns = hog(picture, 6)[0], lbp(picture, 10)[0]
    assert (gradients.sum(), patterns.sum()) == pytest.approx((46.5253, 11.5552), abs=1e-4)
    assert gradients[0, 1, 27:] == pytest.approx([0.26248, 0.25559, 0.24377, 0.23703], abs=1e-5)
    assert patterns[0, 1, [0, 3, 56, 57]] == pytest.approx([0.18343, 0.09583, 0.49031, 0.66773], abs=1e-5)


@pytest.mark.parametrize(("ramp", "bins", "pattern"), [(X, [0, 18], 51), (Y, [4, 22], 9), (-Y, [13, 22], 37)])
def test_ramps_fall_in_one_bin(ramp, bins, pattern):
    expected = np.zeros(31)
    expected[bins], expected[27:] = 0.4, 0.04714
    assert hog(ramp[None], 6)[0, 1, 1] == pytest.approx(expected, abs=1e-5)
    assert set(np.nonzero(lbp(ramp[None], 10))[3]) == {pattern}


def test_a_constant_picture():
    flat = np.ones((1, 20, 20), np.float32)
    assert not hog(flat, 6).any()
    assert lbp(flat, 10)[..., 56] == pytest.approx(1)
