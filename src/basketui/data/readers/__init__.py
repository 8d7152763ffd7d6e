"""One module per file format. A reader turns a file into a `SourceTable`, and knows nothing of baskets."""
