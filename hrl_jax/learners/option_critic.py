"""Tabular option-critic (Bacon, Harb and Precup 2017), with P1's two critics (its section 5.2).

Under SME targets the two critics are equal and this is the original algorithm.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from hrl_jax import hierarchy
from hrl_jax.core.settings import setting
from hrl_jax.core.tables import assign, best, read, sample
from hrl_jax.exact import Execution
from hrl_jax.learners.option_targets import Arrival, option_target, termination_gradient
from hrl_jax.learners.policies import boltzmann, deployed_softmax, epsilon_greedy, first_best, policy_gradient
from hrl_jax.learners.protocol import Context, Decision, Learner, Spaces, Transition, only_frame


class OptionTables(NamedTuple):
    high: jax.Array  # [S, O] V_hi: what an option is worth to the root, which chooses by it
    low: jax.Array  # [S, O] V_lo: the same under the options' own target
    action_value: jax.Array  # [S, O, A] Q_U
    preference: jax.Array  # [S, O, A] of the intra-option softmax
    stop: jax.Array  # [S, O] the logit of the termination β


class OptionCritic(Learner):
    """Tabular option-critic: learns options, their terminations and the choice among them."""

    depth: ClassVar[int] = 2
    has_values: ClassVar[bool] = True
    ignores_invalid: ClassVar[bool] = True

    num_options: int = setting(4, low=1, high=1024)
    discount: float = setting(0.99, low=0, high=1)
    epsilon: float = setting(0.1, low=0, high=1)  # of the choice among options
    temperature: float = setting(0.01, low=1e-6)  # of the choice among actions
    critic_rate: float = setting(0.5, low=0, high=1)
    me_critic_rate: float = setting(0.2, low=0, high=1)  # of V_hi while its target is ME
    policy_rate: float = setting(0.25, low=0)
    termination_rate: float = setting(0.25, low=0)
    baseline: bool = True  # subtract V_lo in the policy gradient
    greedy: bool = True  # deploy the best action and not a sampled one

    def init(self, key: jax.Array, spaces: Spaces) -> OptionTables:
        states, actions = self.table_shape(spaces)
        per_option = jnp.zeros((states, self.num_options), jnp.float32)
        per_action = jnp.zeros((states, self.num_options, actions), jnp.float32)
        return OptionTables(per_option, per_option, per_action, per_action, per_option)

    def init_memory(self, spaces: Spaces) -> hierarchy.Running:
        return hierarchy.start(jnp.int32(0))

    def act(
        self, state: OptionTables, memory: hierarchy.Running, observation: Any, key: jax.Array, context: Context
    ) -> Decision:
        values = read(state.high, observation)

        def choose(key: jax.Array, level: int, above: hierarchy.Running) -> jax.Array:
            if level == 0:
                return epsilon_greedy(key, values, self.epsilon) if context.exploring else best(values)[0]
            preferences = read(state.preference, observation, *above.choices)
            if self.greedy and not context.exploring:
                return best(preferences)[0]
            return sample(key, boltzmann(preferences, self.temperature))

        (running,) = memory.choices
        beta = jax.nn.sigmoid(read(state.stop, observation, running))
        guide = [best(values)[1], read(state.high, observation, running)]
        step = hierarchy.step(key, memory, context.masks, [beta], choose, guide)
        return Decision(step.action, step.running, step.running.choices[0], {"switches": step.switched})

    def update(
        self, state: OptionTables, batch: Transition, key: jax.Array, context: Context
    ) -> tuple[OptionTables, jax.Array]:
        frame = only_frame(batch)
        here, arrival = (frame.observation, frame.extras), (frame.next_observation, frame.extras)
        taken = (*here, frame.action)
        discount = self.discount * ~frame.terminated
        root_masks, option_masks = context.targets
        learning = frame.valid & ~context.frozen[0]

        beta = jax.nn.sigmoid(read(state.stop, *arrival))
        next_option, top = best(read(state.high, frame.next_observation))
        high_values = Arrival(top, read(state.high, *arrival))
        low_values = Arrival(read(state.low, frame.next_observation, next_option), read(state.low, *arrival))
        high_target = option_target(frame.reward, discount, root_masks, beta, high_values)
        low_target = option_target(frame.reward, discount, option_masks, beta, low_values)

        def moved(table: jax.Array, index: tuple[Any, ...], when: jax.Array, change: Any) -> tuple[Any, Any]:
            old = read(table, *index)
            return index, jnp.where(when, old + change(old), old)

        markov = root_masks.always[0]
        high_rate = (1 - markov) * self.critic_rate + markov * self.me_critic_rate
        high = moved(state.high, here, frame.valid, lambda old: high_rate * (high_target - old))
        low = moved(state.low, here, learning, lambda old: self.critic_rate * (low_target - old))
        action_value = moved(state.action_value, taken, learning, lambda old: self.critic_rate * (low_target - old))

        advantage = action_value[1] - low[1] if self.baseline else action_value[1]
        step = self.policy_rate * advantage
        preference = moved(
            state.preference,
            here,
            learning,
            lambda old: step * policy_gradient(boltzmann(old, self.temperature), frame.action),
        )
        gradient = termination_gradient(beta, low_values)
        stop = moved(state.stop, arrival, learning & ~frame.terminated, lambda _: self.termination_rate * gradient)

        state = assign(state, high=high, low=low, action_value=action_value, preference=preference, stop=stop)
        return state, high[1] + action_value[1] + stop[1]

    def execution(self, state: OptionTables, spaces: Spaces) -> Execution:
        return Execution(
            policies=(
                first_best(state.high)[..., None],
                deployed_softmax(state.preference, self.temperature, self.greedy),
            ),
            terminations=(jax.nn.sigmoid(state.stop)[..., None],),
            values=(state.high.max(1)[:, None, None], state.high[..., None]),
        )
