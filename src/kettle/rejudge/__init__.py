"""Judging the submissions of a stored run again."""
