"""Optimisers as settings, and gradient steps."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax

from hrl_jax.core.errors import InputError, match_name
from hrl_jax.core.rebuild import NotStored, from_text
from hrl_jax.core.settings import setting
from hrl_jax.core.stored import stored_as
from hrl_jax.parts.schedules import Part

Optimizer: TypeAlias = Callable[[Any], optax.GradientTransformation]
"""A function from the learning rate to an optax transformation, such as `optax.adamw`."""

Metrics: TypeAlias = dict[str, Any]

_BY_NAME = {
    name: function
    for name, function in vars(optax).items()
    if inspect.isfunction(function) and next(iter(inspect.signature(function).parameters), "") == "learning_rate"
}
# These treat every weight alike, so they give the same steps on one flat vector.
_ELEMENTWISE = (optax.adam, optax.adamw, optax.rmsprop, optax.sgd)


class AdamW(Part):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019), as an `optimizer` whose numbers a grid can reach.

    Args:
        weight_decay: each step also shrinks the weights by this times the learning rate.
        b1, b2: the decay of the gradient's mean, and of its square's.
        eps: added to the root of the latter.
    """

    weight_decay: float = setting(1e-4, low=0)
    b1: float = setting(0.9, low=0, high=1)
    b2: float = setting(0.999, low=0, high=1)
    eps: float = setting(1e-8, low=0)

    def __call__(self, learning_rate: Any) -> optax.GradientTransformation:
        return optax.adamw(learning_rate, self.b1, self.b2, self.eps, weight_decay=self.weight_decay)


def as_optimizer(value: Any) -> Optimizer:
    """From a function of the learning rate, the name of one of optax's, or text such as "AdamW(b1=0.5)"."""
    if isinstance(value, Mapping) or (isinstance(value, str) and "(" in value):
        return from_text(value, {"adamw": AdamW}, "optimizer")
    if isinstance(value, str):
        value = _BY_NAME[match_name(value.strip().lower().removeprefix("optax."), _BY_NAME, "optimizer")]
    if isinstance(value, NotStored | Part) and callable(value):
        return value
    advice = "optimizer must be a function from the learning rate to an optax transformation, such as optax.adamw"
    if isinstance(value, optax.GradientTransformation):
        raise InputError(f"{advice}; leave out the call, or write lambda rate: optax.adamw(rate, ...)")
    try:
        made = value(1e-3)
    except TypeError as error:
        raise InputError(f"{advice}, not {value!r:.60}") from error
    if not isinstance(made, optax.GradientTransformation):
        raise InputError(f"{advice}; this one returns a {type(made).__name__}")
    return value


def transformation(
    optimizer: Optimizer | None, default: Optimizer, learning_rate: Any, max_grad_norm: Any = None
) -> optax.GradientTransformation:
    """What a learner takes its steps with.

    Args:
        optimizer: the learner's setting.
        default: takes its place if it is None. It must treat every weight alike.
        learning_rate: a number.
        max_grad_norm: gradients are first scaled down to this norm, if it is given.
    """
    chosen = default if optimizer is None or isinstance(optimizer, NotStored) else optimizer
    steps = chosen(learning_rate)
    if max_grad_norm is not None:
        steps = optax.chain(optax.clip_by_global_norm(max_grad_norm), steps)
    # On one flat vector, a step is a few operations and not a few for each layer.
    return optax.flatten(steps) if chosen is default or chosen in _ELEMENTWISE or type(chosen) is AdamW else steps


@stored_as(optimizer_state="optimiser")
class TrainState(NamedTuple):
    """A network's weights, with what training keeps beside them.

    Attributes:
        params: the weights.
        optimizer_state: None in a deployed agent.
        normalizer: the statistics of the observations, if the network's inputs are scaled by them.
    """

    params: Any
    optimizer_state: Any = None
    normalizer: Any = None

    @classmethod
    def start(cls, params: Any, optimizer: optax.GradientTransformation, normalizer: Any = None) -> "TrainState":
        """Before any step of `optimizer`, with these `params` and this `normalizer`."""
        return cls(params, optimizer.init(params), normalizer)

    def deployed(self) -> "TrainState":
        """Without the optimiser's state."""
        return self._replace(optimizer_state=None)

    def descend(
        self,
        optimizer: optax.GradientTransformation,
        loss: Callable[[Any], tuple[Any, Metrics]],
        when: Any = True,
        scale: Any = None,
    ) -> tuple["TrainState", Metrics]:
        """One gradient step. Returns the new state, and the metrics with the `loss` and `grad_norm` added.

        Args:
            optimizer: the one that the state was started with.
            loss: from the weights to a scalar, and a dictionary of any other metrics.
            when: a scalar; if it is false, nothing changes.
            scale: a factor on the optimiser's step.
        """
        (value, metrics), gradients = jax.value_and_grad(loss, has_aux=True)(self.params)
        updates, state = optimizer.update(gradients, self.optimizer_state, self.params)
        updates = updates if scale is None else optax.tree.scale(scale, updates)
        params = optax.tree.where(when, optax.apply_updates(self.params, updates), self.params)
        # Made to wait for the updates, which XLA computes from the old state, the new one needs no copy of it.
        # A small array's update would share this number, and round it otherwise in some sizes of block.
        failed = jnp.isnan(max(jax.tree.leaves(updates), key=jnp.size).ravel()[:1]).any()
        state = optax.tree.where(when & ~failed, state, self.optimizer_state)
        # Flattened as the optimiser does it, the compiler finds this norm only once.
        norm = optax.tree.norm(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradients)]))
        return TrainState(params, state, self.normalizer), {"loss": value, **metrics, "grad_norm": norm}
