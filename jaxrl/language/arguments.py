"""The meaning of each setting that several of this package's functions have, for docstrings."""

from jaxrl.learners.recipes import arguments

SETTINGS = arguments.SETTINGS | {
    "model": "a model from `load_model`, or a trained policy.",
    "policy": "a model from `load_model`, or a trained policy.",
    "tasks": "a `TaskSet`, or several, which are mixed in proportion to their sizes.",
    "steps": "the budget in tokens, of which an iteration has `num_envs × rollout_length`.",
    "iterations": "the budget in iterations, in place of `steps`; by default one pass over tasks.",
    "num_envs": "the episodes in an iteration.",
    "rollout_length": "the most tokens after the first prompt.",
    "reply_length": "the most tokens in one reply.",
    "temperature": "the sampling temperature.",
    "top_k": "sample among this many of the likeliest tokens.",
    "top_p": "sample among the likeliest tokens that hold this much probability (nucleus).",
    "stop": "tokens that end a reply, besides the model's own.",
    "batch_size": "the most replies that are generated at once.",
    "num_minibatches": "the minibatches in each pass.",
    "gamma": "the discount factor per token of a single reply, or per turn of a conversation.",
    "lora_rank": "the rank of a LoRA adapter on every linear layer. None trains all the weights.",
    "lora_alpha": "LoRA's α; by default the rank.",
    "remat": "keep only each layer's input for the backward pass (gradient checkpointing).",
    "objective": "an `Objective` in place of the default, such as `recipes.dapo()`.",
    "learning_rate": "AdamW's learning rate.",
    "weight_decay": "AdamW's weight decay.",
    "optimizer": "any optax transformation in place of AdamW.",
}
