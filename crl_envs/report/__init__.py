"""Scores for people: console tables, CSV, figures, the HTML page, TensorBoard and GIFs."""
