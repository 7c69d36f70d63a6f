"""Environments, all with gymnax's interface."""

from hrl_jax.envs.checker import check
from hrl_jax.envs.finite import FiniteModel
from hrl_jax.envs.grid import FourRooms, Grid, GridWorld
from hrl_jax.envs.minecraft import Minecraft
from hrl_jax.envs.registry import make, presets

__all__ = ["FiniteModel", "FourRooms", "Grid", "GridWorld", "Minecraft", "check", "make", "presets"]
