"""Loading and mining on Dask workers, which run the same loader and the same miners as one machine."""
