"""Each learner's values, in an environment of one state."""

import numpy as np
from helpers import CONTINUOUS

from hrl_jax.core.random import seed_key
from hrl_jax.learners.flat.batches import Inputs

SEEN, ONE_HOT = np.zeros(1, np.int32), np.ones((1, 1))


def of_its_own_action(agent):
    action = agent(agent.init(), SEEN[0], seed_key(0))[0]
    return agent.learner._values(agent.state.networks.pair.params[1], ONE_HOT, action[None], agent.spaces)


CRITICS = {
    "actor-critic": lambda agent: [agent.state.value],
    "option-critic": lambda agent: agent.state[:3],
    "q-learning": lambda agent: [agent.state.action_value],
    "tree-q": lambda agent: [agent.state.action_values[0]],
    "a2c": lambda agent: heads(agent, "critic", "value"),
    "ppo": lambda agent: heads(agent, "critic", "value"),
    "pqn": lambda agent: heads(agent, "critic", "values"),
    **dict.fromkeys(
        CONTINUOUS,
        of_its_own_action,
    ),
    "dqn": lambda agent: agent.learner.values(agent.state.online.params, SEEN, agent.spaces),
    "subtask-graph": lambda agent: agent.learner.values(agent.state.task.online.params, SEEN, agent.spaces),
    "deep-option-critic": lambda agent: agent.learner._values(agent.state.critic.online.params, ONE_HOT, agent.spaces),
    "feudal": lambda agent: agent.learner._perceive(agent.state.network.params, SEEN, agent.spaces).values,
    "proximal-option-critic": lambda agent: [
        heads(agent, "critic", "option_values"),
        heads(agent, "root", "root_values"),
    ],
    "skill-chaining": lambda agent: [
        agent.learner._values(name, agent.state.critic.online.params, np.ones(1), agent.spaces)[0]
        for name in ("root", "options")
    ],
}


def heads(agent, network, head):
    return agent.learner._run(network, agent.state.params, Inputs(ONE_HOT), agent.spaces)[1][head]
