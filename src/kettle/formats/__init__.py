"""Other benchmarks' files, translated into ordinary problems and candidates."""
