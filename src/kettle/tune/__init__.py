"""Finding the fastest values for the constants that a candidate names."""
