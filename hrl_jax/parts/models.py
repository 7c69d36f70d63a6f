"""A network under a learner's named heads, for single frames and for sequences."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hrl_jax.core.errors import InputError
from hrl_jax.parts.networks import Network, Style
from hrl_jax.parts.observations import Encoder, Normalizer

_HEADS = "Einsum_0"  # the stored name of their layer, whose weights have a row for each output


class _Layers(nn.Module):
    model: Any

    @nn.compact
    def __call__(self, features: Any, carry: Any, ended: Any) -> tuple[Any, jax.Array]:
        model, network = self.model, self.model.network
        x = network.embed(features, model.axes(features), model.style)

        def frame(_: nn.Module, carry: Any, inputs: Any) -> tuple[Any, Any]:
            after, embedding = _Recurrence(network, name="recurrence")(carry, inputs[0])
            return jax.vmap(forget, (None, 0, 0))(model.initial_carry(), after, inputs[1]), (after, embedding)

        if network.recurrent and ended is None:
            carry, x = _Recurrence(network, name="recurrence")(carry, x)
        elif network.recurrent:
            over_time = nn.scan(frame, variable_broadcast="params", split_rngs={"params": False})
            carry, x = over_time(self, carry, (x, ended))[1]
        # With its few outputs as rows, the last layer's gradient fills a CPU's vectors.
        shape, initializers = (sum(model.sizes), x.shape[-1]), model.style.initializers(x.shape[-1], head=True)
        return carry, nn.Einsum(shape, "...i,oi->...o", name=_HEADS, **initializers)(x)


class _Recurrence(nn.Module):
    network: Any

    @nn.compact
    def __call__(self, carry: Any, inputs: Any) -> tuple[Any, jax.Array]:
        return self.network.recur(carry, inputs)


def forget(initial: Any, carry: Any, ended: jax.Array) -> Any:
    return jax.tree.map(lambda new, old: jnp.where(ended, new, old), initial, carry)


@dataclasses.dataclass(frozen=True)
class Model:
    """A network with linear heads. It holds no weights, and is cheap to make wherever it is needed.

    Args:
        network: the torso.
        encoder: knows the observation space.
        heads: the shape of each head's output, by name.
        style: the activation, and how the weights start.
    """

    network: Network
    encoder: Encoder
    heads: Mapping[str, tuple[int, ...]]
    style: Style = dataclasses.field(default_factory=Style)

    @property
    def sizes(self) -> list[int]:
        """The outputs of each head."""
        return list(map(math.prod, self.heads.values()))

    def features(self, observation: Any, normalizer: Normalizer | None = None) -> Any:
        """What the network takes, from an `observation` with any leading axes and the `normalizer` to scale it by."""
        return self.network.features(self.encoder, observation, normalizer)

    def _blank(self) -> Any:
        return self.features(jax.tree.map(jnp.zeros_like, self.encoder.example))

    def axes(self, features: Any) -> int:
        """How many leading axes `features` have."""
        return jnp.ndim(jax.tree.leaves(features)[0]) - jax.tree.leaves(self._blank())[0].ndim

    def initial_carry(self) -> Any:
        """What the network remembers at the start of an episode; empty if it is feed-forward."""
        return self.network.initial_carry(self._blank()) if self.network.recurrent else ()

    def init(self, key: jax.Array) -> Any:
        """New weights, drawn with `key`."""
        name = type(getattr(self.network, "module", self.network)).__name__
        try:
            variables = _Layers(self).init(key, self._blank(), self.initial_carry(), None)
            if others := sorted(variables.keys() - {"params"}):
                raise InputError(f"the network {name} keeps {others[0]}, and only params can be trained; use LayerNorm")
            if not type(self.network).__module__.startswith("hrl_jax.") or hasattr(self.network, "module"):
                self.step(variables, self._blank(), self.initial_carry())  # such as dropout, which fails only here
        except InputError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.160}"
            shapes = jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", self.encoder.example)
            raise InputError(f"the network {name} cannot take one observation of {shapes} ({cause})") from error
        return variables

    def step(self, params: Any, features: Any, carry: Any, ended: Any = None) -> tuple[Any, dict[str, jax.Array]]:
        """The carry after each frame, and each head's output for it.

        Args:
            params: the weights.
            features: of single frames, with any leading axes; or, with `ended`, of sequences [time, batch, ...].
            carry: from before each frame, or from before each sequence.
            ended: [time, batch] the frames after which an episode ends, and the network forgets.
        """
        applied: Any = _Layers(self).apply(params, features, carry, ended)
        carry, outputs = applied
        parts = jnp.split(outputs, np.cumsum(self.sizes)[:-1], -1)
        return carry, {
            name: part.reshape((*part.shape[:-1], *shape))
            for (name, shape), part in zip(self.heads.items(), parts, strict=True)
        }

    def __call__(self, params: Any, features: Any) -> dict[str, jax.Array]:
        """Each head's output, for a feed-forward network with the weights `params`, and these `features`."""
        return self.step(params, features, ())[1]


def map_heads(function: Callable[[jax.Array], jax.Array], params: Any) -> Any:
    """A model's `params`, with `function` applied to the weights and the biases of its heads: a row for each output."""
    return {"params": params["params"] | {_HEADS: jax.tree.map(function, params["params"][_HEADS])}}
