"""Checks of a rule against the source lines, held-out baskets and subgroups."""
