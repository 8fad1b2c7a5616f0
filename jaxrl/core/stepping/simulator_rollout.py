"""The rollout for an external simulator: a loop on the host, around compiled parts."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import trees
from jaxrl.core.agent import Named
from jaxrl.core.env import Env, Step, step_env
from jaxrl.core.keys import derive_key
from jaxrl.core.policy import Policy
from jaxrl.core.stepping import rollout, simulator
from jaxrl.core.stepping.rollout import Decision, Episodes
from jaxrl.core.struct import PyTree
from jaxrl.core.trajectory import Trajectory, cut_at_restarts

# From what holds for a whole rollout to its env, its policy and the policy's options.
Context = Callable[[PyTree], tuple[Env, Policy, Named]]
Result = TypeVar("Result")
_ENV, _ACTION, _RESET = range(3)
_MOST_REPLAYS = 5


def _keys(key_data: Array, purpose: int) -> Array:
    return jax.random.wrap_key_data(key_data[purpose])


def _sent(env_state: PyTree) -> simulator.Sent:
    sent = trees.find(env_state, simulator.Sent)
    assert sent is not None
    return sent


class Stepper:
    """The compiled parts of a step. Each takes the `constants` that the context reads.

    With `members`, the policy's parameters have that leading axis, and each member acts in an
    equal share of neighbouring copies.
    """

    def __init__(self, context: Context, members: int | None = None) -> None:
        self._context, self._members = context, members
        self.decide, self.wrap = jax.jit(self._decide), jax.jit(self._wrap)
        self.orders, self.restart = jax.jit(self._orders), jax.jit(self._restart)

    def _decide(self, constants: PyTree, key_data: Array, now: Episodes) -> tuple[Decision, PyTree]:
        """The policy's decision and, if the env has wrappers, the action that they pass on."""
        env, policy, options = self._context(constants)
        decide = self._decide_by_member if self._members else rollout.decide
        decision = decide(policy, now, _keys(key_data, _ACTION), **options)
        if isinstance(env, simulator.SimulatorEnv):
            return decision, None
        state, _ = self._wrap(constants, key_data, now.env_state, decision.action, None)
        return decision, _sent(state).action

    def _decide_by_member(
        self, policy: Policy, now: Episodes, keys: Array, **options: Any
    ) -> Decision:
        def one(params: PyTree, now: Episodes, keys: Array) -> Decision:
            own = Policy(policy.agent, policy.variables._replace(params=params))
            return rollout.decide(own, now, keys, **options)

        shape = self._members, len(keys) // (self._members or 1)
        shares = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), (now, keys))
        decided = jax.vmap(one)(policy.variables.params, *shares)
        return jax.tree.map(lambda x: x.reshape(len(keys), *x.shape[2:]), decided)

    def _wrap(
        self, constants: PyTree, key_data: Array, state: PyTree, action: PyTree, given: Step | None
    ) -> tuple[PyTree, Step]:
        """What the wrappers make of the simulators' step."""

        def one(key: Array, state: PyTree, action: PyTree, given: Step | None) -> Any:
            return step_env(
                simulator.showing(self._context(constants)[0], given), key, state, action
            )

        return jax.vmap(one)(_keys(key_data, _ENV), state, action, given)

    def _orders(self, constants: PyTree, key_data: Array) -> tuple[Array, Array | None]:
        """The seeds and attributes of the episodes that would start now."""
        (env, policy, _), keys = self._context(constants), _keys(key_data, _RESET)
        fresh = rollout.start(simulator.showing(env, None), policy, keys)
        return jax.vmap(jax.random.bits)(derive_key(keys)), _sent(fresh.env_state).attributes

    def _restart(
        self, constants: PyTree, key_data: Array, now: Episodes | None, due: Array, obs: PyTree
    ) -> Episodes:
        env, policy, _ = self._context(constants)

        def start(obs: PyTree, key: Array) -> Episodes:
            shown = simulator.showing(env, Step(obs, 0.0, False, False))
            return jax.tree.map(lambda x: x[0], rollout.start(shown, policy, key[None]))

        fresh = jax.vmap(start)(obs, _keys(key_data, _RESET))
        return trees.where(due, fresh, now or fresh)


