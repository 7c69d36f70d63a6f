"""Environments, all with gymnax's interface."""

from hrl_jax.envs.adapters.brax_tasks import Brax
from hrl_jax.envs.adapters.craftax_games import Craftax
from hrl_jax.envs.adapters.minigrids import Navix, XMiniGrid
from hrl_jax.envs.checker import check
from hrl_jax.envs.contract import OptionalParts
from hrl_jax.envs.finite import FiniteModel
from hrl_jax.envs.goals import GoalEnv, GoalSpace, box
from hrl_jax.envs.grid.worlds import FourRooms, Grid, GridWorld
from hrl_jax.envs.minecraft.game import Minecraft
from hrl_jax.envs.minecraft.generator import crafting_world
from hrl_jax.envs.registry import make, presets
from hrl_jax.envs.robots.bodies import UR5, AntFourRooms, AntReacher, Pendulum
from hrl_jax.envs.robots.mazes import AntMaze, PointMaze
from hrl_jax.envs.robots.point import PointFourRooms, PointReacher

__all__ = [
    "UR5",
    "AntFourRooms",
    "AntMaze",
    "AntReacher",
    "Brax",
    "Craftax",
    "FiniteModel",
    "FourRooms",
    "GoalEnv",
    "GoalSpace",
    "Grid",
    "GridWorld",
    "Minecraft",
    "Navix",
    "OptionalParts",
    "Pendulum",
    "PointFourRooms",
    "PointMaze",
    "PointReacher",
    "XMiniGrid",
    "box",
    "check",
    "crafting_world",
    "make",
    "presets",
]
