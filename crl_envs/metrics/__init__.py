"""Scores, as pure functions of the record."""
