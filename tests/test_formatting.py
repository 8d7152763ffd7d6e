"""Formatting of numbers and text."""

import doctest
import math

import pytest

from basketui import formatting


def test_docstring_examples():
    assert doctest.testmod(formatting).failed == 0


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(0, "0%"), (0.000012, "0.0012%"), (0.05, "5.00%"), (0.5, "50.0%"), (0.99999, "99.9%"), (1, "100%")],
)
def test_only_zero_and_one_are_rounded_to_0_and_100_percent(fraction, expected):
    assert formatting.format_percent(fraction) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0, "0.00"), (-0.0042, "-0.0042"), (1.5, "1.50"), (123.45, "123.5"), (1234.6, "1,235"), (math.inf, "∞")],
)
def test_ratio_precision_depends_on_magnitude(value, expected):
    assert formatting.format_ratio(value) == expected
