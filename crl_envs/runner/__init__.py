"""The one runner: exact budgets, evaluation on fixed seeds, and recording below the agent."""
