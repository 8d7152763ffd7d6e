"""The exact search for the k best rules."""
