"""MiniGrid tasks that share one pair of spaces, and tella's curricula of them."""
