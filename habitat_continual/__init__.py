"""Continual tasks in 3D scenes, on habitat-sim or on an embedded simulator."""
