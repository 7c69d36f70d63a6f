"""Gradient steps, as Stable-Baselines3 takes them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax


class TrainState(NamedTuple):
    """Parameters with their optimiser's state, which a deployed agent does without."""

    params: Any
    optimiser: Any = None

    @classmethod
    def start(cls, params: Any, optimiser: optax.GradientTransformation) -> "TrainState":
        return cls(params, optimiser.init(params))

    def step(self, optimiser: optax.GradientTransformation, gradients: Any, when: Any = True) -> "TrainState":
        """Changes nothing unless `when`."""
        updates, state = optimiser.update(gradients, self.optimiser)
        return optax.tree.where(when, TrainState(optax.apply_updates(self.params, updates), state), self)

    def descend(
        self, optimiser: optax.GradientTransformation, loss: Callable[[Any], jax.Array], when: Any = True
    ) -> tuple["TrainState", jax.Array]:
        """One `step` down the loss, and its value."""
        value, gradients = jax.value_and_grad(loss)(self.params)
        return self.step(optimiser, gradients, when), jnp.where(when, value, 0)


def clipped(max_norm: Any, optimiser: optax.GradientTransformation) -> optax.GradientTransformation:
    # On one flat vector, a step is a few operations and not a few for each layer.
    return optax.flatten(optax.chain(optax.clip_by_global_norm(max_norm), optimiser))
