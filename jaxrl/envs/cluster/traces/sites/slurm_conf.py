"""The nodes and partitions of a `slurm.conf`, and the settings in it that a replay leaves out."""

import math
import re
from collections.abc import Iterator, Sequence

from jaxrl.envs.cluster.traces.formats import amounts
from jaxrl.envs.cluster.traces.formats.cells import BadCell
from jaxrl.envs.cluster.traces.sites.conf_lines import Line
from jaxrl.envs.cluster.traces.sites.site import Node, Partition, Site, host_list, require_few
from jaxrl.errors import UsageError, blaming
from jaxrl.tables.text import quoted

_UNUSABLE = ("down", "drain", "fail", "failing", "future")
_NEVER = "(?!)"
# Each pair that is followed, or that makes no difference to jobs which the log shows were admitted.
_UNDERSTOOD = {
    "nodename": r"(nodename|cpus|procs|boards|sockets(perboard)?|corespersocket|threadspercore"
    r"|realmemory|memspeclimit|corespeccount|gres|state|weight|features?|node(addr|hostname)|port"
    r"|bcastaddr|tmpdisk|reason|cpubind)=.*",
    "partitionname": r"(partitionname|nodes|default|priority(tier|jobfactor)?|(allow|deny|def)\w+"
    r"|max(time|nodes|memper\w+)|minnodes|hidden|allocnodes|rootonly|disablerootjobs|gracetime"
    r"|tresbillingweights|overtimelimit|\w+timeout|suspendtime|cpubind)=.*"
    r"|state=up|(oversubscribe|shared|exclusiveuser|lln|reqresv)=no|preemptmode=off|qos=",
    "nodeset": r"(nodeset|nodes|feature)=.*",
    "downnodes": _NEVER,
    "": _NEVER,
}
_MATTERS = r"(priority|preempt|select|scheduler|fairshare|topologyplugin|nodename|partition).*"
_FOLLOWED = (
    r"priority(type|weight(age|fairshare|jobsize|partition)|maxage|decayhalflife|favorsmall"
    r"|calcperiod)=.*|priorityweight\w+=0|priorityusageresetperiod=none"
    r"|priorityweighttres=((cpu|mem|gres/gpu)=-?\d+,?)*"
    r"|priorityflags=((small_relative_to_time|no_fair_tree|fair_tree|max_tres),?)*"
    r"|preempttype=preempt/none|preemptmode=off|schedulertype=sched/backfill|schedulertimeslice=.*"
    r"|selecttype=select/cons_t?res|topologyplugin=topology/(none|default|flat)"
    r"|selecttypeparameters=(cr_(cpu|core)(_memory)?,?|cr_(one_task|core_default)\w+,?)*"
)


def site_of(lines: Sequence[Line]) -> Site:
    """Memory counts unless `SelectTypeParameters` leaves it out, and lighter nodes fill first."""
    consumed = next((x.pairs[x.kind] for x in lines if x.kind == "selecttypeparameters"), "memory")
    nodes, weights, features = dict[str, Node | None](), {}, {}
    for line in _records(lines, "nodename"):
        with blaming(line.place):
            node = _node(line, "memory" in consumed.lower())
            is_usable = line.pairs.get("state", "").lower() not in _UNUSABLE
            own = line.pairs.get("features", line.pairs.get("feature", "")).split(",")
            for name in host_list(line.pairs["nodename"]):
                if name in nodes:
                    raise UsageError(f"The node {name} is described twice.")
                nodes[name] = node._replace(name=name) if is_usable else None
                weights[name], features[name] = line.whole("weight", 1), own
            require_few(len(nodes))
    sets = {"ALL": list(nodes)}
    for line in _records(lines, "nodeset"):
        having = [name for name in nodes if line.pairs.get("feature") in features[name]]
        sets[line.pairs["nodeset"]] = _named(line, nodes, sets) + having
    partitions = {}
    for line in _records(lines, "partitionname"):
        name = line.pairs["partitionname"].lower()
        for member in _named(line, nodes, sets):
            if known := nodes[member]:
                nodes[member] = known._replace(partitions=known.partitions | {name})
        with blaming(line.place):
            both = line.whole("priority", 1)
            ranks = line.whole("prioritytier", both), line.whole("priorityjobfactor", both)
        partitions[name] = Partition(*ranks, line.pairs.get("default", "").lower() == "yes")
    usable = sorted(filter(None, nodes.values()), key=lambda node: weights[node.name])
    return Site(usable, partitions)


def partition_factors(lines: Sequence[Line]) -> dict[str, int]:
    """Each partition's `PriorityJobFactor`, in a file that need not describe the nodes."""
    return {
        line.pairs["partitionname"].lower(): line.whole(
            "priorityjobfactor", line.whole("priority", 1)
        )
        for line in _records(lines, "partitionname")
    }


def left_out(lines: Sequence[Line]) -> Iterator[str]:
    """Each line that bears on which job runs when, and that a replay does not follow."""
    for line in lines:
        if line.kind in _UNDERSTOOD:
            pattern = _UNDERSTOOD[line.kind]
        elif re.fullmatch(_MATTERS, line.kind):
            pattern = _FOLLOWED
        else:
            continue
        pairs = {key: f"{key}={line.pairs.get(key)}".lower() for key in line.written}
        ignored = [line.written[key] for key in pairs if not re.fullmatch(pattern, pairs[key])]
        if "gres" in line.pairs and _others_than_gpus(line):
            ignored.append(f"all but the GPUs of {line.written['gres']}")
        if ignored:
            yield f"{line.place}: {' '.join(ignored)[:200]}"


def _records(lines: Sequence[Line], kind: str) -> Iterator[Line]:
    """With the values of the records named DEFAULT above each."""
    usual = Line("", {}, {})
    for line in (line for line in lines if line.kind == kind):
        line = Line(line.place, usual.pairs | line.pairs, usual.written | line.written)
        if line.pairs[kind].upper() == "DEFAULT":
            usual = line
        else:
            yield line


def _node(line: Line, counts_memory: bool) -> Node:
    threads = line.whole("threadspercore", 1)
    sockets = line.whole("boards", 1) * line.whole("socketsperboard", 1)
    in_all = math.prod([line.whole("sockets", sockets), line.whole("corespersocket", 1), threads])
    cpus = line.whole("cpus", line.whole("procs", in_all)) - threads * line.whole(
        "corespeccount", 0
    )
    memory = line.whole("realmemory", 0) - line.whole("memspeclimit", 0)
    gpus = _gpus(line)
    return Node("", max(cpus, 0), memory if counts_memory and memory > 0 else None, *gpus[:2])


def _gpus(line: Line) -> amounts.Gpus:
    try:
        return amounts.gpus(line.pairs.get("gres", ""))
    except BadCell as error:
        raise UsageError(f"{quoted(line.written['gres'])} {error}") from None


def _others_than_gpus(line: Line) -> tuple[str, ...]:
    with blaming(line.place):
        return _gpus(line).others


def _named(line: Line, nodes: dict[str, Node | None], sets: dict[str, list[str]]) -> list[str]:
    with blaming(line.place):
        listed = [
            "ALL" if x.upper() == "ALL" else x for x in host_list(line.pairs.get("nodes", ""))
        ]
        names = [name for entry in dict.fromkeys(listed) for name in sets.get(entry, [entry])]
        if unknown := [name for name in names if name not in nodes]:
            raise UsageError(f"No NodeName line describes {quoted(unknown[0])}.")
    return names
