"""Continual-learning methods, each of which runs in every strategy and under Stable-Baselines3."""
