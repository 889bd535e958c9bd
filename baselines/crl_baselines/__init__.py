"""Baseline agents for continual reinforcement learning."""