@jax.jit
def _split(key: Array, numbers: Array) -> tuple[Array, Array]:
    """The next key, and key data for the episodes with these numbers."""
    keys = jax.vmap(lambda number: jax.random.split(jax.random.fold_in(key, number), 3))
    return derive_key(key), jax.random.key_data(keys(numbers).T)


class SimulatorRollout:
    """Owns `copies` simulators, which open on first use."""

    def __init__(self, env: Env, copies: int, stepper: Stepper) -> None:
        inner = simulator.simulator_of(env)
        assert inner is not None
        self._open, self._copies, self._stepper = inner.open, copies, stepper
        self._names = [name for name, _ in inner.settable]
        self._simulators: simulator.Simulators | None = None
        self._closing: Callable[[], Any] = lambda: None
        self._left_at: list[bytes] | None = None

    def rollout(
        self, constants: PyTree, now: Episodes, key: Array, length: int
    ) -> tuple[Array, Episodes, Trajectory]:
        """The next key, and the episodes and the trajectory after `length` steps.

        Episodes that these simulators are not in, as after a resume, begin afresh. One that is
        lost is truncated at its last whole step.
        """
        key, key_data = _split(key, np.arange(self._copies))
        simulator.refuse_tracing(key)
        continued = now if self._left_at == _marks(now) else None
        self._left_at = None
        moments = self._play(constants, continued, key_data, survives_losses=True)
        carry, rows = next(moments)[0].carry, []
        for _ in range(length):
            now, row = next(moments)
            rows.append(row)
        self._left_at, steps = _marks(now), _stacked(rows)
        truncated = cut_at_restarts(steps.first, steps.terminated, steps.truncated)
        return key, now, steps._replace(carry=carry, truncated=truncated)

    def episodes(
        self,
        constants: PyTree,
        key: Array,
        numbers: np.ndarray,
        length: int,
        read: Callable[[Iterator[Trajectory]], Result],
    ) -> Result:
        """`read` the rows of an episode for each number, until all end or `length` are given.

        If a simulator is lost, they are all played and read again.
        """
        key_data = _split(key, np.resize(numbers, self._copies))[1]

        def rows() -> Iterator[Trajectory]:
            moments, live = self._play(constants, None, key_data), np.ones(len(numbers), bool)
            for _, whole in itertools.islice(moments, 1, length + 1):
                row = jax.tree.map(lambda x: x[: len(numbers)], whole)
                yield row._replace(live=live)
                if not (live := live & ~row.done).any():
                    return

        for _ in range(_MOST_REPLAYS):
            with contextlib.suppress(simulator.LostCopiesError):
                return read(rows())
        return read(rows())

    def frames(
        self, constants: PyTree, key: Array, length: int
    ) -> Iterator[tuple[Episodes, np.ndarray | None]]:
        """The first copy's episode and its picture, before each of at most `length` steps."""
        moments = self._play(constants, None, _split(key, np.arange(self._copies))[1])
        for now, row in itertools.islice(moments, length):
            if row is not None and row.done[0]:
                return
            yield jax.tree.map(lambda x: x[0], now), self._opened().render(0)

    def close(self) -> None:
        self._simulators = self._left_at = None
        self._closing()

    def _opened(self) -> simulator.Simulators:
        if self._simulators is None:
            self._simulators = self._open(self._copies)
            self._closing = weakref.finalize(self, self._simulators.close)
        return self._simulators

    def _play(
        self,
        constants: PyTree,
        now: Episodes | None,
        key_data: Array,
        survives_losses: bool = False,
    ) -> Iterator[tuple[Episodes, Any]]:
        """The episodes at the start, and then after each step, with its row."""
        simulators, stepper, data = self._opened(), self._stepper, np.asarray(key_data)

        def restart(now: Episodes | None, due: np.ndarray) -> Episodes:
            seeds, values = _on_host(stepper.orders(constants, data))
            wanted = np.flatnonzero((values != simulator.UNSET).any(0)) if self._names else ()
            try:
                obs = simulators.reset(due, seeds, {self._names[i]: values[:, i] for i in wanted})
            except simulator.LostCopiesError as lost:
                if not (survives_losses or now is None):
                    raise
                return restart(now, due | lost.copies)
            return _observable(stepper.restart(constants, data, now, due, obs))

        now = _observable(now) if now else restart(None, np.ones(self._copies, bool))
        yield now, None
        while True:
            try:
                now, row = self._step(constants, data, now)
            except simulator.LostCopiesError as lost:
                if not survives_losses:
                    raise
                now = restart(now, lost.copies)  # with the same keys, the others decide as before
                continue
            data = data + 1  # other bits are another key; hashing them would cost far more
            if np.count_nonzero(done := np.asarray(row.done)):
                now = restart(now, done)
            yield now, row

    def _step(
        self, constants: PyTree, data: np.ndarray, now: Episodes
    ) -> tuple[Episodes, Trajectory]:
        simulators, stepper = self._opened(), self._stepper
        (carry, *chosen), sent = stepper.decide(constants, data, now)
        decision = Decision(carry, *_on_host(chosen))
        if sent is None:
            return rollout.conclude(now, decision, now.env_state, simulators.step(decision.action))
        given = simulators.step(_on_host(sent))
        state, step = stepper.wrap(constants, data, now.env_state, decision.action, given)
        step = _on_host(step)
        # A wrapper may end an episode early, but cannot carry on past the simulator's end.
        cut = (given.terminated | given.truncated) & ~step.terminated
        return rollout.conclude(now, decision, state, step._replace(truncated=step.truncated | cut))


