"""Control the industrial mixer with classical controllers and with taught designs, and compare."""

import argparse
import itertools
import json
import re
import statistics
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from rich.console import Console
from rich.table import Table

import jaxrl
from jaxrl import agents, teaching as tg

Sensors = dict[str, jax.Array]
PLANT, MODEL = jaxrl.make("mixer", noise=0.05), jaxrl.make("mixer", substeps=4)
SENSORS = (
    tg.Sensor("T", low=300, high=390),
    tg.Sensor("Tc", low=270, high=330),
    tg.Sensor("C", low=0, high=10),
    tg.Sensor("C_ref", low=0, high=10),
    tg.Sensor("T_ref", low=300, high=390),
)
PPO = {
    "num_envs": 128,
    "rollout_length": 32,
    "num_minibatches": 8,
    "hidden": (32, 32),
    "gamma": 0.9,
    "gae_lambda": 0.9,
    "learning_rate": 3e-3,
    "anneal_to": 0.0,
    "entropy_weight": 0.01,
    "reward_scale": 0.3,
}
SMOOTH = {"transform": "smoothness", "transform.weight": 0.02}
ES = {"num_envs": 512, "population": 16, "learning_rate": 0.1, "sigma": 0.1, "anneal_to": 0.1}


def tracking(s: Sensors, action: jax.Array, reward: jax.Array) -> jax.Array:
    return jnp.exp(-jnp.square(s["C"] - s["C_ref"]) / 2)


def with_clock(s: Sensors) -> Sensors:
    """The ramp starts at a known step, so a skill that sees the time can lead it."""
    return {"clock": s["step_count"] / 45 - 1}


TEACHER = tg.Teacher(reward=tracking, transform=with_clock)


def steer(s: Sensors, target: jax.Array, on_t: Any = 2.0, on_c: Any = 3.0) -> jax.Array:
    """Move the coolant to the target's equilibrium, less the errors that the model predicts."""
    t_rest, coolant_rest = MODEL.equilibrium(target)
    c, t = MODEL.react(s["C"], s["T"], s["Tc"])
    return coolant_rest - on_t * (t - t_rest) - on_c * (c - target) - s["Tc"]


class Led(jaxrl.Agent):
    """Steers to the reference of some steps ahead."""

    on_t: float = 2.0
    on_c: float = 3.0
    lead: float = 2.0

    def step(self, variables: Any, carry: Any, inputs: Any, key: jax.Array) -> tuple[Any, Any]:
        s = inputs["obs"]
        target, _ = MODEL.references(s["step_count"] + self.lead)
        return carry, {"action": steer(s, target, self.on_t, self.on_c)}


def predictive(shift: str | None = None) -> jaxrl.Agent:
    """An MPC that tracks the reference, moved by the sensor of the name `shift`."""

    def cost(s: Sensors, step: jaxrl.Step, action: jax.Array) -> jax.Array:
        t, _, c, c_ref, _ = step.obs
        return (c - c_ref - s.get(shift, 0)) ** 2 + 0.01 * jnp.maximum(t - 385, 0) ** 2

    return tg.mpc(
        MODEL, MODEL.state_from, cost, horizon=5, iterations=8, step_size=0.6, effort=3e-4
    )


