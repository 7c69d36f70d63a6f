"""The command that lists what can be named."""

from typing import Any

import hrl_jax as hrl


def list_names() -> None:
    """Show the learners, environments, frameworks and modes."""

    def defaults(part: Any) -> str:
        return " ".join(
            f"{name}={getattr(part, name)}" for name in part.names() if name not in ("grid", "jumps", "layout")
        )

    def changed(env: Any) -> str:
        return f"task={env.task}" if isinstance(env, hrl.envs.Minecraft) and env != type(env)() else defaults(env)

    frameworks = hrl.hierarchy.FRAMEWORKS
    sections = {
        "Learners": {name: defaults(learner()) for name, learner in sorted(hrl.learners.LEARNERS.items())},
        "Tuned learners": {name: f"{each.label()} {defaults(each)}" for name, each in hrl.learners.PRESETS.items()},
        "Environments": {name: changed(hrl.envs.make(name)) for name in hrl.envs.presets()}
        | {
            "MAP.toml": "a map, or a Minecraft task, of your own",
            "crafting:DEPTH:SEED": "a Minecraft task that is drawn at random, such as crafting:10:0",
            "gymnax:ID": "any of gymnax's, such as gymnax:CartPole-v1",
            "brax:NAME": "any of Brax's, such as brax:hopper",
            "craftax:classic, :full": 'with the extra "craftax"',
            "xminigrid:ID, navix:ID": 'with the extra "minigrid", such as xminigrid:DoorKey-5x5',
            "module:Class": "your own; a learner or a network is named in the same way",
        },
        "Networks (--set network=NAME)": {
            each.__name__.lower(): defaults(each()) for each in (hrl.networks.MLP, hrl.networks.Conv, hrl.networks.GRU)
        },
        "Bonuses (--set bonus=NAME)": {
            each.__name__.lower(): defaults(each()) for each in (hrl.bonuses.Count, hrl.bonuses.Rises, hrl.bonuses.RND)
        },
        "Frameworks (behaviour/target/deployment)": {
            name: each.replace(name="").label for name, each in frameworks.items()
        },
        "Modes": {
            "sme": "a subtask runs until it terminates",
            "me": "its caller chooses again every frame",
            "guided": "its caller chooses again where that has the higher value",
        },
    }
    for title, entries in sections.items():
        print(title, *(f"  {name:<25}{text}".rstrip() for name, text in entries.items()), sep="\n")
