"""The robots of Levy et al. (2019): an ant in two arenas, an arm and a pendulum."""

from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jax import lax
from scipy.spatial.transform import Rotation

from hrl_jax.core.random import split
from hrl_jax.core.settings import added, setting
from hrl_jax.envs.contract import MAX_STEPS
from hrl_jax.envs.goals import GoalEnv, GoalSpace, GoalState, box, first_acceptable, symlog
from hrl_jax.envs.robots.arena import FOUR_ROOMS, REACHER, Arena, ArenaEnv, with_xy


class Body(NamedTuple):
    position: jax.Array  # MuJoCo's qpos
    velocity: jax.Array  # qvel
    acceleration: jax.Array  # where the constraint solver starts from

    @classmethod
    def at_rest(cls, position: jax.Array, freedoms: int) -> "Body":
        return cls(position, *[jnp.zeros(freedoms, jnp.float32)] * 2)


def _uniform(key: jax.Array, low: Any, high: Any) -> jax.Array:
    return jax.random.uniform(key, np.shape(low), jnp.float32, np.float32(low), np.float32(high))


ANT_POSE = np.array([0, 0, 0.55, 1, 0, 0, 0, 0, 1, 0, -1, 0, -1, 0, 1], np.float32)


def _ant_subgoal(state: jax.Array) -> jax.Array:
    return jnp.concatenate([state[:2], jnp.minimum(state[2:3], 1), jnp.clip(state[15:17], -3, 3)])


class Ant(ArenaEnv):
    """The state is 15 positions and 14 velocities. A goal is the torso's place, and a subgoal adds its velocity."""

    actions: ClassVar[spaces.Box] = box([-1] * 8, 1)
    subgoals: ClassVar[GoalSpace]
    frame: ClassVar[tuple[int, float]] = 10, 0.03  # physics steps, and the seconds of each

    gear: float = setting(16.0, low=0, high=32)
    physics: Literal["mjx", "spring"] = "mjx"
    egocentric: bool = added(setting(True))

    def __init_subclass__(cls, arena: Arena | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if arena is None:  # it keeps its parent's
            return
        edge, near, slow = arena.half_width, arena.tolerance, arena.speed_tolerance
        bounds, speed = np.array([edge, edge, *[np.inf] * 27]), [0.2, 0.2, np.inf, np.inf, np.inf]
        low, high, tolerance = [-edge, -edge, 0, -3, -3], [edge, edge, 1, 3, 3], [near, near, 0.2, slow, slow]
        cls.arena, cls.states = arena, box(-bounds, bounds)
        cls.goals = GoalSpace(lambda state: state[:3], low[:3], high[:3], tolerance[:3], speed[:3])
        cls.subgoals = GoalSpace(_ant_subgoal, low, high, tolerance, speed)

    def begin(self, key: jax.Array, params: Any) -> tuple[Body, jax.Array]:
        place_key, height_key = split(key)
        start, goal = self.arena.start_and_goal(place_key)
        body = Body.at_rest(with_xy(jnp.asarray(ANT_POSE), start), 14)
        return body, jnp.append(goal, _uniform(height_key, 0.45, 0.55))

    def move(self, key: jax.Array, state: GoalState, action: jax.Array, params: Any) -> Body:
        from hrl_jax.envs.robots import physics

        steps, seconds = self.frame
        if self.physics == "mjx":
            step = physics.mjx_step(physics.ant_model, seconds)
        else:  # in one go: making its state again from the joints every few steps spins the ant up
            step, steps = physics.spring_ant_step(steps * seconds), 1

        def confined_step(_: Any, before: Body) -> Body:
            body = step(before, self.gear * action)
            position, velocity = self.arena.confine(before.position, body.position[:2], body.velocity[:2])
            return body._replace(position=with_xy(body.position, position), velocity=with_xy(body.velocity, velocity))

        body = lax.fori_loop(0, steps, confined_step, state.body)
        return body._replace(position=self.teleported(key, state, body.position, params))

    def vector(self, body: Body) -> jax.Array:
        return jnp.concatenate([body.position, body.velocity])

    def view(self, state: jax.Array, goal: jax.Array, space: GoalSpace, lowest: bool) -> jax.Array:
        """The input of a network that pursues a goal.

        Walking is the same at every heading, so if `egocentric` the lowest level sees in the ant's own frame of
        reference, and higher levels see the positions of the ant and its goal in the arena.

        Args:
            state, goal, space, lowest: as in `GoalEnv.view`.
        """
        if not self.egocentric:
            return super().view(state, goal, space, lowest)
        (w, x, y, z), edge = state[3:7], self.arena.half_width
        here, there = (each[:2] - self.arena.centre for each in (state, goal))
        offset, up = (goal - space.project(state)) / space.tolerance, jnp.stack([x * z - w * y, y * z + w * x])
        posture = jnp.append(4 * up, 5 * (state[2] - 0.5))
        if not lowest:
            return jnp.concatenate([2 * here / edge, 2 * there / edge, symlog(offset) / 2, posture])
        yaw = jnp.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))

        def turned(vector: jax.Array) -> jax.Array:
            return jnp.cos(yaw) * vector + jnp.sin(yaw) * jnp.stack([vector[1], -vector[0]])

        distance = jnp.linalg.norm(offset[:2]) + 1e-6
        aim = [turned(offset[:2]) * jnp.log1p(distance) / distance, offset[2:3], *[turned(goal[-2:])] * (len(goal) > 3)]
        body = [posture, 2 * (state[7:15] - 0.87 * ANT_POSE[7:]), turned(state[15:17]), state[17:] / 2]
        # Without a level above it, it has to find the doors itself.
        place = [here / edge, turned(jnp.float32([1, 0]))] * (space is self.goals and len(self.arena.walls) > 0)
        return jnp.concatenate(aim + body + place)

    def outline(self, state: np.ndarray) -> np.ndarray:
        """The points [n, 2] that an animation draws: from the torso along each leg and back, seen from above.

        Args:
            state: one state vector.
        """
        points = [np.zeros(3)]
        for leg, (hip, ankle) in enumerate(state[7:15].reshape(4, 2)):
            heading = np.pi / 4 + leg * np.pi / 2
            stub, thigh = (0.2 * 2**0.5 * np.array([np.cos(a), np.sin(a), 0]) for a in (heading, heading + hip))
            foot = stub + thigh * (1 + 2 * np.cos(ankle)) - [0, 0, 0.4 * 2**0.5 * abs(np.sin(ankle))]
            points += [stub, foot, stub, points[0]]
        return state[:2] + Rotation.from_quat(state[3:7], scalar_first=True).apply(points)[:, :2]


