"""Score a language model on tasks, or on examples."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import History, Policy, Trajectory
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.keys import as_key
from jaxrl.core.settings import Count, checked
from jaxrl.core.stepping.evaluation import Evaluation
from jaxrl.errors import UsageError
from jaxrl.language.arguments import SETTINGS
from jaxrl.language.conversations import Limits, require_some_success
from jaxrl.language.episodes import Episode, Group
from jaxrl.language.models.chat import Chat
from jaxrl.language.models.model import configured, model_of
from jaxrl.language.models.next_token import Sampling
from jaxrl.language.models.sampling import stop_tokens
from jaxrl.language.sources import Examples, Item, Rollouts, TaskSet, as_sets
from jaxrl.language.trajectories import as_trajectory


def best_of(scores: np.ndarray, k: int) -> float:
    """The expected highest of `k` of these scores, drawn without replacement."""
    size = len(scores)
    chances = [math.comb(below, k - 1) / math.comb(size, k) for below in range(size)]
    return float(np.sort(scores) @ chances)


@shares_arguments(SETTINGS)
@checked()
def evaluate(
    policy: Policy,
    tasks: TaskSet | Sequence[TaskSet],
    key: Array,
    *,
    samples: Count = 1,
    greedy: bool = True,
    rollout_length: Count = 256,
    reply_length: Count | None = None,
    stop: tuple[str, ...] = (),
    batch_size: Count = 64,
    replies: str | os.PathLike[Any] | None = None,
) -> Evaluation:
    """Evaluate a language model on tasks.

    Sampling is as in the policy's training, or at temperature 1. A task that always fails is left
    out.

    Args:
        tasks: a `TaskSet`, or several.
        key: a PRNG key.
        samples: the episodes for each task.
        greedy: take the likeliest token, rather than sampling.
        replies: a JSON Lines file to write the episodes to.

    Returns:
        `[tasks]` means over each task's samples. `figures` has the parts of the reward, the share
        that `failed` and, for several samples, their `std` and the expected `best_of_k` (pass@k)
        and `worst_of_k` for k = 2, 4, …, `samples`. With several sets it also has each one's means,
        as `<name>/return` and so on.
    """
    if greedy and samples > 1:
        raise UsageError(f"samples={samples} greedy replies would be alike. Add greedy=False.")
    limits = Limits.of(rollout_length, reply_length, stop_tokens(policy, stop))
    source = Rollouts.of(model_of(policy).chat, as_sets(tasks), samples, limits)
    return on_rollouts(
        policy, source, as_key(key), source.size, samples, batch_size, greedy, replies
    )


def _evenly(items: Sequence[Sequence[Item]], most: int) -> list[Item]:
    """At most so many, spread over the sets and their files."""
    every = [item for own in items for item in own]
    count = min(most, len(every))
    return [every[index * len(every) // count] for index in range(count)]


def _batches(items: list[Item], size: int) -> list[list[Item]]:
    """Of one size, so that they share a program; the last is filled up with its last item."""
    size = math.ceil(len(items) / math.ceil(len(items) / max(size, 1)))
    filled = items + items[-1:] * (-len(items) % size)
    return [filled[first : first + size] for first in range(0, len(filled), size)]


def on_rollouts(
    policy: Policy,
    source: Rollouts,
    key: Array,
    most: int,
    samples: int,
    batch_size: int,
    greedy: bool = False,
    replies: str | os.PathLike[Any] | None = None,
) -> Evaluation:
    named = [
        [(name, x) for x in own] for name, own in zip(source.names, source.starts, strict=True)
    ]
    names, starts = zip(*_evenly(named, most), strict=True)
    groups = []
    for number, batch in enumerate(_batches(list(starts), batch_size // samples)):
        groups += source.play(policy, batch, samples, jax.random.fold_in(key, number), greedy)
    groups = groups[: len(starts)]
    if replies is not None:
        _write_replies(Path(replies), model_of(policy).chat, zip(names, groups, strict=True))
    require_some_success(groups)
    result = on_groups(groups, samples)
    for name in dict.fromkeys(names) if len(source.names) > 1 else ():
        own = on_groups([x for of, x in zip(names, groups, strict=True) if of == name], samples)
        for figure, x in ({"return": own.returns, "length": own.lengths} | own.figures).items():
            result.figures[f"{name}/{figure}"] = jnp.full_like(result.returns, np.mean(x))
    return result


def readable(chat: Chat, episode: Episode) -> dict[str, Any]:
    texts = {"prompt": chat.decode(episode.turns[0].told), "reply": chat.decode(episode.tokens)}
    outcome = {"reward": episode.reward, "figures": episode.figures, "error": episode.error}
    return {"task": episode.task, **texts, **outcome}


def _write_replies(path: Path, chat: Chat, groups: Iterable[tuple[str, Group]]) -> None:
    records = ({"set": name} | readable(chat, e) for name, group in groups for e in group)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")


def on_groups(groups: Sequence[Group], samples: int = 1) -> Evaluation:
    """Of episodes that have been played. Without a sound one, the return is NaN."""
    sound = [kept for group in groups if (kept := [e for e in group if e.error is None])]
    if not sound:
        return _as_evaluation([math.nan], [math.nan], {"failed": [bool(groups)]})
    scores = [np.array([episode.reward for episode in group]) for group in sound]
    names = dict.fromkeys(name for group in sound for episode in group for name in episode.figures)
    figures: dict[str, list[Any]] = {
        name: [np.mean([episode.figures.get(name, 0.0) for episode in group]) for group in sound]
        for name in names
    }
    figures["failed"] = [1 - sum(map(len, sound)) / sum(map(len, groups))] * len(sound)
    if samples > 1:
        figures["std"] = [x.std() for x in scores]
        for k in sorted({*(2**n for n in range(1, samples.bit_length())), samples}):
            figures[f"best_of_{k}"] = [best_of(x, min(k, len(x))) for x in scores]
            figures[f"worst_of_{k}"] = [-best_of(-x, min(k, len(x))) for x in scores]
    lengths = [np.mean([episode.length for episode in group]) for group in sound]
    return _as_evaluation([x.mean() for x in scores], lengths, figures)


@jax.jit
def log_probs(policy: Policy, trajectory: Trajectory) -> Array:
    """`[T, B]` of the tokens that the model wrote, as the learner sees them; 0 elsewhere."""
    keys = jax.random.split(jax.random.key(0), trajectory.first.shape)
    history = History({"obs": trajectory.obs}, trajectory.first, keys, ())
    dist = policy.agent.replay(policy.variables, history)[1]["dist"]
    return jnp.where(trajectory.extras["acted"], dist.log_prob(trajectory.action), 0)


def on_examples(
    policy: Policy, source: Examples, most: int, length: int, batch_size: int
) -> Evaluation:
    """The return is the mean log-probability of a token of each group's best reply.

    For groups of several, it is less that of the worst, and `preferred` says if that is above 0.
    """
    groups, means = _evenly(source.groups, most), []
    policy = configured(
        policy, sampling=Sampling(), shared=source.group_size if source.shares_prompts else 1
    )
    for batch in _batches(groups, batch_size // source.group_size):
        trajectory = as_trajectory(batch, model_of(policy), source.longest_prompt, length)
        totals = np.asarray(log_probs(policy, trajectory)).sum(0)
        means += list((totals / trajectory.extras["acted"].sum(0)).reshape(len(batch), -1))
    ranks = [np.argsort([episode.reward for episode in group]) for group in groups]
    worst, best = (
        np.array([x[rank[end]] for x, rank in zip(means, ranks, strict=False)]) for end in (0, -1)
    )
    lengths, figures = [group[0].length for group in groups], {"log_prob": best}
    if source.group_size == 1:
        return _as_evaluation(best, lengths, figures)
    return _as_evaluation(best - worst, lengths, figures | {"preferred": best > worst})


def _as_evaluation(returns: Any, lengths: Any, figures: dict[str, Any]) -> Evaluation:
    def array(x: Any) -> Array:
        return jnp.asarray(np.array(x, np.float32))

    return Evaluation(
        array(returns), array(lengths), {name: array(x) for name, x in figures.items()}
    )
