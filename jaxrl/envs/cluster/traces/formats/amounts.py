"""Memory and GPUs as Slurm writes them, in logs and in descriptions of nodes."""

import re
from typing import NamedTuple

from jaxrl.envs.cluster.traces.formats.cells import NO_VALUE, BadCell

MEBIBYTES = {"k": 2**-10, "m": 1.0, "g": 2.0**10, "t": 2.0**20, "p": 2.0**30}
_MEMORY = re.compile(r"(\d{1,15}(?:[.,]\d{1,2})?|\d+\.\d+(?=\D)) ?(?:([kmgtp])(?:i?b)?)?([cn?]?)")
_TYPE = r"[^:=]*[^\d:=][^:=]*|\d+(?=[:=])"  # such as a100, or 3090 if a count follows
_GPUS = re.compile(rf"(?:gres[/:])?gpu(?::({_TYPE}))?(?::no_consume)?(?:[:=](\d{{1,9}}))?")
_COUNTED = ("cpu", "mem", "node", "billing", "energy", "gres/gpumem", "gres/gpuutil")


class Gpus(NamedTuple):
    number: int = 0
    types: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # the further resources that were listed with them


def memory(text: str, unit: float = 1.0) -> tuple[float, str]:
    """MiB, and `c` or `n` if that is for each CPU or node. A plain number has this `unit`."""
    if text.lower() in NO_VALUE:
        return 0.0, ""
    if not (match := _MEMORY.fullmatch(text.lower())):
        raise BadCell("is not an amount of memory such as 4000M or 64G, without separators.")
    return float(match[1].replace(",", ".")) * MEBIBYTES.get(match[2], unit), match[3].strip("?")


def gpus(text: str) -> Gpus:
    """From a count, a list of GRES such as `gpu:a100:4`, or one of TRES such as `gres/gpu=4`."""
    text = re.sub(r"\([^()]*\)", "", text.lower()).strip()  # sockets, as in gpu:4(S:0-1)
    if text in NO_VALUE:
        return Gpus()
    if match := re.fullmatch(r"(\d{1,9})([.,]0)?", text):
        return Gpus(int(match[1]))
    by_type, others = dict[str, int](), []
    for entry in map(str.strip, text.split(",")):
        name = re.split("[:=]", entry)[0]
        if match := _GPUS.fullmatch(entry):
            by_type[match[1] or ""] = by_type.get(match[1] or "", 0) + int(match[2] or 1)
        elif name in ("gpu", "gres/gpu") or not name[:1].isalpha():
            raise BadCell("is not a whole number of GPUs, or a list such as gpu:a100:4.")
        elif name not in _COUNTED:
            others.append(name)
    # TRES list the total beside each type's count, and GRES only the parts.
    number = by_type[""] if "=" in text and "" in by_type else sum(by_type.values())
    return Gpus(number, tuple(filter(None, by_type)), tuple(others))


def tres(text: str, name: str) -> str:
    """One entry of a list such as `cpu=4,mem=16G`; empty if it has none."""
    match = re.search(rf"(?:^|,)\s*{name}=([^,]*)", text, re.IGNORECASE)
    return match[1].strip() if match else ""
