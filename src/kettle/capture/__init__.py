"""Turning the slow parts of a running model into problems."""
