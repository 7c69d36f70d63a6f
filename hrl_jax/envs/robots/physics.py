"""Rigid bodies under MJX or Brax. This module is imported only when one of them is first simulated."""

import contextlib
import functools
import importlib.util
import io
import logging
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from jax import lax

from hrl_jax.backend.tape.playing import on_tape
from hrl_jax.core.tables import ROW_BY_ROW
from hrl_jax.envs.robots.arena import ROBOTS

with contextlib.redirect_stdout(io.StringIO()):  # MJX prints which of its optional backends are missing
    import mujoco
    from mujoco import mjx

# MuJoCo would append its warnings to MUJOCO_LOG.TXT in the working folder.
if mujoco.get_mju_user_warning() is None:
    mujoco.set_mju_user_warning(logging.getLogger("mujoco").warning)

Step = Callable[[Any, jax.Array], Any]
"""From a `Body` and controls to the `Body` one physics step later."""

_SPRING_STEP = 0.005
_SPRING_GEAR = 3  # times MJX's: Brax's springs damp the joints much more


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Models are cached, so they must hold no tracer."""
    with jax.ensure_compile_time_eval(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Brax System, pi")
        yield


def _in_full_precision(function: Callable[..., Any]) -> Any:
    """Jitted. By default a GPU or TPU rounds a product's factors to 10 or 7 bits, and then bodies move otherwise."""

    @functools.partial(jax.jit, static_argnums=0)
    def precise(may_use_tapes: bool, *arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return lambda *arguments: precise(ROW_BY_ROW.get(), *arguments)


def _simulation(function: Callable[..., Any]) -> Any:
    """Traced once, within `_in_full_precision`, and played from a tape by a tuned CPU."""
    return on_tape(jax.jit(function, inline=True))


def ant_spec() -> Any:
    """Brax's ant with a torso that collides, and with motors that take torques."""
    package: Any = importlib.util.find_spec("brax")
    spec = mujoco.MjSpec.from_file(str(Path(package.origin).with_name("envs") / "assets" / "ant.xml"))
    spec.geom("torso_geom").contype = 1
    for motor in spec.actuators:
        motor.gear[0], motor.ctrllimited = 1, False
    return spec


def ant_model(seconds: float) -> Any:
    """Contacts are soft enough for one Newton iteration. With stiff ones it throws the ant onto its back."""
    model = ant_spec().compile()
    model.opt.timestep, model.opt.iterations, model.opt.ls_iterations = seconds, 1, 4
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_EULERDAMP
    model.geom_solimp[:, :2] = model.jnt_solimp[:, :2] = 0.6
    model.geom_margin[:] = 0.01
    return model


def ur5_model() -> Any:
    return mujoco.MjModel.from_xml_path(str(ROBOTS / "ur5.xml"))


@functools.cache
def mjx_step(build: Callable[..., Any], *arguments: Any) -> Step:
    with building():
        source = build(*arguments)
        model, blank = mjx.put_model(source), mjx.make_data(source)

    @_in_full_precision
    @_simulation
    def step(body: Any, controls: jax.Array) -> Any:
        data = blank.replace(qpos=body.position, qvel=body.velocity, qacc_warmstart=body.acceleration, ctrl=controls)
        data = mjx.step(model, data)
        return body._replace(position=data.qpos, velocity=data.qvel, acceleration=data.qacc_warmstart)

    return step


@functools.cache
def spring_ant_step(seconds: float) -> Step:
    from brax.io import mjcf
    from brax.spring import pipeline

    with building():
        spec = ant_spec()
        spec.option.timestep = _SPRING_STEP
        system = mjcf.loads(spec.to_xml())

    init, substep = (_simulation(functools.partial(each, system)) for each in (pipeline.init, pipeline.step))

    @_in_full_precision
    def step(body: Any, torques: jax.Array) -> Any:
        first, steps = init(body.position, body.velocity), round(seconds / _SPRING_STEP)
        state = lax.fori_loop(0, steps, lambda _, state: substep(state, _SPRING_GEAR * torques), first)
        return body._replace(position=state.q, velocity=state.qd)

    return step


def _for_system(function: Callable[..., Any], system: Any) -> Callable[..., Any]:
    """A pipeline's `init` or `step`, which is a `_simulation` unless a task changes its system or asks to debug."""
    usual = _simulation(lambda *arguments: function(system, *arguments))
    return lambda given, *rest: usual(*rest[:-1]) if given is system and not rest[-1] else function(given, *rest)


@functools.cache
def brax_env(task: str, backend: str | None) -> Any:
    from brax import envs

    with building():
        env: Any = envs.get_environment(task, **{"backend": backend} if backend else {})
    if pipeline := getattr(env, "_pipeline", None):  # Brax has no public way to its physics
        init, step = (_for_system(each, env.sys) for each in (pipeline.init, pipeline.step))
        env._pipeline = types.SimpleNamespace(init=init, step=step)
    # Traced once and not at every use. Jit also copies the dictionaries of a state, which Brax writes into.
    env.reset, env.step = map(_in_full_precision, (env.reset, env.step))
    return env


def brax_tasks() -> list[str]:
    from brax import envs

    return list(envs._envs)  # Brax has no public list
