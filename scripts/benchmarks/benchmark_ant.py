"""The ant beside MuJoCo in C: speed, gait and safety under random actions; and HAC's updates beside a matmul.

Run it under `taskset -c 0` for one core.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import hrl_jax as hrl
from hrl_jax.backend.tuning import Backend
from hrl_jax.envs.robots import physics
from hrl_jax.envs.robots.arena import CLEARANCE, with_xy

FRAMES = 500  # of an episode


def levys_model(env: Any) -> Any:
    """RK4 at 0.02 s with the solver run to convergence, and every limb colliding with the floor and the walls."""
    spec, edge = physics.ant_spec(), env.arena.half_width + 0.25
    spec.option.timestep, spec.option.iterations = 0.02, 100
    spec.option.integrator = physics.mujoco.mjtIntegrator.mjINT_RK4
    for geom in spec.geoms:
        geom.contype, geom.margin = int(not any(word in geom.name for word in ("foot", "floor"))), 0.01
    outer = [box for side in (edge, -edge) for box in ([side, 0, 0.25, edge], [0, side, edge, 0.25])]
    for x, y, *half in [*outer * (not isinstance(env, hrl.envs.AntMaze)), *env.arena.walls]:
        box = physics.mujoco.mjtGeom.mjGEOM_BOX
        spec.worldbody.add_geom(type=box, pos=[x, y, 1], size=[*half, 1], contype=0, conaffinity=1)
    return spec.compile()


def in_c(env: Any, starts: np.ndarray, actions: np.ndarray) -> np.ndarray:
    model, positions = levys_model(env), np.empty((*actions.shape[:2], 15))
    for episode in range(actions.shape[1]):
        data = physics.mujoco.MjData(model)
        data.qpos[:] = starts[episode]
        for frame, action in enumerate(actions[:, episode]):
            data.ctrl[:] = env.gear * action
            physics.mujoco.mj_step(model, data, round(np.prod(env.frame) / model.opt.timestep))
            positions[frame, episode] = data.qpos
    return positions


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return jax.block_until_ready(function(*arguments)), time.perf_counter() - started


def gait(env: Any, positions: np.ndarray, seconds: float) -> dict[str, Any]:
    places, heights, arena = positions[..., :2], positions[..., 2], env.arena
    gaps = (np.abs(places[..., None, :] - arena.walls[:, :2]) - arena.walls[:, 2:]).max(-1).min(-1, initial=np.inf)
    strides = np.linalg.norm(np.diff(places, axis=0), axis=-1)
    return {
        "frames": f"{heights.size:,}",
        "frames/s": f"{heights.size / seconds:,.0f}",
        "stride": f"{strides.mean():.3f}",
        "height": f"{heights.mean():.3f}",
        "lowest": f"{heights.min():.2f}",
        "upside down": f"{((positions[..., 4:6] ** 2).sum(-1) > 0.5).mean():.2%}",
        "against a wall": f"{(gaps < CLEARANCE + 0.01).mean():.1%}",
        "past a wall": ((gaps < 0) | (np.abs(places - arena.centre) > arena.half_width).any(-1)).sum()
        + (strides > 2 * CLEARANCE + 1).sum(),
        "NaN": np.isnan(positions).any(-1).sum(),
    }


def beside_a_wall(env: Any, key: jax.Array, state: Any) -> Any:
    """From anywhere in a maze, moved as far as walls allow in a random direction."""
    place_key, direction_key = jax.random.split(key)
    place, push = env.arena.place(place_key), 100 * jax.random.normal(direction_key, (2,))
    position = with_xy(state.body.position, env.arena.confine(place, place + push, push)[0])
    return state.replace(body=state.body._replace(position=position))


def stepping(env: Any, frames: int, width: int, at_walls: bool) -> dict[str, dict[str, Any]]:
    rng, params = np.random.default_rng(0), env.default_params

    def episode(key: jax.Array, actions: jax.Array) -> jax.Array:
        def frame(state: Any, action: jax.Array) -> tuple[Any, jax.Array]:
            return env.step_env(key, state, action, params)[1], state.body.position

        first = env.reset_env(key, params)[1]
        return jax.lax.scan(frame, beside_a_wall(env, key, first) if at_walls else first, actions)[1]

    rounds = -(-frames // (FRAMES * width))
    keys = jax.random.split(jax.random.key(0), (rounds, width))
    actions = rng.uniform(-1, 1, (rounds, FRAMES, width, 8)).astype(np.float32)
    rows = {}
    for name, tuned in (("from a tape", True), ("in XLA's kernels", False)):
        backend = Backend(tuple(jax.devices()[:1]), tuned)
        with backend.tracing():
            lowered = jax.jit(jax.vmap(episode, (0, 1), 1)).lower(keys[0], actions[0])
        play, compiling = timed(lowered.compile, backend.compiler_options(lowered))
        inputs = list(zip(keys, actions, strict=True))[: rounds if tuned else -(-rounds // 10)]
        played, seconds = zip(*(timed(play, *each) for each in inputs), strict=True)
        rows[f"{env.physics} {name}"] = gait(env, np.concatenate(played, 1), sum(seconds))
        rows[f"{env.physics} {name}"]["compile s"] = f"{compiling:.1f}"
    if at_walls:  # in C the legs would begin inside them
        return rows
    return rows | {"MuJoCo in C": gait(env, *timed(in_c, env, np.asarray(played[0][0]), actions[0, :, :16]))}


def updates() -> None:
    """The point mass costs nothing to step, so its training time is that of sampling and updates."""
    learner, square = hrl.HAC(learning_starts=0), jnp.ones((1024, 1024))
    runs = hrl.sweep(learner, "point-reacher", seeds=1, frames=51_200, evals=0)
    products = 0
    for pair in runs.agent().state.levels:
        actor, critic = ([leaf.size for leaf in jax.tree.leaves(each.params) if leaf.ndim == 2] for each in pair)
        # Each network runs once for the target and three times to learn, less its first layer's input gradient.
        products += 4 * sum(actor) - actor[0] + 6 * sum(critic) - critic[0]
    samples = runs.timing.frames / (learner.num_envs * learner.unroll) * learner.gradient_steps * learner.batch_size
    ours = 2 * products * samples / runs.timing.train_s
    peak = 2 * 1024**3 / min(timed(jnp.matmul, square, square)[1] for _ in range(30))
    print(f"Updates: {ours / 1e9:.0f} GFLOP/s, {ours / peak:.0%} of a 1,024-square matmul's {peak / 1e9:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=16, help="ants stepped together")
    parser.add_argument("--physics", default="mjx")
    parser.add_argument("--env", default="ant-fourrooms")
    parser.add_argument("--at-walls", action="store_true", help="in a maze, begin each episode against a wall")
    arguments = parser.parse_args()
    env = hrl.envs.make(arguments.env).replace(physics=arguments.physics)
    rows = stepping(env, arguments.frames, arguments.width, arguments.at_walls)
    print(jax.devices()[0].device_kind, hrl.analysis.to_markdown(pd.DataFrame(rows).T.rename_axis("physics")), sep="\n")
    updates()


if __name__ == "__main__":
    main()
