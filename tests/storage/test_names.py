"""Stored names are part of the format. After a renaming, declare the old name with `stored_as`.

Run this file to pin the names of something new.
"""

import json
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pytest
from helpers import BUILT_IN, Counter, Tape, small, small_task, spaces_of

import hrl_jax as hrl
from hrl_jax.core.describe import describe
from hrl_jax.core.random import seed_key
from hrl_jax.core.rebuild import rebuilt
from hrl_jax.core.stored import named_leaves
from hrl_jax.parts.schedules import Elapsed
from hrl_jax.training.logs import Log
from hrl_jax.training.loop import Run

PINNED = Path(__file__).with_name("stored-names.json")
VARIED = {
    "variants": hrl.OptionCritic(ending_rate=1, interest_rate=1, interrupt_rate=1),
    "networks": small("ppo", network="gru"),
    "exploring": hrl.QLearning(n_step=2, double=True, zeta=2, bonus="count"),
    "parts": [
        hrl.bonuses.Count(),
        hrl.bonuses.RND(),
        hrl.bonuses.Rises(),
        hrl.Linear(0, 1),
        hrl.Phase(),
        hrl.Framework(),
        hrl.parts.AdamW(),
        hrl.networks.MLP(),
        hrl.networks.Conv(),
        hrl.networks.GRU(),
    ],
}


def stored_names(name):
    if name == "parts":
        return [
            *(f"{each['class']}.{field}" for each in describe(VARIED[name]) for field in each["settings"]),
            *Run._fields,
            *Log._fields,
        ]
    learner = VARIED.get(name) or small(name)
    spaces = spaces_of("gymnax:Breakout-MinAtar" if name == "networks" else small_task(name))
    learner, description = learner.resolved(spaces), describe(learner)
    learner = learner.at(Elapsed(0, 0, 1))
    trees = jax.eval_shape(lambda: {"state": learner.init(seed_key(0), spaces), "memory": learner.init_memory(spaces)})
    return [description["class"], *sorted(description["settings"]), *named_leaves(trees)]


@pytest.mark.parametrize("name", [*BUILT_IN, *VARIED])
def test_no_stored_name_changes(name):
    assert stored_names(name) == json.loads(PINNED.read_text())[name].split()


def test_a_folder_outlasts_the_renaming_of_a_class_a_setting_and_an_array(tmp_path):
    class Old(NamedTuple):
        total: jax.Array

    @hrl.stored_as(count="total")
    class New(NamedTuple):
        count: jax.Array

    def adder(name, setting, state):
        def update(self, old, batch, key, context):
            return state(old[0] + getattr(self, setting)), 0.0

        members = {"__annotations__": {setting: float}, setting: 1.0, "__module__": __name__, "update": update}
        return type(name, (Tape,), members | {"init": lambda *_: state(jnp.float32(0))}, abstract=True)

    runs = hrl.sweep(adder("Adder", "step", Old)(step=2), Counter(), seeds=1, frames=24, evals=0, out=tmp_path)
    renamed = hrl.stored_as("Adder", stride="step")(adder("Counting", "stride", New))
    learner = rebuilt(runs.record(runs.settings[0])["training"]["learner"])
    assert learner == renamed(stride=2)
    assert hrl.load(tmp_path).agent(env=Counter()).state.count == 4
    assert hrl.sweep(learner, Counter(), seeds=1, frames=48, evals=0, out=tmp_path).agent().state.count == 8


if __name__ == "__main__":
    PINNED.write_text(
        json.dumps({name: " ".join(stored_names(name)) for name in [*BUILT_IN, *VARIED]}, indent=1) + "\n"
    )
