"""The program of a learner with a compiled driver.

Numbers are arguments, so one compilation serves every seed, learning rate and chunk length.
"""

import functools
import itertools
import math
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.agents.choosing import used_arguments
from jaxrl.core import Env, MetricSums, Policy, PyTree, Variables, metrics, trees
from jaxrl.core.derivatives import never_differentiated
from jaxrl.core.devices import tuning
from jaxrl.core.devices.packing import Packed, unpacked
from jaxrl.core.keys import with_keys, without_keys
from jaxrl.core.stepping.evaluation import Evaluation
from jaxrl.core.stepping.simulator import is_external
from jaxrl.data import Dataset
from jaxrl.learners import Learner, LearnerState
from jaxrl.learners.drivers import CompiledDriver
from jaxrl.runs.config.settings import Config
from jaxrl.runs.engine.compile_time import compile_in_background, timing_compilation
from jaxrl.runs.engine.layout import Layout
from jaxrl.runs.engine.program import (
    Log,
    Program,
    Progress,
    actor_variables,
    closing_row,
    noting,
    weights_of,
)
from jaxrl.runs.engine.scoring import evaluate_for_run
from jaxrl.runs.logs.member import Member

_STEPS_PER_CALL = 16  # of each env; with fewer, an accelerator could outrun the host


class TracedArgs(NamedTuple):
    """What may differ between the members that share a program, and the `data` that they share."""

    seed: Array | np.int32
    settings: dict[str, Array]
    env_leaves: dict[int, Array]
    data: Dataset | None


class Rebuilding(NamedTuple):
    """How the program builds its learner again, from traced arguments."""

    learner: Callable[[Config, Env, Dataset | None], Learner]  # given the traced settings
    traced_settings: Callable[[Config], dict[str, float]]
    data: Dataset | None


# Members share their iteration counter, so that what it gates stays a branch.
_AXES: Any = (None, *[0] * (len(LearnerState._fields) - 1))
_ARGS_AXES = TracedArgs._make((0, 0, 0, None))
PROGRESS_AXES = Progress(LearnerState(*_AXES), *_AXES[1:3])


def varying_leaves(members: Sequence[Member]) -> tuple[int, ...]:
    """The env's leaves that differ. The rest stay constants, which the compiler can fold."""
    by_leaf = zip(*(jax.tree.leaves(member.env) for member in members), strict=True)
    return tuple(
        index
        for index, values in enumerate(by_leaf)
        if not all(np.array_equal(values[0], value) for value in values)
    )


