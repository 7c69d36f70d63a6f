"""Goal-conditioned robots, and their physics."""
