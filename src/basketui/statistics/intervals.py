"""Confidence intervals at 95%."""

import math

type Interval = tuple[float, float]

_Z_95 = 1.959963984540054


def compute_wilson_interval(successes: int, trials: int) -> Interval:
    """Return Wilson's score interval for a proportion."""
    z_squared = _Z_95 * _Z_95
    center = successes + z_squared / 2
    margin = _Z_95 * math.sqrt(successes * (trials - successes) / trials + z_squared / 4)
    lower = (center - margin) / (trials + z_squared) if successes else 0.0
    upper = (center + margin) / (trials + z_squared) if successes < trials else 1.0
    return lower, upper


def compute_lift_interval(count: int, antecedent_count: int, consequent_count: int, total: int) -> Interval:
    """Return an interval for lift, by the delta method on its logarithm, or from Wilson's bound if `count` is 0."""
    if not count:
        return 0.0, compute_wilson_interval(0, antecedent_count)[1] * total / consequent_count
    product = antecedent_count * consequent_count
    variance = 1 / count - 1 / antecedent_count - 1 / consequent_count + 2 * count / product - 1 / total
    lift = count * total / product
    factor = math.exp(_Z_95 * math.sqrt(max(variance, 0)))
    return lift / factor, lift * factor
