"""What deep learners are made of: networks, distributions, optimisers, schedules, replay and returns."""

from hrl_jax.parts.arrays import batched_index, masked_mean
from hrl_jax.parts.distributions import Categorical, Gaussian, PolicyHead
from hrl_jax.parts.models import Model
from hrl_jax.parts.networks import Style
from hrl_jax.parts.observations import Encoder, Normalizer
from hrl_jax.parts.optimizers import AdamW, TrainState, transformation
from hrl_jax.parts.replay import Frame, Replay, RingBuffer
from hrl_jax.parts.returns import advantages, lambda_returns, n_step_returns

__all__ = [
    "AdamW",
    "Categorical",
    "Encoder",
    "Frame",
    "Gaussian",
    "Model",
    "Normalizer",
    "PolicyHead",
    "Replay",
    "RingBuffer",
    "Style",
    "TrainState",
    "advantages",
    "batched_index",
    "lambda_returns",
    "masked_mean",
    "n_step_returns",
    "transformation",
]
