"""A language model as an agent."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.products import Precision
from jaxrl.core import Agent, History, Named, Policy, PyTree, Variables
from jaxrl.errors import UsageError
from jaxrl.language.models.architecture import Architecture
from jaxrl.language.models.chat import Chat
from jaxrl.language.models.decoder import Block, Decoder
from jaxrl.language.models.images import reference
from jaxrl.language.models.next_token import NextToken, Sampling
from jaxrl.language.models.precision import matmul_precision, numbers, project
from jaxrl.language.models.repository import Repository


@dataclasses.dataclass(frozen=True)
class Lora:
    """Each linear layer of each block gains `(alpha / rank) B A` (Hu et al. 2021)."""

    rank: int
    alpha: float


class LanguageModel(Agent):
    """Replays `obs["tokens"]` `[T, B]` after `obs["prompt"]` `[1, B, P]`, padded with -1 first.

    Its variables hold `weights`, which are frozen or trained, and may hold a LoRA `adapter`. It
    writes each token's `dist` or, if it has a `value_head`, the `value` before it. `obs` may also
    hold `[1, B, rows, width]` `pictures`, `[T, B]` `restarts` and `[T, B, 2]` `sampling` settings.

    Attributes:
        shared: this many neighbouring columns have one prompt, which is computed once.
        remat: keep only each layer's input for the backward pass, and compute the rest again.
    """

    repository: Repository
    architecture: Architecture
    chat: Chat
    dtype: Precision
    lora: Lora | None = None
    sampling: Sampling = Sampling()
    shared: int = 1
    remat: bool = True

    def decoder(self, variables: Variables) -> Decoder:
        held = dict(variables.frozen) | dict(variables.params)
        scale = self.lora.alpha / self.lora.rank if self.lora else 0.0
        block = Block(self.architecture, self.dtype, scale)
        return Decoder(block, held["weights"], held.get("adapter", {}), self.remat)

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        raise UsageError("A language model writes whole replies: use jaxrl.language.generate.")

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        obs = history.inputs["obs"]
        states = self._states(variables, obs, len(obs["tokens"]) - 1)
        return (), self._writes(variables, states, obs["tokens"], obs.get("sampling"))

    def look_ahead(self, variables: Variables, history: History, next_inputs: Named) -> Named:
        obs = history.inputs["obs"]
        return self._writes(variables, self._states(variables, obs, len(obs["tokens"]))[1:])

    def _states(self, variables: Variables, obs: Named, length: int) -> Array:
        """`[1 + length, B, width]`."""
        width = obs["tokens"].shape[1]
        members = math.gcd(self.shared, width)

        def grouped(x: Array) -> Array:
            return x.reshape(width // members, members, *x.shape[1:])

        prompts, replies = grouped(obs["prompt"][0]), grouped(obs["tokens"][:length].T)
        pictures = grouped(obs["pictures"][0]) if "pictures" in obs else None
        restarts = grouped(obs["restarts"][:length].T) if "restarts" in obs and length else None
        states, _ = self.decoder(variables).read(prompts[:, 0], replies, pictures, restarts)
        # A transform that mixed up the groups gets NaN, and not another prompt's numbers.
        states = jnp.where((prompts == prompts[:, :1]).all(), states, jnp.nan)
        return states.reshape(width, length + 1, -1).swapaxes(0, 1)

    def _writes(self, variables: Variables, states: Array, *recorded: Array | None) -> Named:
        if head := dict(variables.params).get("value_head"):
            value = jnp.matmul(states, head["weight"], precision=matmul_precision(self.dtype))
            return {"value": value + head["bias"]}
        output = self.decoder(variables).head
        return {"dist": NextToken.of(states, output, self.sampling, self.dtype, *recorded)}


def model_of(policy: Policy) -> LanguageModel:
    if not isinstance(policy.agent, LanguageModel):
        raise UsageError("This policy is not a language model: get one from language.load_model.")
    return policy.agent


def configured(policy: Policy, **changes: Any) -> Policy:
    return policy._replace(agent=model_of(policy).replace(**changes))


def logits(policy: Policy, tokens: Sequence[int], images: Sequence[Any] = ()) -> Array:
    """Run a model over a sequence, for inspection.

    Args:
        policy: a language model.
        tokens: as `policy.agent.chat.opening(messages)` gives them.
        images: the images in the messages.

    Returns:
        `[tokens, vocabulary]` logits for the token after each of these.
    """
    pictures = model_of(policy).chat.pictures([[reference(image) for image in images]])
    return _logits(policy, jnp.asarray(tokens, jnp.int32), pictures)


@jax.jit
def _logits(policy: Policy, tokens: Array, pictures: Array | None) -> Array:
    decoder = model_of(policy).decoder(policy.variables)
    pictures = None if pictures is None else pictures[None]
    states, _ = decoder.read(tokens[None, :1], tokens[None, None, 1:], pictures)
    return project(states[0, 0], decoder.head, model_of(policy).dtype)


def trainable(policy: Policy, key: Array) -> Variables:
    """With `params`: a new adapter that changes nothing yet, or else all weights in float32.

    A policy that has them already goes on from those.
    """
    model, variables = model_of(policy), policy.variables
    if variables.params:
        return variables
    if model.lora is None:
        return Variables(params=jax.tree.map(numbers, variables.frozen))
    adapter, layers, rank = {}, model.architecture.layers, model.lora.rank
    for index, (name, (outputs, inputs)) in enumerate(model.architecture.projections.items()):
        shape, own_key = (layers, rank, inputs), jax.random.fold_in(key, index)
        down = jax.random.uniform(own_key, shape, jnp.float32, -1, 1) / inputs**0.5
        adapter[name] = {"lora_A": down, "lora_B": jnp.zeros((layers, outputs, rank), jnp.float32)}
    return variables._replace(params={"adapter": adapter})


def with_value_head(variables: Variables, width: int) -> Variables:
    head = {"weight": jnp.zeros(width, jnp.float32), "bias": jnp.zeros((), jnp.float32)}
    return variables._replace(params=variables.params | {"value_head": head})
