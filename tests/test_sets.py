import numpy as np
import pytest
from hypothesis import given, strategies as st

from distkernels import InputError
from distkernels.sets import MAX_FRAMES, Sets, runs


@given(st.lists(st.integers(0, 50), max_size=40), st.integers(1, 80))
def test_runs_cover_everything_within_the_budget(weights, budget):
    found = runs(weights, budget)
    assert [i for run in found for i in range(run.start, run.stop)] == list(range(len(weights)))
    assert all(sum(weights[run]) <= budget or run.stop - run.start == 1 for run in found)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([[1, 2], [3, np.nan]], "Set 'b' has NaN or infinity in frame 1"),
        ([[1, -np.inf]], "Set 'b' has NaN or infinity in frame 0"),
        ([[1, 1e300]], "Set 'b' has a value of 1e\\+300"),
        ([[1, 2, 3]], "Set 'b' has 3 features but set 'a' has 2"),
        ([[1, 2], [3]], "frames of set 'b' differ in length"),
        ([1, 2], "Set 'b' has shape"),
        ([["1", "2"]], "give real numbers"),
        (np.empty((0, 2)), "Set 'b' is empty"),
        (np.zeros((MAX_FRAMES + 1, 2)), "past the limit"),
    ],
)
def test_a_bad_set_is_named(bad, message):
    with pytest.raises(InputError, match=message):
        Sets.from_arrays([[[0, 1]], bad], ["a", "b"])
