"""Where a learner's episodes come from: playing tasks, or reading examples."""

import abc
import dataclasses
import itertools
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Policy, PyTree
from jaxrl.core.docstrings import plain_signature
from jaxrl.core.settings import Count, coerce
from jaxrl.errors import UsageError, blaming, import_extra, logger
from jaxrl.language import selectors
from jaxrl.language.conversations import Limits, Start, play, require_some_success
from jaxrl.language.episodes import Episode, Group, Turn
from jaxrl.language.models.chat import Chat, images_of
from jaxrl.language.models.messages import Message, images_in
from jaxrl.language.models.vision import PICTURE
from jaxrl.language.rewards import Reward
from jaxrl.language.selectors import Selector
from jaxrl.language.tasks import Task, illustrated
from jaxrl.language.text_env import SingleTurn, TextEnv

Overlong = Literal["drop", "cut"]
Item = TypeVar("Item")


@plain_signature
@dataclasses.dataclass(frozen=True, eq=False)
class TaskSet:
    """Tasks, with how they are played and chosen.

    Attributes:
        tasks: as `read_tasks` gives them.
        reward: for a single turn: one reward, or several that are added up.
        env: in place of `reward`, for anything else.
        selector: by default a new shuffle each epoch.
        prefix: text that every first reply begins with.
        max_prompt_tokens: the most tokens in a prompt.
        overlong: a longer prompt is dropped, or cut to its end. Either way it is counted. So is an
            example's reply that is too long, but that keeps its start.
        all_turns: in an example, learn every reply of the assistant's, and not only the last.
        agent: in place of `reward` or `env`, a function `agent(client, task)` that plays a task
            through an OpenAI client and gives its reward. It may be `async`.
        name: for the set's own metrics in an evaluation of several.
    """

    tasks: Sequence[Task]
    reward: Reward | Sequence[Reward] | None = None
    _: dataclasses.KW_ONLY
    env: TextEnv | None = None
    selector: Selector = dataclasses.field(default_factory=selectors.shuffle)
    prefix: str = ""
    max_prompt_tokens: Count = 1024
    overlong: Overlong = "drop"
    all_turns: bool = False
    agent: Callable[..., Any] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        for name, kind in typing.get_type_hints(TaskSet, include_extras=True).items():
            if name not in ("tasks", "reward", "agent", "_"):
                coerce(name, getattr(self, name), kind)
        if not self.tasks or not all(isinstance(task, Task) for task in self.tasks):
            raise UsageError("A TaskSet needs a list of tasks, such as language.read_tasks gives.")
        if self.reward is not None and self.env is not None:
            raise UsageError("An env gives its own rewards: drop either reward or env.")
        if self.agent is not None and not callable(self.agent):
            raise UsageError(f"agent={self.agent!r} must be a function of a client and a task.")
        if self.agent and (self.reward or self.env or self.prefix):
            raise UsageError(
                "An agent writes its prompts and gives its reward: drop reward, env and prefix."
            )


def as_sets(tasks: TaskSet | Sequence[TaskSet]) -> Sequence[TaskSet]:
    sets = [tasks] if isinstance(tasks, TaskSet) else tasks
    if not sets or not all(isinstance(own, TaskSet) for own in sets):
        raise UsageError("tasks must be a TaskSet, or a list of them: TaskSet(tasks, reward).")
    return sets


def _fitted(
    chat: Chat, own: TaskSet, build: Callable[[Task], tuple[Item, bool]]
) -> tuple[list[Task], list[Item], int]:
    """The tasks that stay, what `build` makes of each, and the number that it found too long."""
    tasks, items, overlong = [], [], 0
    for task in own.tasks:
        with blaming(task.place):
            task = illustrated(task) if chat.vision and task.messages else task
            item, too_long = build(task)
            if too_long and own.overlong == "cut" and images_in(task.messages):
                raise UsageError("It is too long, and a prompt with images cannot be cut.")
        overlong += too_long
        if not too_long or own.overlong == "cut":
            tasks.append(task)
            items.append(item)
    advice = "Raise max_prompt_tokens or, for examples, rollout_length."
    advice += " A lower model.image_size takes fewer tokens." * bool(chat.vision)
    if not tasks:
        raise UsageError(f"All {overlong:,} tasks are too long. {advice}")
    if overlong:
        fate = "cut" if own.overlong == "cut" else "dropped"
        logger.warning(
            "%d of %d tasks are too long, and were %s. %s", overlong, len(own.tasks), fate, advice
        )
    return tasks, items, overlong


