"""The run folder: a manifest, and one file for each block of runs."""
