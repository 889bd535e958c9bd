"""Ways to run a model on batches of NumPy arrays: through autograd, or in closed form for the built-in MLPs."""
