"""What a deep learner's `network` can be, besides a flax module of your own."""

from hrl_jax.parts.networks import GRU, MLP, Conv, Module, Network

__all__ = ["GRU", "MLP", "Conv", "Module", "Network"]
