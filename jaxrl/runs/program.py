"""The compiled side of a run: start, advance and evaluate.

Numbers are arguments, so one compilation serves every seed, learning rate and chunk length.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import metrics, trees
from jaxrl.core.agent import Variables
from jaxrl.core.evaluation import Evaluation, evaluate
from jaxrl.core.metrics import Metrics, Tallies
from jaxrl.core.policy import Policy
from jaxrl.core.settings import alternatives
from jaxrl.core.struct import PyTree
from jaxrl.learners import Learner, LearnerState
from jaxrl.runs import build
from jaxrl.runs.config import Config
from jaxrl.runs.member import Member
from jaxrl.runs.resolve import Options

_ENDLESS_EVAL_STEPS = 1_000


class Numbers(NamedTuple):
    """What may differ between the members that share a program."""

    seed: Array
    settings: dict[str, Array]
    env_leaves: dict[int, Array]


class Progress(NamedTuple):
    """All that the device holds between chunks."""

    state: LearnerState
    tallies: Tallies  # since the last logged row
    diverged_at: Array  # the first iteration, from 1, with a loss or weight not finite; else 0


def traced_settings(config: Config) -> dict[str, float]:
    """The learner's settings that are passed as arguments rather than compiled in."""

    def admits_arrays(annotation: Any) -> bool:
        return any(
            admits_arrays(option.__origin__) if hasattr(option, "__metadata__") else option is Array
            for option in alternatives(annotation)
        )

    return {
        name: float(config[name])
        for name, parameter in build.learner_parameters(config["learner"]).items()
        if config.get(name) is not None and admits_arrays(parameter.annotation)
    }


def episodes_key(seed: int | Array, *, for_selection: bool | Array = False) -> Array:
    """The key of the reported episodes, or of those that choose the best weights."""
    return jax.random.fold_in(jax.random.key(seed), jnp.uint32(2**31) + for_selection)


def evaluation_steps(options: Options, max_steps: int | None) -> int | None:
    return options.eval_steps or (None if max_steps else _ENDLESS_EVAL_STEPS)