class Choices(NamedTuple):
    mixer: PyTree
    selectors: tuple[PyTree, ...]


_select = jax.jit(lambda selector, *inputs: selector.select(*inputs), static_argnums=3)
_MIXER = selectors.shuffle()


@dataclasses.dataclass(frozen=True, eq=False)
class Source(abc.ABC):
    """Several sets of tasks, mixed by their sizes, each with its own selector."""

    tasks: Sequence[Sequence[Task]]
    selectors: Sequence[Selector]
    overlong: int
    longest_prompt: int
    group_size: int

    @property
    def size(self) -> int:
        return sum(map(len, self.tasks))

    @property
    def shares_prompts(self) -> bool:
        """Whether the episodes of a group all begin with one prompt."""
        return True

    def init(self, key: Array) -> Choices:
        mixer_key, *keys = jax.random.split(key, 1 + len(self.tasks))
        own = zip(self.selectors, self.tasks, keys, strict=True)
        everything = [task for tasks in self.tasks for task in tasks]
        return Choices(_MIXER.init(everything, mixer_key), tuple(s.init(x, k) for s, x, k in own))

    def choose(
        self, state: Choices, key: Array, count: int
    ) -> tuple[Choices, list[tuple[int, int]]]:
        """Each task as its set's number and its own."""
        mixer_key, *keys = jax.random.split(key, 1 + len(self.tasks))
        mixer, places = _select(_MIXER, state.mixer, mixer_key, count)
        sets = np.searchsorted(np.cumsum([len(tasks) for tasks in self.tasks]), places, "right")
        states, chosen = list(state.selectors), []
        for number, share in enumerate(np.bincount(sets).tolist()):
            if share:
                states[number], indices = _select(
                    self.selectors[number], states[number], keys[number], share
                )
                chosen += [(number, index) for index in indices.tolist()]
        return Choices(mixer, tuple(states)), chosen

    @abc.abstractmethod
    def draw(
        self, state: Choices, key: Array, count: int, policy: Policy, greedy_return: bool = False
    ) -> tuple[Choices, list[Group]]:
        """`count` groups."""


