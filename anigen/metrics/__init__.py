"""Scores for generated pictures."""
