"""From baskets to the lattice of frequent itemsets."""
