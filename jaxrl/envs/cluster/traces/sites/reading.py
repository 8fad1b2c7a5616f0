"""Read a description of nodes in either format."""

import functools
import itertools
import os
import re
from pathlib import Path

from jaxrl.envs.cluster.traces.sites import node_list, slurm_conf
from jaxrl.envs.cluster.traces.sites.conf_lines import STYLE, Line, read_lines
from jaxrl.envs.cluster.traces.sites.site import Site
from jaxrl.errors import UsageError, blaming, logger
from jaxrl.tables import text

_MOST_NAMED = 20
_SETTING = re.compile(r"\s*(include\s|(nodename|partitionname|priority\w+|clustername)\s*=)", re.I)


def read_site(path: str | os.PathLike[str]) -> Site:
    file = Path(path).expanduser()
    if lines := conf_lines(file):
        return slurm_conf.site_of(lines)
    with blaming(os.fspath(path), ", "):
        header = node_list.find_header(list(itertools.islice(text.lines(file, STYLE), 200)))
        if header is None:
            raise UsageError(
                "This is neither a slurm.conf, which has NodeName lines, nor a table with columns "
                "such as name,cpus,memory,gpus,partition."
            )
        site, unread = node_list.site_of(file, header)
    if unread:
        warn_once(f"{file.name}: These columns are ignored: {', '.join(unread[:_MOST_NAMED])}.")
    return site


def conf_lines(path: str | os.PathLike[str]) -> list[Line]:
    """Empty if the file is no `slurm.conf`. A warning names those that a replay leaves out."""
    file = Path(path).expanduser()
    with blaming(os.fspath(path), ", "):
        if not file.is_file():
            raise UsageError("There is no such file.")
        text.check_limits(file, STYLE)
        if not any(map(_SETTING.match, text.lines(file, STYLE))):
            return []
    lines = list(read_lines(file))
    if ignored := list(slurm_conf.left_out(lines)):
        more = [f"and {len(ignored) - _MOST_NAMED} more"] if len(ignored) > _MOST_NAMED else []
        warn_once("\n  ".join(["The replay does not follow:", *ignored[:_MOST_NAMED], *more]))
    return lines


def files_of(path: str) -> list[Path]:
    """The file, and any that it includes."""
    opened = [Path(path)]
    if conf_lines(path):
        list(read_lines(Path(path), opened))
    return opened


@functools.lru_cache(256)  # a command builds its env several times
def warn_once(report: str) -> None:
    logger.warning("%s", report)
