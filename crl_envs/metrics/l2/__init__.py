"""Logs in l2logger's format, and the scores that l2metrics 3.1 gives them with its default settings."""
