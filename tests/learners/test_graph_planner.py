import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import Line, small, spaces_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph
from scipy.spatial import distance

import hrl_jax as hrl
from hrl_jax.core.random import seed_key
from hrl_jax.learners import Context
from hrl_jax.learners.actor_critic import Batch, Pair, TD3Update
from hrl_jax.learners.goals.landmarks import Hops, Landmarks, shortest_paths
from hrl_jax.parts import TrainState

# Each is joined to the next, and the second to the fourth as well, at a spacing of 10.
RING = np.float32([[0, 0], [20, 0], [32, 12], [20, 20], [0, 30]])


def landmarks(places, slots=8):
    empty = Landmarks.none(slots, 2, 4)
    return empty._replace(places=empty.places.at[: len(places)].set(places), skill=jnp.float32(1))


def routes(graph, frames=lambda state, offset: jnp.float32(0)):
    return graph.routes(10, frames, 2.0)


def hop(source, target, crossed):
    return Hops(*(np.array([each]) for each in (source, target, crossed, not crossed))), np.ones((1, 4), np.float32)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**31), st.integers(1, 12))
def test_shortest_paths_are_dijkstras(seed, count):
    rng = np.random.default_rng(seed)
    costs = np.where(rng.random((12, 12)) < 0.25, rng.uniform(1, 9, (12, 12)), np.inf).astype(np.float32)
    costs[count:], costs[:, count:] = np.inf, np.inf
    np.testing.assert_allclose(jax.jit(shortest_paths)(costs, count), csgraph.dijkstra(costs), rtol=1e-6)


def test_landmarks_keep_their_spacing_and_cover_the_valid_frames_while_there_is_room():
    places = np.random.default_rng(0).uniform(0, 50, (200, 8, 2)).astype(np.float32)
    valid = places[..., 0] < 40

    def grown(slots):
        def add(graph, frames):
            return graph.with_frames(frames[0], frames[0], frames[1], 10), None

        return jax.lax.scan(add, Landmarks.none(slots, 2, 2), (places, valid))[0]

    graph = grown(40)
    kept = np.asarray(graph.places[: graph.size])
    assert distance.pdist(kept).min() >= 10
    assert kept[:, 0].max() < 40
    assert distance.cdist(places[valid], kept).min(1).max() < 10
    assert graph.visits.sum() == valid.sum()
    np.testing.assert_array_equal(grown(5).places, kept[:5])


def test_an_edge_costs_the_critics_frames_but_no_less_than_its_length():
    graph = landmarks(RING[:4])
    assert routes(graph).paths[0, 3] == 40
    assert routes(graph, lambda state, offset: jnp.where(offset[0] > 0, 50.0, 1.0)).paths[
        np.ix_([0, 1], [0, 1])
    ].tolist() == [[0, 50], [20, 0]]


def test_an_edge_that_fails_is_gone_round_until_it_has_been_crossed():
    graph = landmarks(RING)
    assert [int(routes(graph).successor(1, 3, avoided)) for avoided in (-1, 3)] == [3, 2]
    assert [int(routes(graph).successor(1, target)) for target in (1, 4)] == [-1, -1]
    assert routes(graph._replace(skill=jnp.float32(0.1)).with_hops(*hop(1, 3, False))).successor(1, 3) == 3
    graph = graph.with_hops(*hop(1, 3, False))
    assert (routes(graph).successor(1, 3), routes(graph).successor(3, 1)) == (2, 1)
    graph = graph.with_hops(*hop(1, 3, True)).with_hops(*hop(1, 3, True))
    assert routes(graph).successor(1, 3) == 3
    assert graph.states.sum(1).tolist() == [0, 0, 0, 4, 0, 0, 0, 0]


def test_markov_execution_plans_again_after_a_teleport_and_a_stuck_root_tries_another_edge():
    learner, spaces = hrl.GraphPlanner(max_landmarks=8, hidden=(), capacity=64), spaces_of("point-umaze")
    state = learner.deployed(learner.init(seed_key(0), spaces))._replace(routes=routes(landmarks(RING)))

    def waypoints(mode, places):
        def frame(memory, place):
            observation = {"state": jnp.pad(0.3 * place, (0, 2)), "goal": 0.3 * RING[3] + 1}
            decision = learner.act(state, memory, observation, seed_key(0), Context(spaces, False, mode.masks(2)))
            return decision.memory, decision.memory.running.choices[0].landmark

        return jax.lax.scan(frame, learner.init_memory(spaces), RING[np.array(places)])[1].tolist()

    sme, me = hrl.hierarchy.SME, hrl.hierarchy.ME
    assert (waypoints(sme, [0, 2, 1, 3]), waypoints(me, [0, 2, 1, 3])) == ([1, 1, 3, -1], [1, 3, 3, -1])
    assert waypoints(sme, [1] * 42) == waypoints(me, [1] * 42) == [3] * 40 + [2] * 2
    assert waypoints(me, [2, 0] * 21)[-4:] == [3, 1, 3, -1]  # dithering is no progress
    assert learner.path(state, spaces, np.zeros(4), 0.3 * RING[3]) == [0, 1, 3]
    assert learner.path(state, spaces, np.zeros(4), 0.3 * RING[4]) == []


