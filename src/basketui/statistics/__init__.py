"""Distributions, significance tests and confidence intervals, with no knowledge of baskets."""