@dataclasses.dataclass(frozen=True, eq=False)
class Rollouts(Source):
    starts: Sequence[Sequence[Start]]
    limits: Limits
    names: Sequence[str]

    @staticmethod
    def of(chat: Chat, sets: Sequence[TaskSet], group_size: int, limits: Limits) -> "Rollouts":
        tasks, starts, overlong = zip(*(_starts(chat, own) for own in sets), strict=True)
        longest = max(len(start.prompt) for own in starts for start in own)
        limits = dataclasses.replace(limits, prompt=longest)
        choosers = [own.selector for own in sets]
        names = [own.name or f"set_{number}" for number, own in enumerate(sets, 1)]
        return Rollouts(tasks, choosers, sum(overlong), longest, group_size, starts, limits, names)

    @property
    def shares_prompts(self) -> bool:
        return all(isinstance(own[0].env, TextEnv) for own in self.starts)

    def play(
        self, policy: Policy, starts: Sequence[Start], size: int, key: Array, greedy: bool = False
    ) -> list[Group]:
        """`size` episodes from each start, whether an env or an agent function plays it."""
        if self.shares_prompts:
            return play(policy, starts, size, self.limits, key, greedy)
        agents, played = import_extra("jaxrl.language.serving.agents", "serve"), {}
        for is_env, player in ((True, play), (False, agents.play)):
            if own := [x for x in starts if isinstance(x.env, TextEnv) == is_env]:
                played[is_env] = iter(player(policy, own, size, self.limits, key, greedy))
        return [next(played[isinstance(start.env, TextEnv)]) for start in starts]

    def draw(
        self, state: Choices, key: Array, count: int, policy: Policy, greedy_return: bool = False
    ) -> tuple[Choices, list[Group]]:
        choice_key, play_key = jax.random.split(key)
        state, chosen = self.choose(state, choice_key, count)
        starts = [self.starts[number][index] for number, index in chosen]
        groups = self.play(policy, starts, self.group_size, play_key)
        require_some_success(groups)
        if greedy_return:
            for group, (best,) in zip(
                groups, self.play(policy, starts, 1, play_key, True), strict=True
            ):
                for episode in group:
                    episode.greedy_return, episode.error = best.reward, episode.error or best.error
        return self._told(state, chosen, groups), groups

    def _told(self, state: Choices, chosen: list[tuple[int, int]], groups: list[Group]) -> Choices:
        """Give each selector its tasks' pass rates: the mean `accuracy`, or else reward."""
        heard: list[dict[int, float]] = [{} for _ in self.tasks]
        for (number, index), group in zip(chosen, groups, strict=True):
            if scores := [e.figures.get("accuracy", e.reward) for e in group if e.error is None]:
                heard[number][index] = min(max(sum(scores) / len(scores), 0), 1)
        states = [
            selector.feedback(
                own, jnp.int32(np.array(list(rates))), jnp.float32(np.array(list(rates.values())))
            )
            if rates
            else own
            for selector, own, rates in zip(self.selectors, state.selectors, heard, strict=True)
        ]
        return state._replace(selectors=tuple(states))


def _starts(chat: Chat, own: TaskSet) -> tuple[list[Task], list[Start], int]:
    if own.agent:
        import_extra("jaxrl.language.serving.agents", "serve")
        return _fitted(chat, own, lambda task: (Start(own.agent, task, []), False))
    if own.env is None and own.reward is None:
        raise UsageError("These tasks need a reward, such as reward=accuracy, an env or an agent.")
    env = own.env or SingleTurn(own.reward or ())

    def start(task: Task) -> tuple[Start, bool]:
        prompt = env.reset(task)[1]
        tokens, prefix = chat.begin(prompt, env.tools(task), own.prefix)
        if not tokens:
            raise UsageError("The prompt has no tokens.")
        begun = Start(env, task, tokens[-own.max_prompt_tokens :], prefix, images_of(prompt))
        return begun, len(tokens) > own.max_prompt_tokens

    return _fitted(chat, own, start)


@dataclasses.dataclass(frozen=True, eq=False)
class Examples(Source):
    groups: Sequence[Sequence[Group]]

    @staticmethod
    def of(chat: Chat, sets: Sequence[TaskSet], length: int, pairs: bool = False) -> "Examples":
        """Each task's chosen reply, with reward 1; with `pairs`, then its rejected one, with 0."""

        def fitted(own: TaskSet) -> tuple[list[Task], list[Group], int]:
            return _fitted(chat, own, lambda task: _example(chat, own, task, length, pairs))

        tasks, groups, overlong = zip(*map(fitted, sets), strict=True)
        longest = max(len(group[0].turns[0].told) for own in groups for group in own)
        return Examples(
            tasks, [own.selector for own in sets], sum(overlong), longest, 1 + pairs, groups
        )

    @staticmethod
    def stored(groups: Sequence[Group], vocabulary: int, length: int) -> "Examples":
        """Collected groups, in the order in which they were played."""
        for group in groups:
            is_requested = any(turn.temperature is not None for e in group for turn in e.turns)
            if len(group) != len(groups[0]) or not (is_requested or _has_one_prompt(group)):
                raise UsageError(
                    f"The group for {group[0].task} has another size, or mixed prompts."
                )
            tokens = {token for e in group for token in (*e.turns[0].told, *e.tokens)}
            if max(tokens - {PICTURE}) >= vocabulary:
                raise UsageError("The experience is from a model with a larger vocabulary.")
            if (longest := max(len(episode.tokens) for episode in group)) > length:
                raise UsageError(f"An episode has {longest} tokens: raise rollout_length to that.")
        tasks = [Task(place=group[0].task) for group in groups]
        longest = max(len(e.turns[0].told) for group in groups for e in group)
        return Examples([tasks], [selectors.sequential()], 0, longest, len(groups[0]), [groups])

    @property
    def shares_prompts(self) -> bool:
        return all(_has_one_prompt(group) for own in self.groups for group in own)

    def draw(
        self, state: Choices, key: Array, count: int, policy: Policy, greedy_return: bool = False
    ) -> tuple[Choices, list[Group]]:
        state, chosen = self.choose(state, key, count)
        return state, [self.groups[number][index] for number, index in chosen]