def runaway_risk(key: jax.Array, updates: int) -> jaxrl.Policy:
    """A classifier of "400 K within three steps", fitted to episodes of careless control."""
    careless = agents.stateless(lambda x: {"action": x["obs"][4] - x["obs"][0]})
    seen = jaxrl.record(PLANT, careless, key, 512).obs
    hot = seen[..., 0] >= 400
    soon = hot[1:-2] | hot[2:-1] | hot[3:]

    def scaled(inputs: Any) -> Any:
        s = inputs["obs"]
        return {"features": jnp.stack([s["T"] / 30 - 12, s["Tc"] / 30 - 10, s["C"] / 3 - 2])}

    net = agents.chain(agents.stateless(scaled), agents.mlp((16,)), agents.linear((), "danger"))
    data = {"obs": dict(zip(PLANT.sensor_names, jnp.moveaxis(seen[:-3], -1, 0), strict=True))}
    variables, adam = net.init(key, jax.tree.map(lambda x: x[0, 0], data)), optax.adam(0.03)

    def loss(params: Any) -> jax.Array:
        _, writes = agents.unroll(net, variables._replace(params=params), data, soon & False, key)
        return optax.sigmoid_binary_cross_entropy(writes["danger"], soon).mean(where=~hot[:-3])

    def update(_: int, state: Any) -> Any:
        change, moments = adam.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], change), moments

    params, _ = jax.lax.fori_loop(
        0, updates, update, (variables.params, adam.init(variables.params))
    )
    return jaxrl.Policy(net, variables._replace(params=params))


def designs(seed: int, share: float) -> dict[str, Any]:
    """Each design, built when it is called. `share` scales the training budgets."""

    def ppo(steps: int) -> dict[str, Any]:
        return PPO | {"steps": int(share * steps)}

    def design(*skills: tg.Skill, perceptors: Any = ()) -> tg.Design:
        return tg.Design(PLANT, skills, SENSORS, perceptors)

    def specialists() -> list[tg.Skill]:
        hot_start = {"start_concentration": 2.0, "start_temperature": 373.0, "start_coolant": 305.0}
        scenarios = {
            "cold": tg.Scenario("cold", scenario="ss2"),
            "ramp": tg.Scenario("ramp", scenario="transition"),
            "hot": tg.Scenario("hot", scenario="ss1", **hot_start),
        }
        teacher = tg.Teacher(reward=tracking)
        return [tg.learned(n, teacher, scenarios=x, **ppo(1_000_000)) for n, x in scenarios.items()]

    def by_phase(s: Sensors) -> jax.Array:
        return jnp.searchsorted(jnp.array([22, 75]), s["step_count"], "right", method="compare_all")

    def wary(s: Sensors) -> Sensors:
        return with_clock(s) | {"danger": jax.nn.sigmoid(s["danger"])}

    tuning = ES | {"steps": int(share * 2_000_000)}
    # The PID sets the coolant's temperature, and the env takes a change in it.
    coolant = jaxrl.spaces.Box(-30, 30, (1,))
    cascade = tg.Teacher(reward=tracking, action_space=coolant, act=lambda s, a: a + 300 - s["Tc"])
    pid = tg.pid("T", "T_ref", kp=1.0, ki=0.05, kd=1.0, limits=(-30, 30))
    shifting = TEACHER.replace(action_space=jaxrl.spaces.Box(-1, 1, ()))
    phases = ["cold", "ramp", "hot"]
    return {
        "PID": lambda: design(
            tg.programmed("pid", pid, cascade, tune=("kp", "ki", "kd"), **tuning)
        ),
        "MPC": lambda: design(tg.programmed("mpc", predictive())),
        "Controller": lambda: design(tg.programmed("steer", lambda s: steer(s, s["C_ref"]))),
        "Led controller": lambda: design(
            tg.programmed("led", Led(), TEACHER, tune=("on_t", "on_c", "lead"), **tuning)
        ),
        "One skill": lambda: design(tg.learned("track", TEACHER, **ppo(4_000_000))),
        "One smooth skill": lambda: design(tg.learned("track", TEACHER, **ppo(4_000_000) | SMOOTH)),
        "Strategy, programmed": lambda: design(
            *specialists(), tg.selector("phase", phases, rule=by_phase)
        ),
        "Strategy, learned": lambda: design(
            *specialists(), tg.selector("phase", phases, TEACHER, **ppo(500_000))
        ),
        "Perceptor": lambda: design(
            tg.learned("track", TEACHER.replace(transform=wary), **ppo(4_000_000)),
            perceptors=[runaway_risk(jax.random.key(seed), int(share * 300) + 1)],
        ),
        "Plan-execute": lambda: design(
            tg.planner("shift", "mpc", shifting, **ppo(300_000)),
            tg.programmed("mpc", predictive("shift")),
        ),
    }


