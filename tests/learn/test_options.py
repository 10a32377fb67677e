import json

import numpy as np
import pytest

from distkernels.errors import InputError
from distkernels.index.stored_model import decode, encode
from distkernels.learn.options import FitOptions


def test_options_survive_json():
    options = FitOptions("dmk", "svm", "hog/dmk, mean", np.int64(3), 99, 7, {"dmk.anchors": np.int64(5)})
    assert options.pool_names == ("hog/dmk", "mean")
    assert decode(FitOptions, json.loads(json.dumps(encode(options)))) == options


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "SKL"}, "no method 'SKL'"),
        ({"classifier": "lda"}, "did you mean 'klda'"),
        ({"kernels": "hog/logeuclide"}, "did you mean 'logeuclid'"),
        ({"kernels": " ,"}, "list of kernels is empty"),
        ({"max_kernels": 0}, "max-kernels must be a whole number of at least 1"),
        ({"landmarks": 2.5}, "landmarks must be a whole number"),
        ({"seed": -1}, "seed must be a whole number from 0"),
        ({"settings": ["dmk.anchor=5"]}, "did you mean 'dmk.anchors'"),
        ({"settings": ["kdla.match=euclidean"]}, "did you mean 'klda.match'"),
        ({"settings": {"svm.c": "much"}}, "must be a number"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        FitOptions(**options)
