"""Which settings a sweep tries: a grid, random draws, or Optuna's suggestions."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.errors import UsageError, import_extra
from jaxrl.runs.config.fingerprint import is_placeholder
from jaxrl.runs.config.options import sweep_options_of
from jaxrl.runs.config.settings import Config, flatten, section, storable
from jaxrl.runs.config.syntax import is_prose, parse_yaml_value, split_overrides

MOST_MEMBERS = 100_000
_MOST_REFUSALS = 1_000
Check = Callable[[Config], object]
_RANGE = re.compile(r"(log|uniform|int)\((.*)\)")
_QUOTED_OR_BRACKET = re.compile(r"""'[^']*'|"[^"]*"|[()]""")


class Interval(NamedTuple):
    """`log(low, high)`, `uniform(low, high)` or `int(low, high)`, both ends included."""

    kind: str
    low: float
    high: float

    def draw(self, rng: np.random.Generator) -> float:
        if self.kind == "int":
            return int(rng.integers(int(self.low), int(self.high), endpoint=True))
        if self.kind == "log":
            return math.exp(rng.uniform(math.log(self.low), math.log(self.high)))
        return float(rng.uniform(self.low, self.high))


def parse_sweep(overrides: Iterable[str]) -> Config:
    """Overrides as typed. A range, or values with commas between them, is swept."""
    config: Config = {}
    for name, text in split_overrides(overrides).items():
        if is_prose(name, text):
            config[name] = text
            continue
        if _RANGE.fullmatch(text):
            config[f"sweep.{name}"] = text
            continue
        # Tuples become lists, but brackets inside quotes are text.
        listed = _QUOTED_OR_BRACKET.sub(lambda m: {"(": "[", ")": "]"}.get(m[0], m[0]), text)
        values = parse_yaml_value(name, f"[{listed}]")
        values = [None if value == "None" else value for value in values]
        if len(values) == 1:
            config[name] = values[0]
        else:
            config["seeds" if name in ("seed", "seeds") else f"sweep.{name}"] = values
    return flatten(config)


def _domain(name: str, value: Any) -> Interval | list[Any]:
    if isinstance(value, str) and (match := _RANGE.fullmatch(value.strip())):
        try:
            low, high = map(float, match[2].split(","))
        except ValueError:
            raise UsageError(f"{name}={value} needs two numbers, as in log(1e-4,1e-2).") from None
        if not (low < high and math.isfinite(high - low)) or (match[1] == "log" and low <= 0):
            raise UsageError(f"{name}={value} needs low < high, and for log, low above 0.")
        if match[1] == "int" and (low % 1 or high % 1 or max(-low, high) > 2**53):
            raise UsageError(f"{name}={value} needs whole numbers up to 2**53, as in int(1,8).")
        return Interval(match[1], low, high)
    values = storable(value)
    if not isinstance(values, list) or not values or any(map(is_placeholder, values)):
        raise UsageError(
            f"{name}={value!r} cannot be swept. Give a list of numbers or names, or a range: "
            "log(low,high), uniform(low,high) or int(low,high)."
        )
    if repeated := [x for index, x in enumerate(values) if values.index(x) < index]:
        raise UsageError(f"{name} lists {repeated[0]} twice. For repeats, use seeds.")
    return values


