"""Poisson, hypergeometric and chi-square tests, vectorized for millions of tests.

scipy has the first two, but importing it takes longer than computing the first findings. The chi-square functions test
that a proportion is the same in every group: `counts` has the shape (tests, groups), and `sizes` the shape (groups,).
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import chdtrc, chdtri, rel_entr

from basketui.arrays import Float64Array, Int64Array

_LOG_FACTORIALS = np.array([math.lgamma(k + 1) for k in range(64)])
_SERIES_TOLERANCE = 1e-14
_TERMS_PER_CONVERGENCE_CHECK = 8


def compute_poisson_tail(observed: ArrayLike, mean: ArrayLike) -> Float64Array:
    """Return P(X ≥ `observed`) for a Poisson variable X with the given `mean`."""
    observed, mean = _broadcast_floats(observed, mean)
    # Terms shrink away from the mean, so sum in that direction, and take the complement of a lower tail.
    is_upper = observed > mean
    start = np.where(is_upper, observed, observed - 1).clip(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        tail = np.exp(start * np.log(mean) - mean - _compute_log_factorial(start))
        tail[is_upper] *= _sum_series(lambda step, k, mu: mu / (k + step), start[is_upper], mean[is_upper])
        tail[~is_upper] *= _sum_series(lambda step, k, mu: (k + 1 - step) / mu, start[~is_upper], mean[~is_upper])
    return np.where(observed > 0, np.where(is_upper, tail, 1 - tail), 1.0)


def compute_fisher_tail(
    overlap: ArrayLike, first_size: ArrayLike, second_size: ArrayLike, total: ArrayLike
) -> Float64Array:
    """Return the one-sided Fisher p-value: P(two random subsets of these sizes among `total` share ≥ `overlap`)."""
    n, a, c, total = _broadcast_floats(overlap, first_size, second_size, total)
    # Below the mean, use the complement: an overlap of a − n + 1 or more with everything outside the second subset.
    is_upper = n * total > a * c
    n = np.where(is_upper, n, a - n + 1)
    c = np.where(is_upper, c, total - c)
    cells: tuple[Float64Array, ...] = (n, a - n, c - n, total - a - c + n)
    is_possible = np.minimum.reduce(cells) >= 0
    cells = tuple(np.where(is_possible, cell, 0) for cell in cells)
    log_margins = sum(map(_compute_log_factorial, (a, total - a, c, total - c))) - _compute_log_factorial(total)
    tail = np.exp(np.where(is_possible, log_margins - sum(map(_compute_log_factorial, cells)), -np.inf))
    tail *= _sum_series(lambda step, a, b, c, d: (b + 1 - step) * (c + 1 - step) / ((a + step) * (d + step)), *cells)
    return np.where(is_upper, tail, 1 - tail).clip(0, 1)


def _broadcast_floats(*values: ArrayLike) -> tuple[Float64Array, ...]:
    return np.broadcast_arrays(*(np.atleast_1d(np.asarray(value, dtype=np.float64)) for value in values))


def _compute_log_factorial(k: Float64Array) -> Float64Array:
    """Return ln(k!), from a table for small `k` and by Stirling's series otherwise."""
    x = k + 1
    stirling = (x - 0.5) * np.log(x) - x + math.log(2 * math.pi) / 2 + (1 / 12 - 1 / (360 * x * x)) / x
    return np.where(k < len(_LOG_FACTORIALS), _LOG_FACTORIALS.take(k.astype(np.intp), mode="clip"), stirling)


def _sum_series(compute_ratio: Callable[..., Float64Array], *columns: Float64Array) -> Float64Array:
    """Return 1 + r₁ + r₁r₂ + … for each row, where rᵢ = `compute_ratio(i, *columns)` decreases with i."""
    sums = np.ones(len(columns[0]))
    terms = sums.copy()
    active_rows = np.arange(len(sums))
    step = 0
    while len(active_rows):
        partial_sums = np.zeros(len(active_rows))
        for _ in range(_TERMS_PER_CONVERGENCE_CHECK):
            step += 1
            terms *= compute_ratio(step, *columns)
            partial_sums += terms
        sums[active_rows] += partial_sums
        is_active = terms > _SERIES_TOLERANCE
        active_rows, terms = active_rows[is_active], terms[is_active]
        columns = tuple(column[is_active] for column in columns)
    return sums


def compute_pearson_statistics(counts: Int64Array, sizes: Int64Array) -> Float64Array:
    """Return Pearson's statistic, with no continuity correction. It is 0 where the pooled proportion is 0 or 1."""
    pooled = counts.sum(axis=1) / sizes.sum()
    squares = (np.square(counts - pooled[:, None] * sizes) / sizes).sum(axis=1)
    variances = pooled * (1 - pooled)
    return np.asarray(np.divide(squares, variances, out=np.zeros(len(counts)), where=variances > 0))


def compute_homogeneity_p_values(counts: Int64Array, sizes: Int64Array) -> Float64Array:
    return np.asarray(chdtrc(len(sizes) - 1, compute_pearson_statistics(counts, sizes)))


def compute_critical_value(significance_level: float, sizes: Int64Array) -> float:
    """Return the statistic whose p-value is `significance_level`."""
    return float(chdtri(len(sizes) - 1, significance_level))


def compute_g_statistics(counts: Int64Array, sizes: Int64Array) -> Float64Array:
    """Return the likelihood-ratio statistic G, which a few cases in a small group cannot inflate, unlike Pearson's."""
    pooled = counts.sum(axis=1, keepdims=True) / sizes.sum()
    return np.asarray(_compute_deviances(counts, sizes, pooled).sum(axis=1))


def bound_g_statistics(counts: Int64Array, sizes: Int64Array) -> Float64Array:
    """Return an upper bound on G over all counts from 0 up to `counts`, such as those of an itemset's supersets.

    G is the minimum, over common proportions, of a sum with one term per group, so any common proportion bounds it.
    Each term is convex in the group's count, and so is greatest at 0 or at the given count.
    """
    pooled = counts.sum(axis=1, keepdims=True) / sizes.sum()
    bounds = (
        np.maximum(_compute_deviances(counts, sizes, proportion), -2 * sizes * np.log1p(-proportion)).sum(axis=1)
        for proportion in (pooled / 2, pooled / 8)
    )
    return np.asarray(np.minimum(*bounds))


def _compute_deviances(counts: Int64Array, sizes: Int64Array, proportion: Float64Array) -> Float64Array:
    return np.asarray(2 * (rel_entr(counts, sizes * proportion) + rel_entr(sizes - counts, sizes * (1 - proportion))))