class AntReacher(Ant, arena=REACHER):
    """An ant that must walk across an open square (Levy et al. 2019).

    The state is 15 positions and 14 velocities, and an action drives 8 joints for 0.3 s. A goal is the torso's x, y
    and z, within 0.5, 0.5 and 0.2, and a subgoal adds ẋ and ẏ. The observation and reward are as in `GoalEnv`.

    Args:
        max_steps: the time limit, in frames.
        teleport: once deployed, the probability in every tenth frame that x and y are redrawn over the start area.
        gear: the torque of an action of 1.
        physics: "mjx" for MuJoCo's MJX, or "spring" for Brax's own spring pipeline.
        egocentric: its `view` shows the body and the goal in the ant's own heading, which is knowledge about the robot.
    """


class AntFourRooms(Ant, arena=FOUR_ROOMS):
    """An ant that must walk to a goal in another of four rooms (Levy et al. 2019).

    The state is 15 positions and 14 velocities, and an action drives 8 joints for 0.3 s. A goal is the torso's x, y
    and z, within 0.4, 0.4 and 0.2, and a subgoal adds ẋ and ẏ. The observation and reward are as in `GoalEnv`.

    Args:
        max_steps: the time limit, in frames.
        teleport: once deployed, the probability in every tenth frame that x and y are redrawn over the start area.
        gear: the torque of an action of 1.
        physics: "mjx" for MuJoCo's MJX, or "spring" for Brax's own spring pipeline.
        egocentric: its `view` shows the body and the goal in the ant's own heading, which is knowledge about the robot.
    """

    max_steps: int = setting(700, low=1, high=MAX_STEPS)
    gear: float = setting(15.0, low=0, high=32)


_SHOULDER_HEIGHT, _UPPER_ARM, _FOREARM = 0.089159, 0.425, 0.39225
_UR5_STEPS = 6  # of 0.005 s, in a frame
_TURN, _TEN_DEGREES = 2 * np.pi, np.radians(10)


def _ur5_subgoal(state: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.fmod(state[:3], _TURN), jnp.clip(state[3:], -4, 4)])


