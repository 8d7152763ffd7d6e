"""Itemsets that distinguish groups of baskets: contrast sets and treatments."""
