"""Environments, all with gymnax's interface."""

from hrl_jax.envs.brax_adapter import Brax
from hrl_jax.envs.checker import check
from hrl_jax.envs.finite import FiniteModel
from hrl_jax.envs.goals import GoalEnv, GoalSpace, box
from hrl_jax.envs.grid import FourRooms, Grid, GridWorld
from hrl_jax.envs.minecraft import Minecraft
from hrl_jax.envs.point import PointFourRooms, PointReacher
from hrl_jax.envs.registry import make, presets
from hrl_jax.envs.robots import UR5, AntFourRooms, AntReacher, Pendulum

__all__ = [
    "UR5",
    "AntFourRooms",
    "AntReacher",
    "Brax",
    "FiniteModel",
    "FourRooms",
    "GoalEnv",
    "GoalSpace",
    "Grid",
    "GridWorld",
    "Minecraft",
    "Pendulum",
    "PointFourRooms",
    "PointReacher",
    "box",
    "check",
    "make",
    "presets",
]
