"""The one training loop, evaluation, and the compiled programs that run them for a block of seeds."""
