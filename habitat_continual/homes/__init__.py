"""A seeded generator of furnished homes."""
