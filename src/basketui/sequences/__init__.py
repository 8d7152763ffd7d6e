"""Sequential pattern mining: what customers buy next."""