class UR5(GoalEnv):
    """A robot arm that must bring three joints to within 10° of given angles (Levy et al. 2019).

    The state is their angles and speeds, and an action commands speeds for 0.03 s. A subgoal adds the speeds to the
    angles. The observation and reward are as in `GoalEnv`.

    Args:
        max_steps: the time limit, in frames.
    """

    version: ClassVar[int] = 1
    extent: ClassVar[float] = 0.9
    states: ClassVar[spaces.Box] = box([-np.inf] * 6, np.inf)
    actions: ClassVar[spaces.Box] = box([-3.15, -5, -3.15], [3.15, 5, 3.15])
    goals: ClassVar[GoalSpace] = GoalSpace(lambda state: _ur5_subgoal(state)[:3], [-_TURN] * 3, _TURN, _TEN_DEGREES)
    subgoals: ClassVar[GoalSpace] = GoalSpace(
        _ur5_subgoal, *np.repeat([[-_TURN, -4], [_TURN, 4], [_TEN_DEGREES, 2], [0.04, np.inf]], 3, axis=1)
    )

    max_steps: int = setting(600, low=1, high=MAX_STEPS)

    def begin(self, key: jax.Array, params: Any) -> tuple[Body, jax.Array]:
        def draw(key: jax.Array) -> jax.Array:
            return _uniform(key, [-np.pi, -np.pi / 4, -np.pi / 4], [np.pi, 0, np.pi / 4])

        def accept(angles: jax.Array) -> jax.Array:
            elbow = _SHOULDER_HEIGHT - _UPPER_ARM * jnp.sin(angles[1])
            wrist = elbow - _FOREARM * jnp.sin(angles[1] + angles[2])
            return (jnp.abs(angles[0]) > np.pi / 4) & (elbow > 0.05) & (wrist > 0.15)

        start_key, goal_key = split(key)
        start = _uniform(start_key, [-np.pi / 8, 0.00323, -0.12794], [np.pi / 8, 0.00323, -0.12794])
        return Body.at_rest(start, 3), first_acceptable(goal_key, draw, accept)

    def move(self, key: jax.Array, state: GoalState, action: jax.Array, params: Any) -> Body:
        from hrl_jax.envs.robots import physics

        step = physics.mjx_step(physics.ur5_model)
        return lax.fori_loop(0, _UR5_STEPS, lambda _, body: step(body, action), state.body)

    def vector(self, body: Body) -> jax.Array:
        return jnp.concatenate([body.position, body.velocity])

    def outline(self, state: np.ndarray) -> np.ndarray:
        """The points [3, 2] that an animation draws: the base, elbow and wrist, seen from above.

        Args:
            state: one state vector.
        """
        reach = np.cumsum([0, _UPPER_ARM * np.cos(state[1]), _FOREARM * np.cos(state[1] + state[2])])
        return np.outer(reach, [np.cos(state[0]), np.sin(state[0])])

    def marker(self, goal: np.ndarray) -> np.ndarray:
        """The point (x, y) at which an animation marks a goal: where the wrist would be.

        Args:
            goal: a goal or a subgoal.
        """
        return self.outline(goal)[-1]


@struct.dataclass
class PendulumParams(environment.EnvParams):
    goal_spread: float = 1.0


def _pendulum_goal(state: jax.Array) -> jax.Array:
    return jnp.stack([jnp.arctan2(state[1], state[0]), jnp.clip(state[2], -15, 15)])


class Pendulum(GoalEnv):
    """A pendulum that must swing up to an angle and a speed near upright rest (Levy et al. 2019).

    The state is the angle's cosine and sine, and its speed. An action is a torque for 0.02 s. A goal is the angle and
    its speed, within 9.5° and 0.6. The observation and reward are as in `GoalEnv`.

    Args:
        max_steps: the time limit, in frames.
        goal_spread: goals are drawn within 16° and a speed of 0.6 of upright rest, times this. At 0, where Levy et al.
            test, the goal is upright rest itself.
    """

    version: ClassVar[int] = 1
    costly_reset: ClassVar[bool] = False
    extent: ClassVar[float] = 0.65
    states: ClassVar[spaces.Box] = box([-1, -1, -np.inf], [1, 1, np.inf])
    actions: ClassVar[spaces.Box] = box([-2], 2)
    goals: ClassVar[GoalSpace] = GoalSpace(_pendulum_goal, [-np.pi, -15], [np.pi, 15], [np.radians(9.5), 0.6])

    max_steps: int = setting(1000, low=1, high=MAX_STEPS)
    goal_spread: float = setting(1.0, low=0, high=2)

    @property
    def default_params(self) -> PendulumParams:
        return PendulumParams(self.max_steps, self.goal_spread)

    def without_params(self) -> "Pendulum":
        """A copy without the settings that `default_params` carries, so that they share one compilation."""
        return self.replace(goal_spread=0)

    def begin(self, key: jax.Array, params: PendulumParams) -> tuple[jax.Array, jax.Array]:
        start_key, goal_key = split(key)
        goal = params.goal_spread * _uniform(goal_key, [-np.radians(16), -0.6], [np.radians(16), 0.6])
        return _uniform(start_key, [np.pi / 4, -0.05], [7 * np.pi / 4, 0.05]), goal

    def move(self, key: jax.Array, state: GoalState, action: jax.Array, params: Any) -> jax.Array:
        # A ball of 1 kg on a rod of 0.5 m, under MuJoCo's Euler rule, which takes damping implicitly.
        (angle, speed), inertia, damping, seconds = state.body, 0.251, 0.1, 0.002
        for _ in range(10):
            speed += seconds * (4.905 * jnp.sin(angle) - damping * speed + action[0]) / (inertia + seconds * damping)
            angle += seconds * speed
        return jnp.stack([angle, speed])

    def vector(self, body: jax.Array) -> jax.Array:
        return jnp.stack([jnp.cos(body[0]), jnp.sin(body[0]), body[1]])

    def outline(self, state: np.ndarray) -> np.ndarray:
        """The points [2, 2] that an animation draws: the pivot and the ball.

        Args:
            state: one state vector.
        """
        return np.outer([0, 0.5], state[1::-1])

    def marker(self, goal: np.ndarray) -> np.ndarray:
        """The point (x, y) at which an animation marks a goal: where the ball would be.

        Args:
            goal: a goal or a subgoal.
        """
        return 0.5 * np.array([np.sin(goal[0]), np.cos(goal[0])])
