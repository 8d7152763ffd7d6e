"""The SQLite file of the store: its schema, its transactions and its integrity check."""

import glob
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_data_path

from basketui.errors import BasketuiError

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"bskt")
LOCK_TIMEOUT_SECONDS = 10
_TABLE_DEFINITIONS = (
    "files (path BLOB PRIMARY KEY, stamp TEXT, opened REAL, settings TEXT, state TEXT, roles TEXT)",
    "datasets (id INTEGER PRIMARY KEY, name TEXT NOT NULL, profile TEXT NOT NULL)",
    """versions (fingerprint TEXT, path BLOB, dataset INTEGER NOT NULL REFERENCES datasets,
        PRIMARY KEY (fingerprint, path))""",
    """collections (id INTEGER PRIMARY KEY, dataset INTEGER NOT NULL REFERENCES datasets, name TEXT NOT NULL,
        changed REAL NOT NULL, UNIQUE (dataset, name))""",
    """marks (collection INTEGER REFERENCES collections, level TEXT, kind TEXT, entry TEXT, mark TEXT,
        note TEXT NOT NULL, PRIMARY KEY (collection, level, kind, entry)) WITHOUT ROWID""",
)


class StoreError(BasketuiError):
    """The store could not be read or written. Its content is unchanged."""


def get_default_store_path() -> Path:
    return user_data_path("basketui") / "marks.sqlite"


class StoreDatabase:
    """Each transaction has its own connection, so any thread may start one, and no lock outlives it.

    SQLite's default rollback journal is kept, because WAL needs shared memory, which a network file system lacks.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._verified_signature: tuple[int, ...] | None = None

    @contextmanager
    def read_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a consistent snapshot. If the store does not exist yet, it is a snapshot of an empty one."""
        with self._translate_errors("read"):
            if self.path.exists():
                with closing(self._open_connection()) as connection:
                    connection.execute("BEGIN")
                    if self._check_schema(connection):
                        yield connection
                        return
            with closing(sqlite3.connect(":memory:")) as connection:
                _create_schema(connection)
                yield connection

    @contextmanager
    def write_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a transaction that is committed when the block succeeds, and is rolled back otherwise."""
        with self._translate_errors("save to"):
            if not self.path.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.touch(mode=0o600)
            with closing(self._open_connection()) as connection:
                connection.execute("BEGIN IMMEDIATE")
                if not self._check_schema(connection):
                    _create_schema(connection)
                yield connection
                connection.execute("COMMIT")
                self._verified_signature = self._read_file_signature()

    def _open_connection(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)

    def _check_schema(self, connection: sqlite3.Connection) -> bool:
        """Return whether the tables exist. Raise for a file that is corrupt, newer or another application's."""
        query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application_id, version, table_count = connection.execute(query).fetchone()
        if not table_count:
            return False
        if application_id != APPLICATION_ID:
            raise sqlite3.DatabaseError
        if version > FORMAT_VERSION:
            raise StoreError(f"{self.path} was written by a newer basketui, and is left unchanged. Upgrade basketui.")
        # Writing to a corrupt file spreads the corruption, so every page is checked after any external change.
        signature = self._read_file_signature()
        if signature != self._verified_signature and connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError
        self._verified_signature = signature
        return True

    def _read_file_signature(self) -> tuple[int, ...]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"Cannot {action} {self.path}: {cause}. XDG_DATA_HOME sets its directory.") from error
        except sqlite3.DatabaseError as error:
            raise StoreError(f"{self.path} is damaged, and is left unchanged. Move it to start a new store.") from error


def _create_schema(connection: sqlite3.Connection) -> None:
    for definition in _TABLE_DEFINITIONS:
        connection.execute(f"CREATE TABLE {definition}")
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def encode_source_path(source: str | None) -> bytes:
    """Return a source's absolute path as bytes, since a file name need not be text. It is empty if there is no file."""
    if source is None or source == "-":
        return b""
    return os.fsencode(Path(source).expanduser().resolve())


def source_exists(encoded_path: bytes) -> bool:
    """Return whether the file, directory or glob from `encode_source_path` still exists."""
    return bool(encoded_path) and (os.access(encoded_path, os.F_OK) or any(glob.iglob(encoded_path)))  # noqa: PTH207
