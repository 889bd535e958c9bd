"""Submit, verify, rank and publish results."""