def _on_host(tree: PyTree) -> PyTree:
    return jax.tree.map(np.asarray, tree)


def _observable(now: Episodes) -> Episodes:
    """With all that goes into a row on the host."""
    seen = _on_host(now._replace(env_state=(), carry=()))
    return seen._replace(env_state=now.env_state, carry=now.carry)


def _stacked(rows: Sequence[Trajectory]) -> Trajectory:
    return jax.tree.map(lambda *x: np.array(x), *rows)


def _marks(now: Episodes) -> list[bytes]:
    return [np.asarray(x).tobytes() for x in jax.tree.leaves((now.obs, now.episode_length))]


@functools.lru_cache(maxsize=8)
def _from_leaves(structure: Any, greedy: bool) -> Stepper:
    """Flattening an env and a policy for every call would cost as much as the step."""

    def context(leaves: PyTree) -> tuple[Env, Policy, Named]:
        env, policy = jax.tree.unflatten(structure, leaves)
        return env, policy, {"greedy": greedy}

    return Stepper(context)


@contextlib.contextmanager
def playing(
    env: Env, policy: Policy, copies: int, greedy: bool
) -> Iterator[tuple[SimulatorRollout, PyTree]]:
    """A rollout of a policy, and its constants."""
    leaves, structure = jax.tree.flatten((env, policy))
    with contextlib.closing(SimulatorRollout(env, copies, _from_leaves(structure, greedy))) as own:
        yield own, jax.device_put(leaves)


def waves(
    env: Env,
    policy: Policy,
    key: Array,
    episodes: int,
    length: int,
    greedy: bool,
    read: Callable[[Iterator[Trajectory]], Result],
) -> list[Result]:
    """Whole episodes, as many side by side as the env's `eval_copies`. `read` each wave's rows."""
    simulator.refuse_tracing(derive_key(key))  # under jit, a constant key is traced once it is used
    inner = simulator.simulator_of(env)
    assert inner is not None
    copies = min(episodes, inner.eval_copies)
    with playing(env, policy, copies, greedy) as (own, constants):
        each = np.split(np.arange(episodes), range(copies, episodes, copies))
        return [own.episodes(constants, key, numbers, length, read) for numbers in each]


def record(
    env: Env, policy: Policy, key: Array, episodes: int, length: int, greedy: bool
) -> Trajectory:
    """`[length, episodes]`, padded. Episodes that have not ended by then are truncated."""

    def padded(wave: Iterator[Trajectory]) -> Trajectory:
        rows = list(wave)
        last = rows[-1]._replace(truncated=rows[-1].truncated | ~rows[-1].terminated)
        padding = [last._replace(live=jnp.zeros_like(last.live))] * (length - len(rows))
        return _stacked([*rows[:-1], last, *padding])

    parts = waves(env, policy, key, episodes, length, greedy, padded)
    return jax.tree.map(lambda *x: jnp.concatenate(x, 1), *parts)
