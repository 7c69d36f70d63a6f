"""The equations that tabular and deep option-critic share (P1, 5.2)."""

from typing import Any, NamedTuple

from hrl_jax import hierarchy


class Arrival(NamedTuple):
    """One critic's values in the state that a frame reached."""

    leave: Any  # of the option that the root would choose there
    stay: Any  # of the running option


def option_target(reward: Any, discount: Any, masks: hierarchy.Masks, beta: Any, values: Arrival) -> Any:
    """r + γ(β̂ V(s′, best option) + (1 − β̂) V(s′, running option))."""
    return reward + discount * hierarchy.continuation(hierarchy.interrupts(masks, [beta], values), values)


def termination_gradient(beta: Any, values: Arrival) -> Any:
    """The derivative of the value of arriving in s′ with respect to the termination logit there."""
    return beta * (1 - beta) * (values.leave - values.stay)
