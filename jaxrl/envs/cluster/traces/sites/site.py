"""The nodes and partitions of a cluster, on the host."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxrl.envs.cluster.nodes import MOST_NODES
from jaxrl.errors import UsageError, unknown_name
from jaxrl.tables.text import quoted

MOST_PARTITIONS, MOST_ON_A_NODE = 256, 2**30
_MOST_IN_ALL = 2**30  # processors


class Node(NamedTuple):
    name: str
    cpus: int
    memory: int | None  # MiB; None if jobs do not compete for it
    gpus: int
    gpu_types: tuple[str, ...] = ()
    partitions: frozenset[str] = frozenset()


class Partition(NamedTuple):
    tier: int = 1  # Slurm's PriorityTier
    factor: int = 1  # and PriorityJobFactor
    is_default: bool = False


@dataclasses.dataclass(frozen=True)
class Site:
    """Attributes:
    nodes: in the order in which jobs fill them.
    partitions: by their names in lower case.
    """

    nodes: Sequence[Node]
    partitions: Mapping[str, Partition] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.nodes:
            raise UsageError("It describes no usable node.")
        require_few(len(self.nodes))
        if len(self.partitions) > MOST_PARTITIONS:
            raise UsageError(f"There are over {MOST_PARTITIONS} partitions, which is the limit.")
        for name, cpus, memory, gpus, *_ in self.nodes:
            if not cpus or max(cpus, memory or 0, gpus) > MOST_ON_A_NODE:
                raise UsageError(
                    f"Node {name} has {cpus} CPUs, {memory or 0} MiB and {gpus} GPUs. It needs a "
                    f"CPU, and may have at most {MOST_ON_A_NODE:,} of each."
                )
        if self.processors > _MOST_IN_ALL:
            raise UsageError(f"There are over {_MOST_IN_ALL:,} CPUs, which is the limit.")

    @property
    def processors(self) -> int:
        return sum(node.cpus for node in self.nodes)

    def with_more(self, added: str) -> "Site":
        """`added` is like `gpu:2,cpu-1:4`: copies of a node, or of a partition's last one."""
        nodes = list(self.nodes)
        models = {name: node for node in nodes for name in node.partitions}
        models |= {node.name.lower(): node for node in nodes}
        for entry in filter(None, map(str.strip, added.split(","))):
            if not (match := re.fullmatch(r"(.+?)\s*[:=]\s*(\d{1,9})", entry)):
                raise UsageError(
                    f"add_nodes has {quoted(entry)}. Name a node or a partition, and how many "
                    "nodes like it to add, as in gpu:2."
                )
            if (model := models.get(match[1].lower())) is None:
                raise unknown_name("node or partition", match[1], list(models)[:30])
            require_few(len(nodes) + int(match[2]))
            numbers = range(
                len(nodes) - len(self.nodes), len(nodes) - len(self.nodes) + int(match[2])
            )
            nodes += [model._replace(name=f"added-{number + 1}") for number in numbers]
        return dataclasses.replace(self, nodes=nodes)


def require_few(nodes: int) -> None:
    if nodes > MOST_NODES:
        raise UsageError(f"There are over {MOST_NODES:,} nodes, which is the limit.")


def host_list(text: str) -> list[str]:
    """The names that Slurm abbreviates as `a[01-04,7],b1`."""
    names: list[str] = []
    if re.search(r"[\[\]]", re.sub(r"\[[^\[\]]*\]", "", text)):
        raise UsageError(f"{quoted(text)} has a bracket without its partner.")
    for pattern in re.findall(r"(?:[^,\[\s]|\[[^\]]*\])+", text):
        pieces = re.split(r"\[([^\]]*)\]", pattern)
        choices: list[list[str]] = []
        for index, piece in enumerate(pieces):
            choices.append(_numbers(piece) if index % 2 else [piece])
            require_few(len(names) + math.prod(map(len, choices)))
        names += map("".join, itertools.product(*choices))
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        match = re.fullmatch(r"\s*(\d{1,12})(?:-(\d{1,12}))?\s*", span)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"{quoted(f'[{ranges}]')} is not a list of ranges such as [1-4,7].")
        first, last = int(match[1]), int(match[2] or match[1])
        require_few(len(numbers) + last - first + 1)
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers
