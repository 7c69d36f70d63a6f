"""The equations that every form of option-critic shares (P1, 5.2)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hrl_jax import hierarchy


class Arrival(NamedTuple):
    """One critic's values in the state that a frame reached."""

    leave: Any  # of the option that the root would choose there
    stay: Any  # of the running option


def option_target(reward: Any, discount: Any, masks: hierarchy.Masks, beta: Any, values: Arrival) -> Any:
    """r + γ(β̂ V(s′, best option) + (1 − β̂) V(s′, running option))."""
    return reward + discount * arrival_value(masks, [beta], values)


def arrival_value(masks: hierarchy.Masks, terminations: Sequence[Any], values: Sequence[Any]) -> Any:
    return hierarchy.continuation(hierarchy.interrupts(masks, terminations, values), values)


def termination_gradient(beta: Any, values: Arrival) -> Any:
    """The derivative of the value of arriving in s′ with respect to the termination logit there."""
    return beta * (1 - beta) * (values.leave - values.stay)


def deliberated(values: Sequence[Any], cost: Any) -> list[Any]:
    """The values with a deliberation cost (Harb et al. 2018) on every way of leaving the running option."""
    return list(values) if cost is None else [*(value - cost for value in values[:-1]), values[-1]]
