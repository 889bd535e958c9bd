"""Cards: measured evidence that a scenario tests what it claims, and the references that normalise its scores."""
