"""The trainer's newest weights, as safetensors in the database, so that no folder is shared."""

import dataclasses
import json
import secrets
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
import sqlalchemy as sa

from jaxrl.core import Policy, PyTree, Variables
from jaxrl.errors import UsageError
from jaxrl.language.models.model import Lora, configured, model_of, trainable
from jaxrl.language.models.next_token import Sampling
from jaxrl.language.sql.schema import Database, as_json, weights

_PART_BYTES = 2**26  # both databases limit a cell to 1 GB


class Published(NamedTuple):
    policy: Policy
    version: int
    is_final: bool


def publish(database: Database, policy: Policy, version: int, is_final: bool) -> None:
    model = model_of(policy)
    data = safetensors.numpy.save(
        {k: np.asarray(x) for k, x in _named(policy.variables.params).items()}
    )
    # After a crash the version may go back, so readers tell publications apart by this mark.
    header = {"mark": secrets.token_hex(8), "version": version, "is_final": is_final}
    text = as_json(header | {"lora": model.lora, "sampling": model.sampling})
    with database.transaction() as connection:
        connection.execute(weights.delete())
        for part, first in enumerate(range(0, len(data), _PART_BYTES)):
            row = {"part": part, "header": text, "data": data[first : first + _PART_BYTES]}
            connection.execute(weights.insert(), row)


@dataclasses.dataclass
class Subscription:
    """`base` has the frozen weights that an adapter goes on."""

    database: Database
    base: Policy
    _header: str | None = None

    def newer(self) -> Published | None:
        """What has been published since the last call."""
        with self.database.transaction() as connection:
            if connection.scalar(sa.select(weights.c.header).limit(1)) == self._header:
                return None
            rows = connection.execute(weights.select().order_by(weights.c.part)).all()
        header = json.loads(rows[0].header)
        lora = header["lora"] and Lora(**header["lora"])
        policy = configured(self.base, lora=lora, sampling=Sampling(**header["sampling"]))
        frozen = policy.variables.frozen or policy.variables.params
        like = jax.eval_shape(
            lambda x: trainable(Policy(policy.agent, Variables(frozen=x)), jax.random.key(0)),
            frozen,
        ).params
        arrays, wanted = safetensors.numpy.load(b"".join(row.data for row in rows)), _named(like)
        if {k: x.shape for k, x in arrays.items()} != {k: x.shape for k, x in wanted.items()}:
            raise UsageError(f"The weights in {self.database.name} are for another model.")
        params = jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])
        variables = Variables(jax.device_put(params), frozen=frozen if lora else ())
        self._header = rows[0].header
        return Published(Policy(policy.agent, variables), header["version"], header["is_final"])


def _named(params: PyTree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(params)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
