import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import basketui
from basketui.job import Job
from basketui.rules.rules import Rules
from basketui.sorting import argsort_descending, sort_rows


@given(st.lists(st.floats() | st.sampled_from([0.0, -0.0, 1.0, math.nextafter(1, 2), math.nextafter(1, 0)])))
def test_argsort_is_stable_and_puts_nan_last(values):
    expected = sorted(range(len(values)), key=lambda row: (1, 0) if math.isnan(values[row]) else (0, -values[row]))
    assert argsort_descending(np.array(values)).tolist() == expected


@pytest.mark.parametrize("scale", [1e-13, 1e-8, 1])
def test_argsort_of_values_that_differ_in_their_low_bits(scale):
    values = 1 + np.random.default_rng(1).integers(0, 50_000, 300_000) * scale / 1000
    assert np.array_equal(argsort_descending(values, Job(threads=3)), np.argsort(-values, kind="stable"))


def test_ties_are_broken_by_count_and_then_by_row_in_both_directions():
    counts = [(1, 2, 5), (2, 4, 5), (3, 3, 5), (1, 2, 4), (1, 4, 4)]
    rules = Rules.from_entries(basketui.load([["a", "b"]] * 10), [((0,), (1,))] * 5, counts)
    assert sort_rows(rules, "confidence", False, Job()).tolist() == [2, 1, 0, 3, 4]
    assert sort_rows(rules, "confidence", True, Job()).tolist() == [4, 1, 0, 3, 2]
    assert sort_rows(rules, "fisher_p", False, Job())[0] == 2
