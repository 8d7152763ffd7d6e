"""Association rules: generation from the lattice, measures, filters and findings."""
