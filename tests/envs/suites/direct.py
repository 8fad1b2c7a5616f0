"""Each suite stepped through its own interface, beside its adapter."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl.core.env import FOR_HEURISTICS, random_action, reset_env, step_env
from jaxrl.envs.suites.adapter import import_suite

raw = jax.random.key_data


def in_order(tree):
    """An observation's numbers, by the sorted names of its entries."""
    entries = {
        tuple(jax.tree_util.keystr(path, simple=True, separator="/").split("/")): x
        for path, x in jax.tree.leaves_with_path(tree)
    }
    return jnp.concatenate([jnp.ravel(entries[name]).astype(float) for name in sorted(entries)])


class Direct:
    """`reset` gives `(state, numbers)`, and `step` also the rewards and `done`."""

    def __init__(self, name, **options):
        suite, _, own_id = name.partition("/")
        self.adapted = jaxrl.make(name, **options)
        self.env = self.make(import_suite(self.module or suite, suite), own_id, **options)

    module = None

    def make(self, suite, own_id, **options):
        return suite.make(own_id, **options)

    def ours(self, obs, reward):
        """The adapter's output in the same form."""
        return in_order(obs), reward


class Jumanji(Direct):
    def reset(self, key):
        state, timestep = self.env.reset(raw(key))
        return state, in_order(timestep.observation)

    def step(self, key, state, action):
        spec = self.env.action_spec
        if action.shape != spec.shape:
            choices = np.stack(np.indices(np.asarray(spec.num_values).tolist()), -1)
            action = jnp.array(choices.reshape(-1, *spec.shape))[action]
        state, timestep = self.env.step(state, action.astype(spec.dtype))
        obs = timestep.observation
        if type(self.env).__name__ == "FlatPack":  # where nothing fits, the adapter allows anything
            obs = obs._replace(
                action_mask=obs.action_mask | ~(obs.action_mask.any() | timestep.last())
            )
        return state, in_order(obs), timestep.reward.sum(), timestep.last()


class Navix(Direct):
    def reset(self, key):
        timestep = self.env.reset(raw(key))
        return timestep, in_order(timestep.observation)

    def step(self, key, timestep, action):
        timestep = self.env.step(timestep, action)
        return timestep, in_order(timestep.observation), timestep.reward, timestep.is_done()


class Craftax(Direct):
    module = "craftax.craftax_env"

    def make(self, suite, own_id, max_steps):
        env = suite.make_craftax_env_from_name(own_id, auto_reset=False)
        self.params = env.default_params.replace(max_timesteps=max_steps)
        return env

    def reset(self, key):
        obs, state = self.env.reset(key, self.params)
        return state, in_order(obs)

    def step(self, key, state, action):
        obs, state, reward, done, _ = self.env.step(key, state, action, self.params)
        return state, in_order(obs), reward, done


class Playground(Direct):
    module = "mujoco_playground"

    def make(self, suite, own_id, **options):
        return suite.registry.load(own_id, config_overrides={"impl": "jax"} | options)

    def reset(self, key):
        state = self.env.reset(raw(key))
        return (state, 0), in_order(state.obs)

    def step(self, key, state, action):
        state, time = self.env.step(state[0], action), state[1] + 1
        done = (state.done > 0) | (time >= self.env._config.episode_length)
        return (state, time), in_order(state.obs), state.reward, done


class Pgx(Direct):
    def reset(self, key):
        game = self.env.init(raw(key))
        return game, in_order((game.legal_action_mask, game.observation))

    def step(self, key, game, action):
        if self.env.num_players > 1:
            action = action["players"][game.current_player]
        game = self.env.step(game, action, raw(key))
        seen = in_order((game.legal_action_mask, game.observation))
        return game, seen, game.rewards, game.terminated

    def ours(self, obs, reward):
        if self.env.num_players == 1:
            return in_order(obs), reward[None]
        mover = jax.tree.map(lambda x: x[obs["players"]["to_move"].argmax()], obs["players"])
        seen = in_order((mover["action_mask"], mover["observation"]))
        return seen, obs[FOR_HEURISTICS]["players"]


class JaxMarl(Direct):
    def each(self, by_group):
        members = self.adapted.source.members.items()
        return {
            agent: jax.tree.map(lambda x, row=row: x[row], by_group[name])
            for name, agents in members
            for row, agent in enumerate(agents)
        }

    def numbers(self, by_agent):
        return jnp.concatenate([in_order(by_agent[agent]) for agent in self.env.agents])

    def reset(self, key):
        obs, state = self.env.reset(raw(key))
        return state, self.numbers(obs)

    def step(self, key, state, action):
        obs, state, rewards, dones, _ = self.env.step_env(raw(key), state, self.each(action))
        return state, self.numbers(obs), self.numbers(rewards), dones["__all__"]

    def ours(self, obs, reward):
        has_masks = self.adapted.source.legal_actions
        seen = {agent: x["obs"] if has_masks else x for agent, x in self.each(obs).items()}
        return self.numbers(seen), self.numbers(self.each(obs[FOR_HEURISTICS]))


SIDES = {
    "jumanji": Jumanji,
    "navix": Navix,
    "craftax": Craftax,
    "playground": Playground,
    "pgx": Pgx,
    "jaxmarl": JaxMarl,
}


def assert_same_episodes(name, steps=None, episodes=4, **options):
    """Gives whether each episode was terminated, whether it was truncated, and its length."""
    direct = SIDES[name.partition("/")[0]](name, **options)
    env = direct.adapted

    def play(key):
        def one_step(now, key):
            state, obs, own_state = now
            action = random_action(env.action_space, obs, jax.random.fold_in(key, 1))
            state, step = step_env(env, key, state, action)
            after, *theirs = direct.step(key, own_state, action)
            ours = *direct.ours(step.obs, step.reward), step.terminated | step.truncated
            after = jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), after, own_state)
            return (state, step.obs, after), (ours, theirs, step.terminated, step.truncated)

        (state, obs), (own_state, first) = reset_env(env, key), direct.reset(key)
        keys = jax.random.split(key, steps or min(env.max_steps, 1000))
        rows = jax.lax.scan(one_step, (state, obs, jax.tree.map(jnp.asarray, own_state)), keys)[1]
        return (direct.ours(obs, jnp.zeros(()))[0], first), rows

    keys = jax.random.split(jax.random.key(0), episodes)
    firsts, (ours, theirs, terminated, truncated) = jax.device_get(jax.jit(jax.vmap(play))(keys))
    np.testing.assert_allclose(*firsts, atol=1e-5)
    live = np.cumsum(ours[2], 1) - ours[2] == 0
    for what, own, other in zip(("obs", "reward", "done"), ours, theirs, strict=True):
        np.testing.assert_allclose(own[live], other[live], rtol=1e-4, atol=1e-4, err_msg=what)
    return (terminated & live).any(1), (truncated & live).any(1), live.sum(1)
