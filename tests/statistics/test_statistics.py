import numpy as np
import pytest
from scipy import stats

from basketui.statistics.distributions import compute_fisher_tail, compute_poisson_tail
from basketui.statistics.intervals import compute_wilson_interval
from basketui.statistics.multiple_testing import (
    apply_holm_correction,
    compute_benjamini_hochberg_cutoff,
    compute_bonferroni_level,
)


@pytest.mark.parametrize("total", [7, 300, 20_000, 5_000_000])
def test_tails_equal_scipy(total):
    rng = np.random.default_rng(total)
    first_size, second_size = rng.integers(0, total + 1, (2, 60))
    mean = first_size * second_size / total
    overlap = (mean + rng.normal(0, 2, 60) * (mean**0.5 + 1)).round()
    overlap = overlap.clip(np.maximum(first_size + second_size - total, 0), np.minimum(first_size, second_size))
    expected = stats.poisson.sf(overlap - 1, mean)
    assert compute_poisson_tail(overlap, mean) == pytest.approx(expected, rel=1e-6, abs=1e-300)
    expected = stats.hypergeom.sf(overlap - 1, total, first_size, second_size)
    assert compute_fisher_tail(overlap, first_size, second_size, total) == pytest.approx(expected, rel=1e-6, abs=1e-300)


@pytest.mark.parametrize("successes", [0, 1, 17, 40])
def test_wilson_interval_equals_scipy(successes):
    expected = stats.binomtest(successes, 40).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes, 40) == pytest.approx(expected)


def test_benjamini_hochberg_equals_scipy_with_omitted_tests():
    p_values = np.random.default_rng(0).random(200) ** 4
    expected = stats.false_discovery_control([*p_values, *np.ones(100)])[:200] <= 0.05
    assert 0 < expected.sum() < 200
    assert np.array_equal(p_values <= compute_benjamini_hochberg_cutoff(p_values, 300), expected)


def test_holm_stops_at_the_first_failure():
    assert apply_holm_correction(np.array([0.04, 0.01, 0.03])).tolist() == [False, True, False]
    assert apply_holm_correction(np.array([0.04, 0.01, 0.02])).all()


def test_bonferroni_level_underflows_to_zero_for_very_long_rules():
    assert compute_bonferroni_level(16, 1, 1) == pytest.approx(0.05 / (16 * 15))
    assert compute_bonferroni_level(100_000, 500, 1) == 0