@dataclasses.dataclass(frozen=True)
class Search:
    """A trial is one choice of settings, which is trained once for each seed."""

    method: str
    domains: dict[str, Interval | list[Any]]
    trials: int
    trials_at_once: int
    seed: int
    seeds: tuple[int, ...]

    @staticmethod
    def of(config: Config) -> "Search":
        options, seed = sweep_options_of(config), config["seed"]
        domains = {name: _domain(name, value) for name, value in section(config, "sweep").items()}
        ranges = [name for name, domain in domains.items() if isinstance(domain, Interval)]
        method = options.search or ("random" if ranges or options.trials else "grid")
        if method == "grid" and (ranges or options.trials):
            raise UsageError("A grid tries every listed value, so it takes no ranges or trials.")
        if method != "grid" and not (options.trials and domains):
            raise UsageError(f"A {method} search needs settings to vary, and a count: --trials 20.")
        if method == "pbt" and options.trials == 1:
            raise UsageError(
                "A population needs at least two trials, and does best with 8 or more."
            )
        if method == "optuna":
            import_extra("optuna", "optuna")
        trials = options.trials or math.prod(map(len, domains.values()))
        listed = options.seeds if isinstance(options.seeds, tuple) else None
        seeds = range(seed, seed + options.seeds) if isinstance(options.seeds, int) else listed
        if not seeds or trials * len(seeds) > MOST_MEMBERS:
            count = trials * len(seeds or ())
            raise UsageError(f"A sweep takes 1 to {MOST_MEMBERS:,} members, not {count:,}.")
        if len(set(seeds)) < len(seeds):
            raise UsageError(f"seeds={list(seeds)} lists a seed twice.")
        at_once = options.trials_at_once if method == "optuna" else trials
        return Search(method, domains, trials, at_once, seed, tuple(seeds))

    def extremes(self) -> list[Config]:
        """Settings that between them hold every listed value and both ends of every range."""
        values = {
            name: [domain.low, domain.high] if isinstance(domain, Interval) else domain
            for name, domain in self.domains.items()
        }
        first = {name: options[0] for name, options in values.items()}
        return [first] + [first | {name: x} for name in values for x in values[name][1:]]

    def ask(
        self, done: Sequence[Config], scores: Sequence[float], check: Check = lambda settings: None
    ) -> list[Config]:
        """The next round of trials, given the earlier ones and their scores.

        Optuna is asked again if `check` refuses a suggestion, as when two sizes do not divide.
        """
        count = min(self.trials_at_once, self.trials - len(done))
        if self.method == "grid":
            points = itertools.product(*self.domains.values())
            return [dict(zip(self.domains, point, strict=True)) for point in points]
        if self.method == "optuna":
            return self._ask_optuna(done, scores, count, check)
        rng = np.random.default_rng(self.seed)
        return [
            {
                name: d.draw(rng) if isinstance(d, Interval) else d[rng.integers(len(d))]
                for name, d in self.domains.items()
            }
            for _ in range(count)
        ]

    def _ask_optuna(
        self, done: Sequence[Config], scores: Sequence[float], count: int, check: Check
    ) -> list[Config]:
        optuna = import_extra("optuna", "optuna")
        kinds = optuna.distributions

        # Optuna sees a list's positions, as its choices cannot be lists such as hidden=[64,64].
        def distribution(domain: Interval | list[Any]) -> Any:
            if not isinstance(domain, Interval):
                return kinds.CategoricalDistribution(range(len(domain)))
            if domain.kind == "int":
                return kinds.IntDistribution(int(domain.low), int(domain.high))
            return kinds.FloatDistribution(domain.low, domain.high, log=domain.kind == "log")

        space = {name: distribution(domain) for name, domain in self.domains.items()}
        lists = {name: d for name, d in self.domains.items() if not isinstance(d, Interval)}
        # A new study for each round, told all that came before, makes a resumed sweep ask the same.
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=self.seed + len(done), constant_liar=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for point, score in zip(done, scores, strict=True):
            study.enqueue_trial(point | {name: d.index(point[name]) for name, d in lists.items()})
            study.tell(study.ask(space), score)
        asked: list[Config] = []
        while len(asked) < count:
            trial = study.ask(space)
            point = trial.params | {name: d[trial.params[name]] for name, d in lists.items()}
            try:
                check(point)
                asked.append(point)
            except UsageError:
                if trial.number > len(done) + count + _MOST_REFUSALS:
                    raise
                study.tell(trial, -math.inf)
        return asked
