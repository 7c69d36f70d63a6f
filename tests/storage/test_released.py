"""Folders that release 0.2.0 wrote. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import BUILT_IN, slow
from released import CASES, contents

import hrl_jax as hrl

RELEASED = Path(__file__).with_name("release-0.2.0")
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
QUICK = ("option-critic", "ppo-continuous", "q-learning", "unfinished")


def assert_holds(runs, expected):
    found = contents(runs)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=1e-4, err_msg=name)


def test_every_learner_has_a_folder():
    assert set(BUILT_IN) <= set(CASES) == {path.name for path in RELEASED.iterdir() if path.is_dir()}


@pytest.mark.parametrize("case", [case if case in QUICK else slow(case) for case in CASES])
def test_a_folder_opens_whole_and_its_agents_act_as_they_did(case):
    assert_holds(hrl.load(RELEASED / case), EXPECTED[case])
