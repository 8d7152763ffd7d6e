"""Small sample files, and the generator of synthetic receipts."""
