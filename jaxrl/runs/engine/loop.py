"""The loop of a run: advance a program in chunks; log, evaluate and save between them.

How a run is cut into chunks changes no bit of it, so chunks follow the clock on the wall while
rows, evaluations and checkpoints follow the step count.
"""

import json
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core import Variables
from jaxrl.core.devices.packing import unpacked
from jaxrl.core.metrics import joined, resolve
from jaxrl.errors import SimulatorError, UsageError, logger
from jaxrl.runs.engine.program import Program, Progress, actor_variables
from jaxrl.runs.engine.session import Interrupted, Session
from jaxrl.runs.engine.sizing import require_memory
from jaxrl.runs.logs.callbacks import Row
from jaxrl.runs.logs.member import Member
from jaxrl.runs.storage import processes
from jaxrl.runs.storage.checkpoints import Checkpoints, Notes, import_orbax

_CHUNK_SECONDS = 0.5
_LONGEST_CHUNK_SECONDS = 10  # a signal is answered between chunks
_MOST_UNSAVED_SECONDS = 600
_ROWS = 100
_ROWS_PER_EVALUATION = 20
_MOST_STEPS_PER_ROW = 2**30  # a row's counts are int32


class Best(NamedTuple):
    """Each member's best weights so far, by their return on the selection episodes."""

    variables: Variables
    score: np.ndarray
    iterations: np.ndarray  # 0 until there has been an evaluation


