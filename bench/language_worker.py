"""One side of the comparison with TRL. Each line on standard input is a seed to train with."""

import contextlib
import gc
import json
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIDE, REMAT, TOKENS = sys.argv[1], sys.argv[2] == "True", int(sys.argv[3])
# Long replies never stop early, so that both sides do the same work.
IS_LONG = TOKENS > 4
STEPS, UNTIMED, PROMPTS = (3, 1, 1) if IS_LONG else (7, 2, 4)
SAMPLES, RANK, ALPHA, RATE = 8, 8, 16, 2e-4
PROMPT = "<|im_start|>user\nWhat is {} + {}?<|im_end|>\n<|im_start|>assistant\nThe answer is"
ROWS = [
    {"prompt": PROMPT.format(a, b), "answer": a + b}
    for a in range(20)
    for b in range(20)
    if (a + 1) * (b + 1) % 5 != 1
]

Train = Callable[[int], tuple[list[float], list[float]]]  # when each step ended, and its reward


def is_right(text: str, answer: int) -> float:
    given = re.match(r"\s*(\d+)", text)
    return float(given is not None and int(given[1]) == answer)


def jaxrl_side(remat: bool) -> Train:
    import jax

    from jaxrl import language

    model = language.load_model(MODEL, chat_template="{{ messages[0].content }}")
    if IS_LONG:
        model.agent.chat.stop_tokens = ()
    tasks = language.TaskSet(language.read_tasks(ROWS), lambda x: is_right(x.text, x.task.answer))
    sizes = {"num_envs": PROMPTS * SAMPLES, "group_size": SAMPLES, "rollout_length": TOKENS}
    tuning = {"lora_rank": RANK, "lora_alpha": ALPHA, "learning_rate": RATE, "weight_decay": 0}
    learner = language.grpo(model, tasks, iterations=STEPS, remat=remat, **sizes, **tuning)

    def train(seed: int) -> tuple[list[float], list[float]]:
        state, ends, rewards = learner.init(jax.random.key(seed)), [], []
        for _ in range(STEPS):
            state, metrics = learner.step(state)
            jax.block_until_ready(state.networks)
            ends.append(time.perf_counter())
            rewards.append(float(metrics["episode_return"]))
        return ends, rewards

    return train


def trl_side(remat: bool) -> Train:
    import datasets
    import peft
    import torch
    import transformers
    import trl

    def train(seed: int) -> tuple[list[float], list[float]]:
        ends, rewards = [], []

        class Clock(transformers.TrainerCallback):
            def on_train_begin(self, *_: Any, model: Any, **__: Any) -> None:
                # Given a slice, PyTorch's CPU kernels spend most of their time copying this layer.
                head = model.get_output_embeddings()
                head.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())

            def on_step_end(self, *_: Any, **__: Any) -> None:
                ends.append(time.perf_counter())

        def reward(completions: list[str], answer: list[int], **_: Any) -> list[float]:
            scores = list(map(is_right, completions, answer))
            rewards.append(sum(scores) / len(scores))
            return scores

        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(sys.stderr):
            settings = trl.GRPOConfig(
                out,
                seed=seed,
                max_steps=STEPS,
                per_device_train_batch_size=PROMPTS * SAMPLES,
                num_generations=SAMPLES,
                max_completion_length=TOKENS,
                generation_kwargs={"min_new_tokens": TOKENS} if IS_LONG else None,
                learning_rate=RATE,
                lr_scheduler_type="constant",
                beta=0.0,
                activation_checkpointing=remat,
                use_cpu=True,
                bf16=True,
                model_init_kwargs={"dtype": torch.bfloat16},
                save_strategy="no",
                logging_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            trl.GRPOTrainer(
                MODEL,
                reward,
                settings,
                datasets.Dataset.from_list(ROWS),
                peft_config=peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear"),
                callbacks=[Clock()],
            ).train()
        gc.collect()  # the next seed loads the model again
        return ends, rewards

    return train


def main() -> None:
    train = {"jaxrl": jaxrl_side, "trl": trl_side}[SIDE](REMAT)
    print("{}", flush=True)
    for line in sys.stdin:
        began = time.perf_counter()
        ends, rewards = train(int(line))
        result = {
            "steps_per_second": (STEPS - UNTIMED) / (ends[-1] - ends[UNTIMED - 1]),
            "first_step_seconds": ends[0] - began,
            "reward": sum(rewards) / len(rewards),
            "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
