"""Configs as text: `name=value` overrides and YAML files. Files nest the dotted names."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import GrammarParseError

from jaxrl.errors import UsageError, require_format
from jaxrl.runs.config.fingerprint import is_placeholder, library_versions
from jaxrl.runs.config.options import OPTIONS, SWEEP_OPTIONS
from jaxrl.runs.config.settings import (
    FILE_SETTINGS,
    NAMED_SETTINGS,
    Config,
    flatten,
    put,
    section,
    storable,
    unnamed,
)
from jaxrl.version import __version__

FORMAT = 1
# By their last part: settings that are taken as typed, and further ones that may look like numbers.
_PROSE = ("system_prompt", "prefix", "rubric", "pattern", "chat_template")
_TEXT = (*_PROSE, "init_from", "data", "teacher", "expert", "stop", "revision")
_MOST_BYTES = 2**18
_MOST_NESTING = 8
_OF_ANY_RUN = ("learner", "format", "preset", "steps", *NAMED_SETTINGS, *OPTIONS, *SWEEP_OPTIONS)
_OF_A_RUN = ("metrics.csv", "checkpoints", ".lock")
# YAML reads 010 as 8 and 1:30 as 90, and in a sweep 100,000 would be 100 and 0.
_MISREAD = re.compile(r"[-+]?(0\d+|\d+(:[0-5]?\d)+(\.\d*)?)")


def split_overrides(overrides: Iterable[str]) -> dict[str, str]:
    """Each `name=value`, with the value still as text."""
    texts: Config = {}
    for override in overrides:
        name, equals, text = (part.strip() for part in override.partition("="))
        if not (name and equals and text):
            raise UsageError(
                f"{override!r} must have the form name=value, without spaces: hidden=[64,64]."
            )
        put(texts, name, text)
    return texts


def is_prose(name: str, text: str) -> bool:
    """Whether an override is taken as typed, with its commas and colons."""
    return (
        name.rpartition(".")[2] in _PROSE and not name.startswith("env.") and text[0] not in "'\""
    )


def parse_value(name: str, text: str) -> Any:
    """A value as typed: YAML, with Python's `None` and `(1, 2)` too."""
    return text if is_prose(name, text) else parse_yaml_value(name, text)


def parse_yaml_value(name: str, text: str) -> Any:
    if re.fullmatch(r"\(.*\)", text):
        text = f"[{text[1:-1]}]"
    source = f"{name}={text}"
    value, *more = _parse(f"value: {text}".encode(errors="surrogateescape"), source).values()
    if more:
        raise UsageError(f"{source!r} holds more than one setting. Give each as name=value.")
    return None if value == "None" else value


def parse_overrides(overrides: Iterable[str]) -> Config:
    return flatten({k: parse_value(k, text) for k, text in split_overrides(overrides).items()})


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _parse(file.read(_MOST_BYTES + 1), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def _parse(data: bytes, source: str) -> Any:
    source = source[:200]
    if len(data) > _MOST_BYTES:
        raise UsageError(f"{source} is over {_MOST_BYTES // 1024} KiB, too big for a config.")
    try:
        _check_events(yaml.parse(data, yaml.SafeLoader), source)
        # Left unresolved, `${…}` stays text.
        return OmegaConf.to_container(OmegaConf.load(io.BytesIO(data)), resolve=False)
    except UsageError:
        raise
    except GrammarParseError as error:
        raise UsageError(f"{source}: {_about_dollar(error)}") from None
    except Exception as error:  # PyYAML lets many kinds through for the likes of `!!float x`
        problem = re.sub(r'in "<[\w ]+>",', "at", " ".join(str(error).split()))
        raise UsageError(f"{source} is not valid YAML: {problem}") from None


def _about_dollar(error: GrammarParseError) -> str:
    return f"{error.full_key} has a `${{` that no plain name and `}}` follow. Write it as `$ {{`."


def _check_events(events: Iterable[Any], source: str) -> None:
    """Measure what aliases would expand to, before anything is built."""
    size, sizes, opened = 0, {}, []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value)
            size += len(event.value)
            if event.implicit[0] and _MISREAD.fullmatch(event.value):
                raise UsageError(
                    f"{source}: {event.value} can be read in two ways. Write a number without "
                    "leading zeros, colons or thousands separators, and text in quotes."
                )
        if len(opened) > _MOST_NESTING:
            raise UsageError(f"{source} nests deeper than {_MOST_NESTING} levels.")
        if size > _MOST_BYTES:
            raise UsageError(f"{source} has aliases that expand to over {_MOST_BYTES // 1024} KiB.")


def read_config(path: Path) -> Config:
    """A YAML file as a config. Names may be in any letter case, with `-` for `_`."""
    nested = read_yaml(path)
    if not isinstance(nested, dict) or not any(nested.values()):
        raise UsageError(f"{path} must hold lines of the form `name: value`, as in `learner: ppo`.")
    config: Config = {}
    flat = flatten(nested)
    is_stored = path.name == "config.yaml" and any(any(path.parent.glob(x)) for x in _OF_A_RUN)
    if is_stored and "format" in flat and "versions.jaxrl" not in flat:
        raise UsageError(
            f"{path} is cut short: it lacks the `versions` that end it, so settings may be missing "
            "too. Restore it from a backup."
        )
    # The names of the settings of an env, a factory or a user's learner keep their case.
    coded = [unnamed(name.strip().lower()) for name, value in flat.items() if ":" in str(value)]
    owners = "|".join(
        {"env", *(name.rpartition(".")[2] for name in coded)} & {*NAMED_SETTINGS} - {*FILE_SETTINGS}
    )
    patterns = [rf"((?:.+?\.)??(?:{owners})\.)(?!name$)(.+)"]
    if "learner" in coded or is_placeholder(flat.get("learner")):
        patterns.append(rf"((?:sweep\.)?)(?!(?:{'|'.join(_OF_ANY_RUN)})$)(\w+)")
    for name, value in flat.items():
        matches = (re.fullmatch(pattern, name.strip(), re.IGNORECASE) for pattern in patterns)
        own = next(filter(None, matches), None)
        name = (own[1].lower() + own[2] if own else name.strip().lower()).replace("-", "_")
        if not name.startswith("versions."):
            put(config, unnamed(name), None if value == "None" else value)
    config = {name: _unquoted(config, name) for name in config}
    require_format(path, config.get("format", FORMAT), FORMAT)
    return config


def _unquoted(config: Config, name: str) -> Any:
    """A number in quotes as a number, unless the setting may really be text."""
    value, is_factory = config[name], ":" in str(config.get("env"))
    owner, _, last = name.rpartition(".")
    may_be_text = last in _TEXT or owner.endswith(FILE_SETTINGS) or (is_factory and "env." in name)
    if may_be_text or not (isinstance(value, str) and re.fullmatch(r"[-+.\d][-+.\deE]*", value)):
        return value
    return value if _MISREAD.fullmatch(value) else parse_value(name, value)


def to_yaml(config: Config) -> str:
    """The text of `config.yaml`: the config, its format and the versions that ran it."""
    nested: Config = {"format": FORMAT}
    for name, value in config.items():
        group, _, inner = name.partition(".")
        if not inner and ((name == "env" and value is not None) or section(config, name)):
            inner = "name"
        target = nested.setdefault(group, {}) if inner else nested
        target[inner or group] = storable(value)
    versions = {"jaxrl": __version__} | library_versions()
    try:
        return OmegaConf.to_yaml(nested | {"versions": versions})
    except GrammarParseError as error:
        raise UsageError(_about_dollar(error)) from None