@dataclasses.dataclass(frozen=True, eq=False)
class Outside(Source):
    """No tasks: the groups come from clients of `jaxrl serve`."""

    @staticmethod
    def of(group_size: int) -> "Outside":
        return Outside([[Task()]], [selectors.sequential()], 0, 0, group_size)

    def draw(
        self, state: Choices, key: Array, count: int, policy: Policy, greedy_return: bool = False
    ) -> tuple[Choices, list[Group]]:
        raise UsageError("There are no tasks to explore. Name a file of them: tasks=train.jsonl.")


def _has_one_prompt(group: Group) -> bool:
    return len({(tuple(e.turns[0].told), tuple(e.turns[0].images)) for e in group}) == 1


def _example(chat: Chat, own: TaskSet, task: Task, length: int, pairs: bool) -> tuple[Group, bool]:
    if task.rejected and not task.chosen and "label" in task.row:
        raise UsageError(
            "Its label is false, but unpaired preferences (KTO) are not supported. For sft, keep "
            "the rows whose label is true; dpo needs the columns chosen and rejected."
        )
    if not task.chosen and {"completions", "labels"} <= task.row.keys():
        raise UsageError(
            "Stepwise supervision is not supported. Join the right steps into a column answer."
        )
    if pairs and not (task.chosen and task.rejected):
        raise UsageError("A preference needs the columns chosen and rejected.")
    if task.text is not None:
        tokens = [*chat.raw(task.text), *chat.stop_tokens[:1]]
        conversations = [[Turn(tokens[:1], tokens[1:], [])]]
    else:
        sides = [task.chosen, task.rejected][: 1 + pairs]
        conversations = [_turns(chat, own, task, side) for side in sides]
    group, too_long = [], False
    for side, turns in enumerate(conversations):
        too_long |= len(turns[0].told) > own.max_prompt_tokens
        turns[0].told = turns[0].told[-own.max_prompt_tokens :]
        scored = [dataclasses.replace(x, log_probs=[0.0] * len(x.reply)) for x in turns if x.reply]
        if not scored or not scored[0].told:
            raise UsageError("There is nothing to learn: the prompt or the reply has no tokens.")
        whole = Episode(scored, task.place).paid(1.0 - side)
        too_long |= len(whole.tokens) > length
        group.append(dataclasses.replace(whole.within(length), cut=False))
    return group, too_long


def _turns(chat: Chat, own: TaskSet, task: Task, following: Sequence[Message]) -> list[Turn]:
    messages = [*task.messages, *following]
    earliest = 1 if own.all_turns else len(task.messages)
    learned = [n for n in range(earliest, len(messages)) if messages[n]["role"] == "assistant"]
    learned = [n for n in learned if messages[n].get("weight") != 0]  # OpenAI's way to skip a turn
    if not following or not learned:
        raise UsageError("There is no reply to learn. Name its column: tasks.answer=NAME.")
    turns: list[Turn] = []
    for before, now in itertools.pairwise([-1, *learned]):
        new, tools = messages[before + 1 : now], task.tools
        told = chat.between(turns[-1].reply[-1], new, tools) if turns else chat.opening(new, tools)
        turns.append(Turn(told, chat.reply(messages[now], tools), [], images=images_of(new)))
    return turns
