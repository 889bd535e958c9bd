"""Scenarios as frozen data: the model, its schedules, and the forms it is read from and written to."""