def test_the_worker_is_paid_for_progress_up_to_its_top_pace_and_charged_for_all_that_it_loses():
    learner, spaces = hrl.GraphPlanner(num_envs=1, capacity=64), spaces_of("point-umaze")
    worker, keys = learner._worker(spaces), jax.random.split(seed_key(0), 200)
    replay = learner._new_replay(worker, spaces)
    frame = jax.tree.map(lambda leaf: leaf[None, None], replay.at(jnp.int32(0), jnp.int32(0)))
    replay = replay.add(frame._replace(next_observation=jnp.float32([[[0.3, 0, 0, 0]]])), jnp.ones((1, 1), bool))
    paid = jax.jit(jax.vmap(lambda key: learner._relabelled(worker, replay, key, jnp.int32(0), jnp.int32(0))[0]))(keys)
    assert (paid.reward.min(), paid.reward.max()) == pytest.approx((-1, 0.5), abs=1e-5)


def test_an_actor_settles_where_its_actions_cost_balances_the_critics_slope():
    """It maximises 0.1 a − 0.2 a², so a = 0.25."""
    steps, zeros = optax.sgd(0.5), jnp.zeros((1, 1))
    update = TD3Update(
        lambda actor, view: actor + view, lambda _, view, a: [0.1 * a[:, 0]], steps, 0.9, action_cost=0.2
    )
    batch, pair = (
        Batch(zeros, zeros, zeros, 0, False, jnp.ones(1, bool)),
        Pair(*[TrainState.start(zeros[0], steps)] * 2),
    )
    pair = jax.lax.fori_loop(0, 100, lambda _, pair: update.step(pair, batch, zeros[0])[0], pair)
    assert pair.actor.params[0] == pytest.approx(0.25, abs=1e-4)


@pytest.mark.medium
@pytest.mark.parametrize("kind", [hrl.TD3, hrl.HAC, hrl.HIRO, hrl.GraphPlanner])
def test_a_great_cost_on_actions_keeps_a_body_still(kind):
    learner, env = kind(hidden=(16,), learning_starts=0, capacity=4096), hrl.envs.PointReacher(max_steps=50)
    runs = hrl.sweep(learner, env, grid={"action_cost": [0, 1000]}, seeds=1, frames=4000, evals=0)
    free, costly = (np.abs(runs.agent(action_cost=cost).rollout(0, 5).action).mean() for cost in (0, 1000))
    assert costly < 0.05 < 0.2 < free


@pytest.mark.parametrize("name", ["graph-planner", "hiro"])
def test_it_names_what_it_needs(name, no_compiling):
    with pytest.raises(hrl.InputError, match=f"{name} needs a GoalEnv with continuous actions"):
        hrl.sweep(name, "fourrooms", frames=10)
    with pytest.raises(hrl.InputError, match="capacity must hold"):
        small(name, capacity=3)


@pytest.mark.medium
def test_it_finds_the_way_round_a_thin_wall_that_edges_cross(tmp_path):
    env = hrl.envs.PointMaze(grid="G.....\n......\n####..\n......\nS.....", cell_size=2, max_steps=200)
    learner = hrl.GraphPlanner(hidden=(32, 32), max_landmarks=32)
    hrl.sweep(learner, env, seeds=2, frames=40_000, evals=1, eval_episodes=8, block_size=1, out=tmp_path)
    runs = hrl.load(tmp_path)
    assert runs.evals["success"].min() == 1
    agent = runs.agent()
    places = learner.landmarks(agent.state, agent.spaces)
    assert places[learner.path(agent.state, agent.spaces, np.zeros(4), np.float32([0, 8])), 0].max() > 6
    figure = runs.plot_landmarks()
    assert len(figure.axes[0].collections[1].get_segments()) > 0
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_xydata(), places)


@pytest.mark.slow
def test_it_says_when_it_has_no_room_and_what_it_cannot_draw():
    with pytest.warns(UserWarning, match="ran out of landmarks in 1 of 1 seeds"):
        hrl.sweep(small("graph-planner", max_landmarks=2), "point-reacher", seeds=1, frames=200, evals=0)
    for name, cause in (("graph-planner", "has no outline"), ("hiro", "only graph-planner has landmarks")):
        with pytest.raises(hrl.InputError, match=cause):
            hrl.sweep(small(name), Line(), seeds=1, frames=32, evals=0).plot_landmarks()
