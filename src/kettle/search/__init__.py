"""The search for the fastest kernel: many short episodes, each from a parent."""
