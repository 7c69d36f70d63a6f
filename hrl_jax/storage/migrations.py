"""Reading what earlier formats hold as the present one. Files change only when a sweep goes on in their folder."""

from typing import Any

import numpy as np

from hrl_jax.core.settings import INT32_MAX

FORMAT_VERSION = 2

# By these a subclass of PPO or A2C is known, since a folder has only its name.
_ON_POLICY = {"hidden", "discount", "gae_lambda", "value_weight", "max_grad_norm", "greedy"}


def _from_format_1(fields: dict[str, Any]) -> None:
    for record in fields["jobs"].values():
        settings = record["training"]["learner"]["settings"]
        record |= {"num_envs": settings.get("num_envs", 1), "code": {"env": None, "learner": None}}
        batched = record["num_envs"] * settings.get("unroll", 1) > 1
        if batched and record["training"]["framework"].get("staged") and fields["protocol"]["frames"] is None:
            record["superseded"] = "release 0.2.0 let a batch run past the end of its stage, which changes these runs"
        if (env := record["training"]["env"])["class"].startswith("hrl_jax."):
            env.setdefault("main_metric", "steps")  # grids and Minecraft did not name theirs
    trained = [record["training"]["learner"] for record in fields["jobs"].values()]
    on_policy = {learner["class"] for learner in trained if learner["settings"].keys() >= _ON_POLICY}
    for learner in (*trained, *fields["base"]["learner"].values()):
        if learner["class"] in on_policy:
            learner["settings"]["fit_actions"] = False
    for framework in fields["base"]["framework"].values():
        if framework["settings"].get("staged") is False:
            framework["settings"]["stage_episodes"] = None


def migrate_manifest(fields: dict[str, Any], version: int) -> None:
    """Brings the fields of a manifest of format `version` up to date, in place."""
    for step in [_from_format_1][version - 1 :]:
        step(fields)


def migrated_checkpoint(leaves: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 1 counted stages in episodes alone."""
    return {"0.schedule.stage_two_frame": np.full_like(leaves["0.schedule.stage_two"], INT32_MAX)} | leaves
