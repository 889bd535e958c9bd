"""The run folder: plain, versioned data from which every score derives."""
