"""Every option, declared once for all three interfaces. Importing this package does not load polars or numpy."""