class Program:
    """Trains one member at a time. All that are given must agree but for their `Numbers`."""

    def __init__(self, members: Sequence[Member]) -> None:
        began = time.perf_counter()
        self.config, self.options = members[0].config, Options.of(members[0].config)
        self.learner = build.make_learner(self.config, members[0].env)
        # Physics that no member changes stay constants, which the compiler can fold.
        self._varying = [
            index
            for index, values in enumerate(
                zip(*(jax.tree.leaves(member.env) for member in members), strict=True)
            )
            if not all(np.array_equal(values[0], value) for value in values)
        ]
        self._iterate = jax.jit(lambda numbers, state: self._learner(numbers).iterate(state))
        self._init = jax.jit(lambda n: self._learner(n).init(jax.random.key(n.seed)))
        self._example = self._numbers(members[0])
        state = jax.eval_shape(self._init, self._example)
        tallies = jax.eval_shape(self._iterate, self._example, state)[1]
        self._typed = Progress(state, tallies, state.clock)
        self._compiled: dict[str, Any] = {}
        self.compile_seconds = time.perf_counter() - began

    def arguments(self, members: Sequence[Member]) -> Numbers:
        (member,) = members
        return self.place(self._numbers(member))

    def start(self, numbers: Numbers) -> Progress:
        return self._compile(self._start, numbers)(numbers)

    def advance(
        self, numbers: Numbers, progress: Progress, iterations: int, ends_row: bool
    ) -> tuple[Progress, Metrics, float]:
        """Consume `progress`. Also gives the row's metrics so far, and the seconds spent."""
        arguments = numbers, progress, np.int32(iterations), np.bool_(ends_row)
        compiled = self._compile(self._advance, *arguments, donate=(1,))
        began = time.perf_counter()
        progress, row = jax.block_until_ready(compiled(*arguments))
        return progress, row, time.perf_counter() - began

    def evaluate(self, numbers: Numbers, variables: Variables, for_selection: bool) -> Evaluation:
        arguments = numbers, variables, np.bool_(for_selection)
        return self._compile(self._evaluate, *arguments)(*arguments)

    def template(self) -> Progress:
        """The shapes of `Progress` as `fetch` gives it."""
        return jax.eval_shape(_without_keys, self._typed)

    def place(self, tree: PyTree) -> PyTree:
        """From the host to the devices."""
        return jax.device_put(tree)

    def fetch(self, tree: PyTree) -> PyTree:
        """From the devices to the host, as copies that outlive donation."""
        return jax.tree.map(np.array, tree)

    def by_member(self, tree: PyTree) -> PyTree:
        """Fetch results, with a leading axis over members."""
        return jax.tree.map(lambda x: x[None], self.fetch(tree))

    def _wrap(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[..., Any]:
        """Turn a function for one member into one for all that train together."""
        return function

    def _compile(
        self, function: Callable[..., Any], *arguments: Any, donate: tuple[int, ...] = ()
    ) -> Any:
        if function.__name__ not in self._compiled:
            began = time.perf_counter()
            jitted = jax.jit(self._wrap(function, arguments), donate_argnums=donate)
            self._compiled[function.__name__] = jitted.lower(*arguments).compile()
            self.compile_seconds += time.perf_counter() - began
        return self._compiled[function.__name__]

    def _numbers(self, member: Member) -> Numbers:
        leaves = jax.tree.leaves(member.env)
        numbers: Any = (
            np.int32(member.seed),
            {name: np.float32(value) for name, value in traced_settings(member.config).items()},
            {index: _as_argument(leaves[index]) for index in self._varying},
        )
        return Numbers(*numbers)

    def _learner(self, numbers: Numbers) -> Learner:
        leaves, structure = jax.tree.flatten(self.learner.env)
        leaves = [numbers.env_leaves.get(index, leaf) for index, leaf in enumerate(leaves)]
        env = jax.tree.unflatten(structure, leaves)
        return build.make_learner(self.config | numbers.settings, env)

    def _start(self, numbers: Numbers) -> Progress:
        nothing = metrics.zeros_like(self._typed.tallies)
        return _without_keys(Progress(self._init(numbers), nothing, jnp.zeros((), jnp.int32)))

    def _advance(
        self, numbers: Numbers, progress: Progress, iterations: Array, ends_row: Array
    ) -> tuple[Progress, Metrics]:
        def iterate(_: int, sofar: Progress) -> Progress:
            state, tallies = self._iterate(numbers, sofar.state)
            losses = [tally for name, tally in tallies.items() if name.startswith("loss/")]
            after = Progress(state, metrics.add(sofar.tallies, tallies), sofar.diverged_at)
            return _noting_divergence(after, losses)

        progress = jax.lax.fori_loop(0, iterations, iterate, _with_keys(progress, self._typed))
        # Losses are read before the step that they cause, so a row's last step is checked here.
        weights = [network.variables.params for network in progress.state.networks.values()]
        closed = _noting_divergence(progress, weights)
        tallies, diverged_at = trees.where(
            ends_row,
            (metrics.zeros_like(progress.tallies), closed.diverged_at),
            (progress.tallies, progress.diverged_at),
        )
        after = Progress(progress.state, tallies, diverged_at)
        return _without_keys(after), metrics.resolve(progress.tallies)

    def _evaluate(self, numbers: Numbers, variables: Variables, for_selection: Array) -> Evaluation:
        learner, key = self._learner(numbers), episodes_key(0, for_selection=for_selection)
        policy = Policy(learner.actor, _with_keys(variables, actor_variables(self._typed)))
        steps = evaluation_steps(self.options, learner.env.max_steps)
        return evaluate(learner.env, policy, key, self.options.eval_episodes, steps=steps)


def actor_variables(progress: Progress) -> Variables:
    return progress.state.networks["actor"].variables


def _noting_divergence(progress: Progress, watched: PyTree) -> Progress:
    finite = jnp.all(jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(watched)], bool))
    first = (progress.diverged_at == 0) & ~finite
    return progress._replace(
        diverged_at=jnp.where(first, progress.state.clock, progress.diverged_at)
    )


def _as_argument(leaf: Any) -> np.ndarray:
    return np.asarray(leaf, jax.dtypes.canonicalize_dtype(np.asarray(leaf).dtype))


# Outside a program keys are plain integers, so the host and checkpoints see only NumPy arrays.
def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _without_keys(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, tree)


def _with_keys(tree: PyTree, like: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: jax.random.wrap_key_data(x) if _is_key(y) else x, tree, like)
