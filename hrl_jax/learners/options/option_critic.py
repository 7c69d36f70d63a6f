"""Tabular option-critic (Bacon, Harb and Precup 2017), with P1's two critics (its section 5.2).

Under SME targets the two critics are equal and this is the original algorithm. Its variants are settings that
are None until asked for. Each then adds a part from `option_parts`, or a level from `option_levels`.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from hrl_jax import hierarchy
from hrl_jax.core.settings import extra, setting
from hrl_jax.core.tables import assign, best, read, sample, updated_entry
from hrl_jax.exact import Execution
from hrl_jax.learners.base import Context, Decision, Learner, Spaces, Transition, only_frame
from hrl_jax.learners.options import levels as option_levels
from hrl_jax.learners.options.levels import OptionTables, junction
from hrl_jax.learners.options.targets import arrival_value, deliberated
from hrl_jax.learners.options.variants import Lesson, Part, assemble
from hrl_jax.learners.policies import boltzmann, deployed_softmax, option_execution, policy_gradient


class OptionCritic(Learner):
    """Tabular option-critic: learns options, their terminations and the choice among them."""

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

    levels: int = extra(2, low=2, high=8)  # with more, each option chooses among num_options of its own
    deliberation_cost: float | None = extra(low=0)
    ending_rate: float | None = extra(low=0)  # the termination critic's
    interest_rate: float | None = extra(low=0)
    eigen_weight: float | None = extra(low=0, high=1)
    sharing: float | None = extra(low=0, high=1)  # multi-option updates
    interrupt_rate: float | None = extra(low=0)  # learns where a guided mode interrupts

    def __post_init__(self) -> None:
        super().__post_init__()
        option_levels.check(self.num_options, self.levels, type(self.rules) is Part)

    @property
    def depth(self) -> int:  # type: ignore[override]
        return self.levels

    @property
    def rules(self) -> Part:
        return assemble(self)

    def init(self, key: jax.Array, spaces: Spaces) -> OptionTables:
        tables = OptionTables.zeros(*self.table_shape(spaces), self.num_options, self.levels)
        return self.rules.extend(tables, spaces)

    def init_memory(self, spaces: Spaces) -> hierarchy.Running:
        return hierarchy.start(*[jnp.int32(0)] * (self.levels - 1))

    def act(
        self, state: OptionTables, memory: hierarchy.Running, observation: Any, key: jax.Array, context: Context
    ) -> Decision:
        rules, running = self.rules, memory.choices[-1]
        ranks = rules.ranks(state, observation)

        def choose(key: jax.Array, level: int, above: hierarchy.Running) -> jax.Array:
            if level < self.levels - 1:
                first, worth = option_levels.children(ranks, above.choices, self.num_options)
                return first + (rules.explore(key, state, observation, worth) if context.exploring else best(worth)[0])
            preferences = read(state.preference, observation, above.choices[-1])
            if self.greedy and not context.exploring:
                return best(preferences)[0]
            return sample(key, boltzmann(preferences, self.temperature))

        here = junction(state, observation, running, ranks, self.num_options)
        masks = rules.masks(state, context.masks, (observation, running))
        step = hierarchy.step(key, memory, masks, here.terminations, choose, here.values(state.high))
        extras = rules.extras(step.running.choices[-1], state, observation, memory, masks)
        return Decision(step.action, step.running, extras, {"switches": step.switched})

    def update(
        self, state: OptionTables, batch: Transition, key: jax.Array, context: Context
    ) -> tuple[OptionTables, jax.Array]:
        rules, frame = self.rules, only_frame(batch)
        option = jax.tree.leaves(frame.extras)[0]
        here, arrival = (frame.observation, option), (frame.next_observation, option)
        discount, learning = self.discount * ~frame.terminated, frame.valid & ~context.frozen[-1]
        root_masks, option_masks = (rules.masks(state, context.targets[node], arrival) for node in (0, -1))

        there = junction(state, *arrival, rules.ranks(state, frame.next_observation), self.num_options)
        high_values, low_values = there.values(state.high), deliberated(there.values(state.low), self.deliberation_cost)
        high_target = frame.reward + discount * arrival_value(root_masks, there.terminations, high_values)
        low_target = rules.reward(state, frame, option)
        low_target += discount * arrival_value(option_masks, there.terminations, low_values)

        markov = root_masks.always[-1]
        high_rate = (1 - markov) * self.critic_rate + markov * self.me_critic_rate
        high = updated_entry(state.high, here, frame.valid, lambda old: high_rate * (high_target - old))
        low, action_value = (
            updated_entry(table, index, learning, lambda old: self.critic_rate * (low_target - old))
            for table, index in ((state.low, here), (state.action_value, (*here, frame.action)))
        )

        advantage = action_value[1] - low[1] if self.baseline else action_value[1]
        step = self.policy_rate * advantage
        preference = updated_entry(
            state.preference,
            here,
            learning,
            lambda old: step * policy_gradient(boltzmann(old, self.temperature), frame.action),
        )
        ending = frame.valid & ~frame.terminated & ~context.frozen
        stops = there.stop_steps(state, low_values, self.termination_rate, ending)

        entries = {"high": high, "low": low, "action_value": action_value, "preference": preference, **stops}
        entries = rules.revise(entries, state, Lesson(frame, option, there, advantage, option_masks, learning))
        return assign(state, **entries), high[1] + action_value[1] + entries["stop"][1]

    def execution(self, state: OptionTables, spaces: Spaces) -> Execution | None:
        if self.levels > 2 or self.interrupt_rate is not None:
            return None
        ranks = jax.vmap(self.rules.ranks, (None, 0))(state, jnp.arange(len(state.high)))
        policies = deployed_softmax(state.preference, self.temperature, self.greedy)
        return option_execution(state.high, policies, state.stop, ranks)