class CompiledProgram(Program):
    """Its members must agree in all but their `TracedArgs`."""

    def __init__(
        self, members: Sequence[Member], layout: Layout, learner: Learner, rebuild: Rebuilding
    ) -> None:
        super().__init__(members, layout, learner)
        began = time.perf_counter()
        self._rebuild, self._varying = rebuild, varying_leaves(members)
        self._compiles_evaluation = not is_external(learner.env)
        self.form = tuning.form_for(jax.default_backend())
        self.iterations_per_wait = self.form.steps_per_wait
        if self.iterations_per_wait > 1:
            self.block = math.ceil(_STEPS_PER_CALL / learner.rollout_length)
        self._iterate = jax.jit(lambda args, state: self._learner(args).iterate(state))
        self._init = jax.jit(lambda n, given: self._learner(n).init(jax.random.key(n.seed), given))
        example = self._traced_args(members[0])._replace(data=self._rebuild.data)
        with tuning.using(self.form), never_differentiated():
            state = jax.eval_shape(self._init, example, {})
            sums = jax.eval_shape(self._iterate, example, state)[1]
        self._typed = Progress(state, jax.eval_shape(metrics.packed, sums), state.clock)
        self.one_member = jax.eval_shape(without_keys, self._typed)
        self.template = layout.shapes(self.one_member, PROGRESS_AXES)
        self._example = layout.shapes(example, _ARGS_AXES)
        self._compiled: dict[Hashable, Future[Any]] = {}
        self.compile_seconds = time.perf_counter() - began

    def arguments(self, members: Sequence[Member]) -> TracedArgs:
        own = self.layout.place(
            self.layout.stack([self._traced_args(member) for member in members])
        )
        return own._replace(data=jax.device_put(self._rebuild.data, self.layout.shardings(None)))

    def compile_ahead(self, variables: dict[str, Variables] | None) -> None:
        # The short ones come first, so that they compile while training is being lowered.
        if variables is not None:
            self._compiling_start(variables)
        if self._compiles_evaluation:
            self._compiling_evaluate()
        for length in self._calls(self.block + 1):
            self._compiling_advance(length)

    def start(self, args: TracedArgs, variables: dict[str, Variables]) -> Progress:
        return self._ready(self._compiling_start(variables))(args, variables)

    def restored(self, stored: Progress) -> Progress:
        return self.layout.place(stored, PROGRESS_AXES)

    def advance(
        self, args: TracedArgs, progress: Progress, iterations: int, ends_row: bool
    ) -> tuple[Progress, Packed]:
        calls = self._calls(iterations)
        for number, length in enumerate(calls, 1):
            compiled = self._ready(self._compiling_advance(length))
            closes = np.bool_(ends_row and number == len(calls))
            progress, row = compiled(args, progress, np.int32(iterations), closes)
        return progress, row

    def evaluate(self, args: TracedArgs, variables: Variables, for_selection: bool) -> Evaluation:
        if not self._compiles_evaluation:
            with timing_compilation(self):
                return self._evaluate(args, variables, jnp.bool_(for_selection))
        return self._ready(self._compiling_evaluate())(args, variables, np.bool_(for_selection))

    def bytes_per_device(self) -> int:
        """As the compiler plans it."""
        plan = self._ready(self._compiling_advance(self._calls(self.block)[0])).memory_analysis()
        held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
        return held + plan.temp_size_in_bytes

    def settings_in_use(self) -> set[str]:
        """The traced settings that an iteration depends on."""
        args = self._traced_args(self.members[0])._replace(data=self._rebuild.data)

        def iterate(settings: dict[str, Array], state: LearnerState) -> Any:
            return self._iterate(args._replace(settings=settings), state)[0]

        with tuning.using(self.form), never_differentiated():
            used = used_arguments(iterate, args.settings, self._typed.state)
        return set(itertools.compress(sorted(args.settings), used))

    def _calls(self, iterations: int) -> list[int | None]:
        """The length of each call that makes up a chunk; None for one whose length is traced.

        An accelerator's host would wait at every pass of such a loop, but can queue many calls.
        """
        if self.iterations_per_wait == 1:
            return [None]
        blocks, rest = divmod(iterations, self.block)
        return [*[self.block] * blocks, *[1] * rest]

    def _compiling_start(self, variables: dict[str, Variables]) -> Future[Any]:
        arguments, axes = (self._example, variables), ((_ARGS_AXES, None), PROGRESS_AXES)
        return self._compiling(("start", *variables), self._start, arguments, *axes, runs_once=True)

    def _compiling_advance(self, length: int | None) -> Future[Any]:
        def advance(args: TracedArgs, progress: Progress, count: Array, ends_row: Array) -> Any:
            return self._advance(args, progress, length or count, ends_row)

        arguments = self._example, self.template, np.int32(0), np.False_
        axes = (_ARGS_AXES, PROGRESS_AXES, None, None), (PROGRESS_AXES, 0)
        return self._compiling(("advance", length), advance, arguments, *axes, donate=(1,))

    def _compiling_evaluate(self) -> Future[Any]:
        arguments = self._example, actor_variables(self.template), np.False_
        return self._compiling("evaluate", self._evaluate, arguments, (_ARGS_AXES, 0, None), 0)

    def _compiling(
        self,
        name: Hashable,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        in_axes: PyTree,
        out_axes: PyTree,
        donate: tuple[int, ...] = (),
        runs_once: bool = False,
    ) -> Future[Any]:
        if name not in self._compiled:
            began = time.perf_counter()
            jitted = jax.jit(
                self.layout.over_members(function, in_axes, out_axes),
                in_shardings=self.layout.shardings(in_axes),
                out_shardings=self.layout.shardings(out_axes),
                donate_argnums=donate,
            )
            with tuning.using(self.form), never_differentiated():
                self._compiled[name] = compile_in_background(jitted.lower(*arguments), runs_once)
            self.compile_seconds += time.perf_counter() - began
        return self._compiled[name]

    def _ready(self, compiling: Future[Any]) -> Any:
        began = time.perf_counter()
        compiled = compiling.result()
        self.compile_seconds += time.perf_counter() - began
        return compiled

    def _traced_args(self, member: Member) -> TracedArgs:
        leaves = jax.tree.leaves(member.env)
        traced = self._rebuild.traced_settings(member.config)
        settings: Any = {name: np.float32(value) for name, value in traced.items()}
        env_leaves: Any = {index: _as_argument(leaves[index]) for index in self._varying}
        return TracedArgs(np.int32(member.seed), settings, env_leaves, None)

    def _learner(self, args: TracedArgs) -> Learner:
        leaves, structure = jax.tree.flatten(self.learner.env)
        leaves = [args.env_leaves.get(index, leaf) for index, leaf in enumerate(leaves)]
        env = jax.tree.unflatten(structure, leaves)
        return self._rebuild.learner(args.settings, env, args.data)

    def _start(self, args: TracedArgs, variables: dict[str, Variables]) -> Progress:
        like = {name: self._typed.state.networks[name].variables for name in variables}
        state = self._init(args, with_keys(variables, like))
        nothing = trees.zeros_like(self._typed.tallies)
        return without_keys(Progress(state, nothing, jnp.zeros((), jnp.int32)))

    def _advance(
        self, args: TracedArgs, progress: Progress, iterations: Array | int, ends_row: Array
    ) -> tuple[Progress, Packed]:
        def note(log: Log, _: Array, state: LearnerState, sums: MetricSums) -> Log:
            return noting(log, state.clock, sums)

        driver = CompiledDriver(functools.partial(self._iterate, args))
        state = with_keys(progress.state, self._typed.state)
        state, log = driver.repeat(iterations, state, progress[1:], note)
        closed = closing_row(log, state.clock, weights_of(state), ends_row)
        return Progress(without_keys(state), *closed), log[0]

    def _evaluate(self, args: TracedArgs, variables: Variables, for_selection: Array) -> Evaluation:
        learner, like = self._learner(args), actor_variables(self._typed)
        policy = Policy(learner.actor, unpacked(with_keys(variables, like)))
        return evaluate_for_run(self.options, learner.env, policy, for_selection)


def _as_argument(leaf: Any) -> np.ndarray:
    return np.asarray(leaf, jax.dtypes.canonicalize_dtype(np.asarray(leaf).dtype))
