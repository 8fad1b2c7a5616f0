"""The tables of a SQL buffer, and opening them. Episodes are JSON, as in `experience.jsonl`."""

import contextlib
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from jaxrl.errors import UsageError, import_extra, require_format
from jaxrl.language.models.model import LanguageModel

FORMAT = 1
_LOCK_SECONDS = 60
_tables = sa.MetaData()


def _table(name: str, *columns: sa.Column[Any], **options: Any) -> sa.Table:
    return sa.Table(f"jaxrl_{name}", _tables, *columns, **options)


def _serial() -> sa.Column[Any]:
    return sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


facts = _table("facts", sa.Column("name", sa.Text, primary_key=True), sa.Column("value", sa.Text))
exchanges = _table(
    "exchanges",
    _serial(),
    sa.Column("id", sa.Text, index=True),
    sa.Column("choice", sa.Integer),
    sa.Column("version", sa.Integer),
    sa.Column("created", sa.Double, index=True),
    sa.Column("cut", sa.Boolean),
    sa.Column("is_rewarded", sa.Boolean),
    sa.Column("turn", sa.Text),
)
rewarded = _table(  # episodes that wait for a commit
    "rewarded",
    _serial(),
    sa.Column("task", sa.Text),
    sa.Column("run", sa.Text),
    sa.Column("episode", sa.Text),
)
groups = _table(
    "groups",
    _serial(),
    sa.Column("version", sa.Integer),
    sa.Column("size", sa.Integer),
    sa.Column("iteration", sa.Integer, index=True),  # that took it, from 1; null while it waits
    sa.Column("is_stale", sa.Boolean),
    sa.Column("episodes", sa.Text),
)
weights = _table(
    "weights",
    sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("header", sa.Text),
    sa.Column("data", sa.LargeBinary),
)


def as_json(value: Any) -> str:
    return json.dumps(value, default=vars, separators=(",", ":"))


def checked_url(url: str) -> sa.URL:
    """A path stands for a SQLite file."""
    if "://" not in url:
        return sa.URL.create("sqlite", database=str(Path(url).expanduser().absolute()))
    try:
        parsed = sa.make_url(url.replace("postgres://", "postgresql://", 1))
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(
            "The buffer's URL must be as in postgresql://user@host/database."
        ) from None
    if parsed.password or "password" in parsed.query:
        raise UsageError("The buffer's URL is stored and shown. Put its password in PGPASSWORD.")
    if parsed.get_backend_name() == "postgresql":
        import_extra("psycopg", "postgres")
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise UsageError(f"A buffer is a SQLite file or a PostgreSQL database, not {url}.")
    return parsed


class Database:
    """Made if it is not there. It is for one base model, and refuses any other."""

    def __init__(self, url: str, model: LanguageModel) -> None:
        self.name, parsed = url, checked_url(url)
        is_file = parsed.get_backend_name() == "sqlite"
        if is_file:
            Path(parsed.database or "").parent.mkdir(parents=True, exist_ok=True)
        patience = {"timeout" if is_file else "connect_timeout": _LOCK_SECONDS}
        self._engine = sa.create_engine(
            parsed, connect_args=patience, pool_pre_ping=not is_file, hide_parameters=True
        )
        with self.alone() as connection:
            facts.create(connection, checkfirst=True)
            written = settled(connection, "format", str(FORMAT))
            require_format(
                f"The buffer {url}", int(written) if written.isdecimal() else written, FORMAT
            )
            _tables.create_all(connection)
        self.require("model", _fingerprint(model), "another base model, tokenizer or image_size")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.SQLAlchemyError as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            raise OSError(f"The buffer {self.name} failed: {cause}") from error

    @contextlib.contextmanager
    def alone(self) -> Iterator[sa.Connection]:
        """A transaction that waits until no other process is within one of these."""
        with self.transaction() as connection:
            is_file = connection.dialect.name == "sqlite"
            connection.exec_driver_sql(
                "BEGIN IMMEDIATE" if is_file else "SELECT pg_advisory_xact_lock(7262026)"
            )
            yield connection

    def require(self, name: str, value: str, other: str) -> None:
        """The first value under a name stays, and any other is refused."""
        with self.alone() as connection:
            if settled(connection, name, value) != value:
                raise UsageError(f"The buffer {self.name} belongs to {other}. Name a new one.")

    def close(self) -> None:
        self._engine.dispose()


def _fingerprint(model: LanguageModel) -> str:
    """A model's folder differs between machines, so a small array of its weights stands for it."""
    sizes, vision = model.architecture, model.chat.vision
    with model.repository.tensors() as read:
        norm = read(f"{sizes.stored_name('norm')}.weight", (sizes.width,)).astype("<f4")
    text = json.dumps([sorted(model.chat.vocabulary.items()), vision and vision.edge])
    return str(zlib.crc32(norm.tobytes() + text.encode()))


def settled(connection: sa.Connection, name: str, value: str) -> str:
    stored = connection.scalar(sa.select(facts.c.value).where(facts.c.name == name))
    if stored is None:
        connection.execute(facts.insert(), {"name": name, "value": value})
    return value if stored is None else stored
