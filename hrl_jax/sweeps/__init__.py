"""Grids of settings crossed with seeds, run in blocks on every local device."""