class Loop:
    """Trains the members that share one call of a program, from their checkpoint if any."""

    progress: Progress
    best: Best
    iteration: int

    def __init__(
        self, program: Program, members: Sequence[Member], store: Checkpoints, session: Session
    ) -> None:
        self.program, self.members, self.checkpoints = program, members, store
        self.session = session
        self.layout, self.args = program.layout, program.arguments(members)
        self.per_iteration = program.learner.steps_per_iteration
        self.last = program.learner.iterations
        options = program.options
        per_row = max(math.ceil(self.last / _ROWS), 1) * self.per_iteration
        self.log_every = min(options.log_every or per_row, _MOST_STEPS_PER_ROW)
        # Evaluating a whole sweep costs much, so it is done along the way only if asked for.
        usual = per_row * _ROWS_PER_EVALUATION if self.layout.width is None else None
        self.eval_every = options.eval_every or usual
        self.checkpoint_every = options.checkpoint_every or usual
        if not program.learner.collector.has_fixed_metrics:
            self.log_every = self.per_iteration
        self.seconds = {"train_seconds": 0.0, "compile_seconds": 0.0}
        self._diverged: set[int] = set()
        self._has_counted = False
        self._unwritten: dict[int, dict[str, Any]] = {}  # rows, by their last iteration
        self._unevaluated: dict[str, Any] | None = None  # a row that waits for its evaluation
        self._saved: tuple[int, bool] | None = None  # the iteration, and whether that row waited
        self._per_wait = program.iterations_per_wait

    def run(self, initial_weights: dict[str, Variables]) -> list[dict[str, Any]]:
        """Each member's result. The initial weights count only on a fresh start."""
        self._begin(initial_weights)
        try:
            return self._run()
        except SimulatorError as error:
            self.progress = self.program.last_whole or self.progress
            self.iteration = int(processes.fetch(self.progress.state.clock))
            weights = jax.tree.leaves(actor_variables(self.progress).params)
            if not all(np.isfinite(x).all() for x in weights):
                raise  # diverged, so there is nothing to continue
            if self.steps not in self.checkpoints.steps():
                self._save()
            if self.session.signal_number:  # which may have reached the simulator too
                raise Interrupted(self.session.signal_number) from None
            raise SimulatorError(
                f"{error}\nThe run is saved at step {self.steps:,}. The same command continues it."
            ) from error
        finally:
            self.program.learner.close()

    def _run(self) -> list[dict[str, Any]]:
        self.session.tell("start", self.members, [self.steps] * len(self.members))
        self._report_gap()
        self._finish_evaluation(is_logged=self._logged_steps() >= self.steps)
        if self.program.is_pretrained and not self.checkpoints.steps():
            self._unevaluated = {}
            self._finish_evaluation()
            self._save()
        chunk, saved_at = 1, time.monotonic()
        while self.iteration < self.last and len(self._diverged) < len(self.members):
            checkpoint = self._next(self.checkpoint_every)
            count, seconds = self._advance(chunk, checkpoint)
            # Processes must take the same turns, so each acts on the largest of their readings.
            readings = seconds, time.monotonic() - saved_at, self.session.signal_number
            seconds, unsaved, stop = processes.gather(*readings).max(0)
            chunk = self._next_chunk(chunk, count / seconds)
            is_at_risk = self._unevaluated is not None and self._saved is None
            if (
                self.iteration == checkpoint
                or unsaved > _MOST_UNSAVED_SECONDS
                or stop
                or is_at_risk
            ):
                self._save()
                saved_at = time.monotonic()
            if stop:
                raise Interrupted(int(stop))
            self._finish_evaluation()
        if self._saved != (self.iteration, False):
            self._save()
        results = self._results()
        self._count_compiling()
        self.session.tell("finish", self.members, results)
        return results

    def _next_chunk(self, chunk: int, per_second: float) -> int:
        least = min(self._per_wait, per_second * _LONGEST_CHUNK_SECONDS)
        wanted = max(per_second * _CHUNK_SECONDS, least, 1)
        return int(min(wanted, max(4, self._per_wait) * chunk))

    def _advance(self, chunk: int, checkpoint: int) -> tuple[int, float]:
        """Train for about `chunk` iterations and wait once. Gives the iterations and seconds."""
        first, began = self.iteration, time.perf_counter() - self.program.compile_seconds
        evaluation = self._next(self.eval_every)
        rows = self._queue(first + chunk, min(evaluation, checkpoint), evaluation)
        self._write_rows()  # those of the last chunk, while the device works on this one
        rows, diverged_at = processes.fetch((rows, self.progress.diverged_at))
        seconds = max(time.perf_counter() - self.program.compile_seconds - began, 1e-6)
        self.seconds["train_seconds"] += seconds
        if rows:  # a run that has diverged goes on to the end of its row
            self._report_divergence(diverged_at)
        self._unwritten = {iteration: resolve(unpacked(row)) for iteration, row in rows.items()}
        if self.eval_every and self.iteration == evaluation:
            self._unevaluated = self._unwritten.pop(evaluation)
        if self._per_wait == 1:  # there is no device to keep busy
            self._write_rows()
        count = self.iteration - first
        if self.session.bar:
            with self.session.tolerating(self.session.bar):
                self.session.bar.show(count * self.per_iteration * len(self.members) / seconds)
        return count, seconds

    def _queue(self, enough: int, limit: int, evaluation: int) -> dict[int, Any]:
        """Hand work to the device up to iteration `enough`. Gives the rows that end, by iteration.

        On a CPU a chunk ends with its row. On an accelerator it goes on, up to `limit`.
        """
        rows: dict[int, Any] = {}
        while self.iteration < min(enough, limit) and (self._per_wait > 1 or not rows):
            row, block = min(self._next(self.log_every), evaluation), self.program.block
            wanted = math.ceil((enough - self.iteration) / block) * block
            count = min(wanted, row - self.iteration, limit - self.iteration)
            self.iteration += count
            self.progress, sums = self.program.advance(
                self.args, self.progress, count, ends_row=self.iteration == row
            )
            if self.iteration == row:
                rows[row] = sums
        return rows

    @property
    def steps(self) -> int:
        return self.iteration * self.per_iteration

    def _next(self, every: int | None) -> int:
        """The iteration that next reaches a multiple of `every` steps, or else the last."""
        if every is None:
            return self.last
        return min(-(-(self.steps // every + 1) * every // self.per_iteration), self.last)

    def _begin(self, initial_weights: dict[str, Variables]) -> None:
        self.program.compile_ahead(None if self.checkpoints.steps() else initial_weights)
        import_orbax()
        require_memory(self.program)
        template = self.program.template
        shape = template.diverged_at.shape
        weights = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), actor_variables(template))
        self.best = Best(weights, np.full(shape, -np.inf), np.zeros(shape, np.int64))
        if self.checkpoints.steps():
            tree, notes = self.checkpoints.restore({"progress": template, "best": self.best})
            self.progress, self.best = self.program.restored(tree["progress"]), tree["best"]
            self._recall(notes)
        else:
            self.progress = self.program.start(self.args, initial_weights)
        self.iteration = int(processes.fetch(self.progress.state.clock))
        if self.checkpoints.steps():
            self._saved = self.iteration, self._unevaluated is not None
        if np.ptp(processes.gather(self.iteration)):
            raise UsageError(
                f"The processes see different checkpoints: share {self.checkpoints.folder}."
            )
        self._report_divergence(self.layout.by_member(self.progress.diverged_at))

    def _save(self) -> None:
        """A checkpoint comes before its evaluation, which a resumed run then makes up for."""
        self._write_rows()  # it is ahead of the logs by no more than the row in its notes
        self._count_compiling()
        tree, notes = {"progress": processes.fetch(self.progress), "best": self.best}, self._notes()
        keep, again = self.program.options.keep_checkpoints, self._saved == (self.iteration, True)
        with processes.together():
            if processes.is_first():
                self.checkpoints.save(self.steps, tree, notes, keep, again)
        self._saved = self.iteration, "row" in notes

    def _notes(self) -> Notes:
        """What a checkpoint holds besides arrays."""
        notes: Notes = dict(self.seconds)
        if self._unevaluated is not None:
            notes["row"] = json.dumps({k: x.tolist() for k, x in self._unevaluated.items()})
        return notes

    def _recall(self, notes: Notes) -> None:
        self.seconds = {name: notes[name] for name in self.seconds}
        if "row" in notes:
            self._unevaluated = {k: np.array(x) for k, x in json.loads(notes["row"]).items()}

    def _logged_steps(self) -> int:
        """How far `metrics.csv` had come when this process began; -1 if it had no row."""
        table = self.session.table
        return table.logged.get(str(self.members[0].index), -1) if table else self.steps

    def _report_gap(self) -> None:
        logged = max(self._logged_steps(), 0)
        if self.steps - logged >= self.log_every + self.per_iteration:
            logger.warning("metrics.csv has a gap from step %d to step %d.", logged, self.steps)

    def _count_compiling(self) -> None:
        self.seconds["compile_seconds"] += self.program.compile_seconds
        self.program.compile_seconds = 0.0

    def _write_rows(self) -> None:
        for iteration in sorted(self._unwritten):
            self._write_row(iteration, self._unwritten.pop(iteration))

    def _write_row(self, iteration: int, columns: dict[str, np.ndarray]) -> None:
        if not self._has_counted and "counted" in columns:
            self._has_counted = True
            if not columns["counted"].all():
                logger.warning(
                    "The objective's filters and masks left no step to learn from so far."
                )
        steps = iteration * self.per_iteration
        rows: list[Row] = [{"steps": steps, "iterations": iteration} for _ in self.members]
        for name, column in columns.items():
            for row, value in zip(rows, column.reshape(-1).tolist(), strict=False):
                if not math.isnan(value):
                    row[name] = value
        self.session.tell("log", self.members, rows)

    def _report_divergence(self, diverged_at: np.ndarray) -> None:
        for member, iteration in zip(self.members, diverged_at.reshape(-1).tolist(), strict=False):
            if iteration and member.index not in self._diverged:
                self._diverged.add(member.index)
                logger.warning(
                    "Member %d (%s) turned NaN or infinite at iteration %d.",
                    *(member.index, member.label, iteration),
                )

    def _finish_evaluation(self, is_logged: bool = False) -> None:
        if self._unevaluated is not None:
            columns = self._evaluation_columns()
            row = joined(self._unevaluated, columns)
            self._unevaluated = None
            self._write_rows()
            if not is_logged:
                self._write_row(self.iteration, row)
            self._evaluated(columns["eval_return"])

    def _evaluated(self, scores: np.ndarray) -> None:
        """For a subclass that acts on each member's return, once that is logged."""

    def _evaluation_columns(self) -> dict[str, np.ndarray]:
        """Evaluate, and keep the weights if they are the best so far."""
        variables = actor_variables(self.progress)
        evaluation = self.program.evaluate(self.args, variables, for_selection=True)
        wanted = evaluation, variables, self.progress.diverged_at
        (returns, _, figures), weights, diverged_at = processes.fetch(wanted)
        score = returns.mean(-1, dtype=np.float64)
        score = np.where(diverged_at.reshape(score.shape), np.nan, score)
        better = np.asarray(score >= self.best.score)

        def choose(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return np.where(np.expand_dims(better, tuple(range(better.ndim, old.ndim))), new, old)

        now = Best(weights, score, np.asarray(self.iteration))
        self.best = jax.tree.map(choose, now, self.best) if self.iteration else self.best
        return {"eval_return": score} | {f"eval/{n}": x.mean(-1) for n, x in figures.items()}

    def _results(self) -> list[dict[str, Any]]:
        def report(variables: Variables) -> Any:
            evaluation = self.program.evaluate(self.args, variables, for_selection=False)
            fetched = self.layout.by_member(evaluation)
            return jax.tree.map(lambda x: x.mean(-1, dtype=np.float64), fetched)

        final = best = report(actor_variables(self.progress))
        best_at = self.best.iterations.reshape(-1)
        if not np.isin(best_at, (0, self.iteration)).all():
            best = report(self.layout.place(self.best.variables))
        diverged_at = self.layout.by_member(self.progress.diverged_at)
        results = []
        for i in range(len(self.members)):
            result = {
                "steps": self.steps,
                "eval_return": math.nan if diverged_at[i] else float(final.returns[i]),
                "eval_figures": {name: float(x[i]) for name, x in final.figures.items()},
                "diverged_at": int(diverged_at[i]) or None,
            }
            if best_at[i]:
                steps = int(best_at[i]) * self.per_iteration
                result["best"] = {"steps": steps, "eval_return": float(best.returns[i])}
            results.append(result)
        return results
