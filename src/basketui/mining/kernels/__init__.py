"""Inner counting loops: typed Python over flat arrays, compiled by numba."""
