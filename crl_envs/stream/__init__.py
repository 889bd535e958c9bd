"""Play a scenario: the cursor, the shared spaces, and the single and vector Gymnasium envs."""
