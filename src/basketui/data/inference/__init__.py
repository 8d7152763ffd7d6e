"""Infers the header, the layout and the column roles from the first rows of a table."""
