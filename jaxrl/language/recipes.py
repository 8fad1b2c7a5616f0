"""The learners for language models."""

import math
from collections.abc import Sequence
from typing import Annotated

import optax

from jaxrl import objectives as obj
from jaxrl.core import Policy
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Range,
    Scalar,
    Whole,
    checked,
    with_defaults,
)
from jaxrl.errors import UsageError, import_extra
from jaxrl.language import buffers
from jaxrl.language.arguments import SETTINGS
from jaxrl.language.conversations import Limits
from jaxrl.language.episodes import Experience
from jaxrl.language.learner import LanguageLearner
from jaxrl.language.models.model import Lora, configured, model_of
from jaxrl.language.models.next_token import Sampling
from jaxrl.language.models.sampling import Temperature, TopP, stop_tokens
from jaxrl.language.sources import Examples, Outside, Rollouts, Source, TaskSet, as_sets
from jaxrl.learners.networks import Network
from jaxrl.learners.recipes import defaults
from jaxrl.objectives.policy.supervised import Share

_LONG_FORMS = {
    "optimizer": (*defaults.OPTIMIZER_SHORTHANDS, "weight_decay"),
    "steps": ("iterations",),
}


@shares_arguments(SETTINGS)
@checked(**_LONG_FORMS)
def grpo(
    model: Policy,
    tasks: TaskSet | Sequence[TaskSet] | Experience | None,
    *,
    steps: Count | None = None,
    iterations: Count | None = None,
    num_envs: Count = 32,
    group_size: Count = 8,
    rollout_length: Count = 256,
    reply_length: Count | None = None,
    temperature: Temperature = 1.0,
    top_k: Count | None = None,
    top_p: TopP | None = None,
    stop: tuple[str, ...] = (),
    num_epochs: Count = 1,
    num_minibatches: Count = 1,
    num_microbatches: Count = 1,
    gamma: Fraction = 1.0,
    rescore: bool = False,
    sync_interval: Count = 1,
    sync_offset: Whole = 0,
    max_staleness: Whole | None = None,
    buffer: buffers.Buffer | None = None,
    expert: TaskSet | None = None,
    expert_share: Share = 0.5,
    lora_rank: Count | None = 32,
    lora_alpha: Annotated[float, Range(0, open_low=True)] | None = None,
    remat: bool = True,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 1e-5,
    weight_decay: NonNegative = 0.01,
    max_grad_norm: Positive | None = 1.0,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> LanguageLearner:
    """Fine-tune a language model by reinforcement learning; by default GRPO without a KL loss.

    GRPO is from Shao et al. (2024). An objective that trains a `critic` gets one: the same model
    again, with a value head. Rewards read text, so the learner's `step` and `train` run on the host
    and must not be jitted.

    Args:
        tasks: a `TaskSet`, several that are mixed by size, or stored `Experience`. With
            `buffers.sql`, other processes collect, and this may be None.
        group_size: the episodes for each task. `num_envs` counts them all.
        rescore: take log π_old from the learner, as the sampler's differs by rounding in bfloat16.
        sync_interval: renew the weights that collect after this many iterations.
        sync_offset: collect this many batches ahead.
        max_staleness: drop groups whose weights are more iterations old than this.
        buffer: where groups wait to be learned from; by default `buffers.queue()`.
        expert: examples for the objectives `mix` and `chord` to imitate.
        expert_share: their share of each batch's groups.

    Returns:
        The learner.
    """
    chat, buffer = model_of(model).chat, buffer or buffers.queue()
    source: Source
    is_buffered, kind = isinstance(buffer, buffers.SqlBuffer), LanguageLearner
    if is_buffered:
        kind = import_extra("jaxrl.language.buffered", "serve").BufferedLearner
    if tasks is None:
        if not (is_buffered and (steps or iterations)):
            raise UsageError("Without tasks, give buffer=sql and a number of iterations.")
        source = Outside.of(group_size)
    elif isinstance(tasks, Experience):
        source = Examples.stored(
            tasks.groups, model_of(model).architecture.vocabulary, rollout_length
        )
    else:
        limits = Limits.of(rollout_length, reply_length, stop_tokens(model, stop))
        source = Rollouts.of(chat, as_sets(tasks), group_size, limits)
    objective = objective or obj.recipes.grpo(kl_weight=None)
    if rescore:
        if (
            sync_interval > 1
            or sync_offset
            or buffer.prioritized
            or is_buffered
            or isinstance(tasks, Experience)
        ):
            raise UsageError("rescore needs the weights that collect to be the learner's own.")
        objective = obj.chain(obj.rescore(), objective)
    groups = num_envs // source.group_size
    expert_groups = math.ceil(round(expert_share * groups, 6)) if expert else 0
    if objective.counts("expert") and not expert:
        raise UsageError("This objective needs expert examples, as in expert=solutions.jsonl.")
    if expert and (expert_groups >= groups or not objective.counts("expert")):
        raise UsageError(
            "expert needs objective=mix or chord, and a share that leaves a group to play."
        )
    if top_k and (is_buffered or not source.shares_prompts):
        raise UsageError("A request has no top_k, so nor has an agent or a SQL buffer. Use top_p.")
    width = num_envs // num_minibatches // num_microbatches
    shared = (
        1
        if expert or is_buffered or not source.shares_prompts
        else math.gcd(source.group_size, width)
    )
    model = configured(model, sampling=Sampling(temperature, top_k, top_p), shared=shared)
    model = _trained(model, source, rollout_length, lora_rank, lora_alpha, remat)
    iterations = _iterations(steps, iterations, source, num_envs, rollout_length)
    steps, updates = iterations * num_envs * rollout_length, num_epochs * num_minibatches
    schedule = anneal_steps or steps, num_envs * rollout_length, updates * buffer.reads
    rate = defaults.falling_rate(learning_rate, anneal_to, *schedule)
    optimizer = optimizer or _adamw(rate, weight_decay, max_grad_norm)
    return kind(
        env=source,
        model=model,
        networks={
            name: Network(model.agent, optimizer) for name in sorted({"actor", *objective.trains})
        },
        objective=objective,
        steps=steps,
        num_envs=num_envs,
        group_size=source.group_size,
        rollout_length=rollout_length,
        num_epochs=num_epochs,
        num_minibatches=num_minibatches,
        num_microbatches=num_microbatches,
        gamma=gamma,
        buffer=buffer,
        sync_interval=sync_interval,
        sync_offset=sync_offset,
        max_staleness=max_staleness,
        expert=Examples.of(chat, [expert], rollout_length) if expert else None,
        expert_groups=expert_groups,
    )


ppo = with_defaults(
    grpo,
    "ppo",
    "PPO (Schulman et al. 2017) with a value head, from one episode of each task.",
    group_size=1,
    objective=obj.recipes.ppo(),
)


@shares_arguments(SETTINGS)
@checked(**_LONG_FORMS)
def sft(
    model: Policy,
    tasks: TaskSet | Sequence[TaskSet],
    *,
    steps: Count | None = None,
    iterations: Count | None = None,
    num_envs: Count = 16,
    rollout_length: Count = 1024,
    num_microbatches: Count = 1,
    pairs: bool = False,
    lora_rank: Count | None = 32,
    lora_alpha: Annotated[float, Range(0, open_low=True)] | None = None,
    remat: bool = True,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 1e-4,
    weight_decay: NonNegative = 0.01,
    max_grad_norm: Positive | None = 1.0,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> LanguageLearner:
    """Supervised fine-tuning: imitate each task's answer.

    Args:
        num_envs: the examples in an iteration.
        rollout_length: the most tokens of an example after its prompt.
        pairs: prefer each task's chosen reply to its rejected one instead, as `dpo` does.

    Returns:
        The learner.
    """
    source = Examples.of(model_of(model).chat, as_sets(tasks), rollout_length, pairs)
    shared = math.gcd(source.group_size, num_envs // num_microbatches)
    model = configured(model, sampling=Sampling(), shared=shared)
    model = _trained(model, source, rollout_length, lora_rank, lora_alpha, remat)
    iterations = _iterations(steps, iterations, source, num_envs, rollout_length)
    steps = iterations * num_envs * rollout_length
    schedule = anneal_steps or steps, num_envs * rollout_length, 1
    rate = defaults.falling_rate(learning_rate, anneal_to, *schedule)
    optimizer = optimizer or _adamw(rate, weight_decay, max_grad_norm)
    return LanguageLearner(
        env=source,
        model=model,
        networks={"actor": Network(model.agent, optimizer)},
        objective=objective or (obj.recipes.dpo() if pairs else obj.recipes.sft()),
        steps=steps,
        num_envs=num_envs,
        group_size=source.group_size,
        rollout_length=rollout_length,
        num_microbatches=num_microbatches,
        gamma=1.0,
        buffer=buffers.queue(),
    )


dpo = with_defaults(
    sft,
    "dpo",
    "Direct preference optimisation (Rafailov et al. 2023). `num_envs` counts both replies.",
    pairs=True,
    learning_rate=1e-5,
)


def _trained(
    policy: Policy, source: Source, length: int, rank: int | None, alpha: float | None, remat: bool
) -> Policy:
    model, lora = model_of(policy), None if rank is None else Lora(rank, alpha or rank)
    if policy.variables.params and lora != model.lora:
        held = (
            "no adapter: lora_rank=None"
            if model.lora is None
            else f"lora_rank={model.lora.rank} and lora_alpha={model.lora.alpha:g}"
        )
        raise UsageError(
            f"This model was trained with {held}. Keep that, or save it and load it again."
        )
    if source.longest_prompt + length > model.architecture.positions:
        raise UsageError(
            f"A prompt of {source.longest_prompt} tokens and rollout_length={length} pass the "
            f"model's {model.architecture.positions} positions. Lower it, or max_prompt_tokens."
        )
    return configured(policy, lora=lora, remat=remat)


def _iterations(
    steps: int | None, iterations: int | None, source: Source, num_envs: int, length: int
) -> int:
    """By default, one pass over the tasks."""
    if steps is not None:
        return math.ceil(steps / (num_envs * length))
    return iterations or math.ceil(source.size * source.group_size / num_envs)


def _adamw(
    rate: optax.Schedule, decay: Scalar, max_grad_norm: Scalar | None
) -> optax.GradientTransformation:
    return optax.chain(defaults.clipping(max_grad_norm), optax.adamw(rate, weight_decay=decay))