def measure(policy: jaxrl.Policy, episodes: int) -> dict[str, float]:
    """On episodes that no training or tuning has seen. An RMS covers all their steps."""
    steps = jaxrl.record(PLANT, policy, jax.random.key(2024), episodes)
    figures = {name: x[-1] for name, x in steps.info.items()}
    moves = np.clip(steps.action[..., 0], PLANT.action_space.low, PLANT.action_space.high)
    return {
        "rms": float(np.sqrt(np.square(figures["rms_c"]).mean())),
        "rms_t": float(np.sqrt(np.square(figures["rms_t"]).mean())),
        "yield": float(figures["yield"].mean()),
        "runaway_rate": float(figures["runaway"].mean()),
        "travel": float(np.abs(np.diff(moves, axis=0)).sum(0).mean()),
        "coolant_travel": float(np.abs(moves).sum(0).mean()),
    }


def plot(episodes: dict[str, np.ndarray], rows: dict[str, dict[str, float]], path: Path) -> None:
    columns = min(3, len(episodes))
    shape = -(-len(episodes) // columns), columns
    figure, axes = plt.subplots(*shape, figsize=(11, 8), sharey=True, layout="constrained")
    for axis, (name, obs) in zip(axes.flat, episodes.items(), strict=False):
        low, middle, high = np.percentile(obs[..., 2], (5, 50, 95), axis=1)
        axis.fill_between(range(len(obs)), low, high, alpha=0.3, label="5% to 95%")
        axis.plot(middle, label="median")
        axis.plot(obs[:, 0, 3], "k--", label="reference")
        axis.set_title(f"{name}: RMS {rows[name]['rms']:.3f}")
    axes.flat[0].legend()
    figure.supxlabel("step")
    figure.supylabel("concentration (kmol/m³)")
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/mixer"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    seeds, share, count = (1, 0.01, 64) if args.quick else (args.seeds, 1.0, 10_000)
    names = ["PID", "Controller", "One skill"] if args.quick else list(designs(0, share))

    by_seed: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    episodes, learned = {}, set()
    for name, seed in itertools.product(names, range(seeds)):
        design = designs(seed, share)[name]()
        if seed and not design.stages:
            continue
        out = args.out / re.sub(r"\W+", "_", f"{name} {seed}").lower()
        policy = jaxrl.run(design, seed=seed, out=out, progress=False).policy
        by_seed[name].append(measure(policy, count))
        print(name, f"seed {seed}:", by_seed[name][-1], flush=True)
        if seed == 0:
            episodes[name] = np.asarray(
                jaxrl.record(PLANT, policy, jax.random.key(1), 256).next_obs
            )
        if any(design[skill].is_network for skill in design.stages):
            learned.add(name)

    rows = {
        name: {x: statistics.median(run[x] for run in runs) for x in runs[0]}
        for name, runs in by_seed.items()
    }
    best = min(learned, key=lambda name: rows[name]["rms"])
    summary = {"best": best} | {f"best_{x}": value for x, value in rows[best].items()}
    summary |= {"episodes": count, "designs": rows, "by_seed": by_seed}
    (args.out / "summary.json").write_text(json.dumps(summary, indent=2))
    plot(episodes, rows, args.out / "mixer.png")
    table = Table("Design", "RMS C", "RMS T", "Yield", "Runaways", title=f"{count:,} episodes")
    for name, row in rows.items():
        scores = f"{row['rms']:.3f}", f"{row['rms_t']:.1f}", f"{row['yield']:.1%}"
        table.add_row(name, *scores, f"{row['runaway_rate'] * count:.0f}")
    Console().print(table)
    print(f"The best learned design is {best!r}. The plot is {args.out / 'mixer.png'}.")


if __name__ == "__main__":
    main()
