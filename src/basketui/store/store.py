"""The store's interface: marks and notes in named collections, and recent files with their settings and roles."""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from pathlib import Path
from sqlite3 import Connection
from threading import RLock
from typing import Any, NamedTuple, Self
from unicodedata import normalize

from basketui.errors import InputError
from basketui.formatting import format_quantity
from basketui.options.roles import RoleOptions
from basketui.options.settings import Settings
from basketui.options.types import OptionValue
from basketui.store.database import StoreDatabase, StoreError, encode_source_path, get_default_store_path, source_exists
lazy from basketui.data.baskets import Baskets
lazy from basketui.results import Entry
lazy from basketui.store.datasets import Dataset

MAX_MARKS_PER_EDIT = 200_000
MAX_RECENT_SOURCES = 20
DEFAULT_COLLECTION = "default"
_ITEM_LEVEL_PREFIX = "item:"
_KEY_CONDITION = "(collection, level, kind, entry) = (?, ?, ?, ?)"
_PARSING_OPTIONS = ("separator", "header", "skip_rows", "date_order", "encoding", "sheet", "true_value")
_STAMP_BYTES = 65_536

type _Entries = list[Entry]  # as a NamedTuple's annotation, `Entry` itself would import polars
type _Update = Callable[[_MarkKey, Annotation], Annotation]


class Annotation(NamedTuple):
    mark: str | None = None
    note: str = ""


class CollectionInfo(NamedTuple):
    id: int
    name: str
    source_name: str
    annotation_count: int
    modified_at: float


class RevertedEdit(NamedTuple):
    description: str
    kind: str
    entries: _Entries


class _MarkKey(NamedTuple):
    level: str
    kind: str
    encoded_entry: str


class _Edit(NamedTuple):
    description: str
    changes: dict[_MarkKey, tuple[Annotation, Annotation]]  # each changed row's annotation before and after


class _EntryCodec:
    """Converts between item ids, which are valid for one load, and the item keys that are stored."""

    def __init__(self, baskets: Baskets) -> None:
        options = baskets.source.read_options
        self.item_level = f"{_ITEM_LEVEL_PREFIX}{options.item or ''}".casefold()
        self.level = options.level.casefold() if options.level else self.item_level
        # An item's most frequent spelling can change with the data, so keys are normalized unless that merges two.
        normalized_keys = [" ".join(normalize("NFC", key).casefold().split()) for key in baskets.item_keys]
        key_counts = Counter(normalized_keys)
        self._keys = [
            normalized if key_counts[normalized] == 1 else key
            for key, normalized in zip(baskets.item_keys, normalized_keys, strict=True)
        ]
        self._item_ids = {key: item_id for item_id, key in enumerate(self._keys)}
        self._decoded: dict[str, Entry | None] = {}  # all marks are read again after every edit

    def build_key(self, kind: str, entry: Entry) -> _MarkKey:
        itemsets = [sorted(self._keys[item] for item in itemset) for itemset in entry]
        return _MarkKey(self.level, kind, json.dumps(itemsets))

    def decode_entry(self, text: str) -> Entry | None:
        """Return the item ids of a stored entry, or None if one of its items is not in these baskets."""
        if text not in self._decoded:
            try:
                itemsets = [[self._item_ids[key] for key in keys] for keys in json.loads(text)]
                self._decoded[text] = tuple(tuple(sorted(itemset)) for itemset in itemsets)
            except KeyError:
                self._decoded[text] = None
        return self._decoded[text]


class MarkCollection:
    """A named set of marks and notes on one data set. Every edit is committed before its method returns."""

    def __init__(self, database: StoreDatabase, dataset: Dataset, baskets: Baskets, name: str) -> None:
        self.name = name
        self._database = database
        self._dataset = dataset
        self._latest_codec = baskets.get_derived(_EntryCodec)
        self._undo_stack: list[_Edit] = []
        self._redo_stack: list[_Edit] = []
        self._lock = RLock()

    def read_annotations(self, baskets: Baskets, kind: str) -> dict[Entry, Annotation]:
        """Return the annotations on rows of `kind` at the level of `baskets`. An unreadable store has none."""
        codec = self._select_codec(baskets)
        query = """SELECT entry, mark, note FROM marks JOIN collections ON collection = id
            WHERE (dataset, name, level, kind) = (?, ?, ?, ?)"""
        rows = []
        with suppress(StoreError), self._database.read_transaction() as connection:
            rows = list(connection.execute(query, [self._dataset.find_id(connection), self.name, codec.level, kind]))
        return {entry: Annotation(mark, note) for text, mark, note in rows if (entry := codec.decode_entry(text))}

    def count_annotations(self) -> int:
        """Count the rows with a mark or a note, of every kind and level."""
        query = "SELECT count(*) FROM marks JOIN collections ON collection = id WHERE (dataset, name) = (?, ?)"
        with suppress(StoreError), self._database.read_transaction() as connection:
            return int(connection.execute(query, [self._dataset.find_id(connection), self.name]).fetchone()[0])
        return 0

    def set_marks(self, baskets: Baskets, kind: str, entries: Sequence[Entry], mark: str | None) -> None:
        """Set the mark of each entry, or clear it if `mark` is None. Notes are kept."""
        if len(entries) > MAX_MARKS_PER_EDIT:
            limit = format_quantity(MAX_MARKS_PER_EDIT, kind)
            raise StoreError(f"At most {limit} can be marked at once. Filter them first.")
        codec = self._select_codec(baskets)
        keys = [codec.build_key(kind, entry) for entry in entries]
        description = f"{mark or 'unmark'} {format_quantity(len(keys), kind)}"
        self._apply_edit(description, keys, lambda _, old: Annotation(mark, old.note))

    def set_note(self, baskets: Baskets, kind: str, entry: Entry, text: str) -> None:
        """Set the note of `entry`, or remove it if `text` is blank."""
        keys = [self._select_codec(baskets).build_key(kind, entry)]
        self._apply_edit(f"note on {format_quantity(1, kind)}", keys, lambda _, old: Annotation(old.mark, text.strip()))

    def carry_from(self, other: CollectionInfo) -> int:
        """Copy the marks and notes of `other` where this collection has none. Return the number of rows changed."""
        query = "SELECT level, kind, entry, mark, note FROM marks WHERE collection = ?"
        copied = {}
        with self._database.read_transaction() as connection:
            for level, kind, encoded_entry, mark, note in connection.execute(query, [other.id]):
                if level.startswith(_ITEM_LEVEL_PREFIX):  # the item column may have another name in this data set
                    level = self._latest_codec.item_level
                copied[_MarkKey(level, kind, encoded_entry)] = Annotation(mark, note)

        def fill_missing(key: _MarkKey, old: Annotation) -> Annotation:
            return Annotation(old.mark or copied[key].mark, old.note or copied[key].note)

        return self._apply_edit(f"carry marks from {other.source_name}", copied, fill_missing)

    def undo(self) -> RevertedEdit | None:
        return self._revert_edit(self._undo_stack, self._redo_stack)

    def redo(self) -> RevertedEdit | None:
        return self._revert_edit(self._redo_stack, self._undo_stack)

    def _select_codec(self, baskets: Baskets) -> _EntryCodec:
        """Return the codec of `baskets`, and use it for later calls that take no baskets."""
        codec = self._latest_codec = baskets.get_derived(_EntryCodec)
        return codec

    def _apply_edit(self, description: str, keys: Iterable[_MarkKey], update: _Update) -> int:
        with self._lock:
            edit = self._write_edit(description, keys, update)
            if edit.changes:
                self._undo_stack.append(edit)
                self._redo_stack.clear()
        return len(edit.changes)

    def _revert_edit(self, stack: list[_Edit], opposite_stack: list[_Edit]) -> RevertedEdit | None:
        with self._lock:
            if not stack:
                return None
            edit = stack[-1]

            def restore_annotation(key: _MarkKey, current: Annotation) -> Annotation:
                before, after = edit.changes[key]
                return before if current == after else current  # keep what another process has written since

            opposite_stack.append(self._write_edit(edit.description, edit.changes, restore_annotation))
            stack.pop()  # only now, since the write can fail
        codec = self._latest_codec
        kind = next((key.kind for key in edit.changes), "")
        keys = [key for key in edit.changes if (key.level, key.kind) == (codec.level, kind)]
        entries = [entry for key in keys if (entry := codec.decode_entry(key.encoded_entry))]
        return RevertedEdit(edit.description, kind, entries)

    def _write_edit(self, description: str, keys: Iterable[_MarkKey], update: _Update) -> _Edit:
        """Replace each key's annotation with `update(key, annotation)`, in one transaction."""
        self._dataset.ensure_identified()  # the store may have been locked when this collection was opened
        changes = {}
        with self._database.write_transaction() as connection:
            collection_id = self._upsert_collection(connection)
            for key in keys:
                primary_key = [collection_id, *key]
                row = connection.execute(f"SELECT mark, note FROM marks WHERE {_KEY_CONDITION}", primary_key).fetchone()
                old = Annotation(*row) if row else Annotation()
                new = update(key, old)
                if new == old:
                    continue
                changes[key] = (old, new)
                if new == Annotation():
                    connection.execute(f"DELETE FROM marks WHERE {_KEY_CONDITION}", primary_key)
                else:
                    connection.execute("REPLACE INTO marks VALUES (?, ?, ?, ?, ?, ?)", [*primary_key, *new])
        return _Edit(description, changes)

    def _upsert_collection(self, connection: Connection) -> int:
        """Insert this collection or update its modification time, and return its id."""
        row = {"dataset": self._dataset.register_version(connection), "name": self.name, "now": time.time()}
        upsert = """INSERT INTO collections VALUES (NULL, :dataset, :name, :now)
            ON CONFLICT (dataset, name) DO UPDATE SET changed = :now"""
        connection.execute(upsert, row)
        query = "SELECT id FROM collections WHERE (dataset, name) = (:dataset, :name)"
        return int(connection.execute(query, row).fetchone()[0])


class ConfirmedRoles(NamedTuple):
    options: dict[str, OptionValue]  # the read options that the user confirmed
    columns: list[str]  # the columns that the file had at the time


@dataclass(frozen=True, eq=False)
class Store:
    """If the database is unusable, reads return nothing and writes raise `StoreError`."""

    database: StoreDatabase = field(default_factory=lambda: StoreDatabase(get_default_store_path()))
    write_error: str | None = None  # the error of the trial write in `open_default`

    @classmethod
    def open_default(cls) -> Self:
        """Create the user's store if needed, and test that it is writable. `Store()` does neither."""
        store = cls()
        try:
            with store.database.write_transaction() as connection:
                connection.execute("DELETE FROM files WHERE 0")  # a read-only file fails only on a write statement
        except StoreError as error:
            return replace(store, write_error=str(error))
        return store

    def list_recent_sources(self) -> list[str]:
        """Return the opened sources that still exist, newest first."""
        query = "SELECT path FROM files WHERE opened ORDER BY opened DESC LIMIT ?"
        rows = self._fetch_rows(query, 5 * MAX_RECENT_SOURCES)  # more than are listed, since some may be deleted
        return [os.fsdecode(path) for (path,) in rows if source_exists(path)][:MAX_RECENT_SOURCES]

    def save_settings(self, settings: Settings, baskets: Baskets, state: dict[str, Any]) -> None:
        """Save `settings` and the application's JSON `state` for the next time that the source is opened."""
        if settings.reading.items:
            absolute_path = os.fsdecode(encode_source_path(settings.reading.items))
            settings = replace(settings, reading=replace(settings.reading, items=absolute_path))
        # These apply to one run on one machine. In particular, a cluster must start only on request.
        settings = replace(
            settings,
            resources=replace(settings.resources, memory=None, threads=None),
            miner=replace(settings.miner, verify=False, cluster=None),
            sequences=replace(settings.sequences, verify=False),
        )
        self._update_file(baskets, opened=time.time(), settings=json.dumps(settings.to_dict()), state=json.dumps(state))

    def load_settings(self, source: str) -> tuple[Settings, dict[str, Any]] | None:
        """Return the settings and the state from `save_settings`."""
        if values := self._read_json_columns(source, "settings", "state"):
            groups, state = values
            with suppress(InputError):  # another version stored a value that this one rejects
                return Settings.from_dict(source, groups), state
        return None

    def save_roles(self, baskets: Baskets) -> None:
        """Save the layout, roles and parsing options of `baskets` as confirmed for their source."""
        given = baskets.source.read_options.get_non_defaults()
        options = {name: given[name] for name in (*RoleOptions.get_options(), *_PARSING_OPTIONS) if name in given}
        self._update_file(baskets, roles=json.dumps(ConfirmedRoles(options, baskets.source.columns)))

    def load_roles(self, source: str) -> ConfirmedRoles | None:
        values = self._read_json_columns(source, "roles")
        return ConfirmedRoles(*values[0]) if values else None

    def open_collection(self, baskets: Baskets, name: str | None = None) -> MarkCollection:
        """Open a collection of the data set of `baskets`. The default is the most recently modified one."""
        name = name or next((collection.name for collection in self.list_collections(baskets)), DEFAULT_COLLECTION)
        return MarkCollection(self.database, Dataset(self.database, baskets), baskets, name)

    def list_collections(self, baskets: Baskets | None = None) -> list[CollectionInfo]:
        """Return the collections of the data set of `baskets`, or of all data sets, most recently modified first."""
        query = """SELECT c.id, c.name, d.name, (SELECT count(*) FROM marks WHERE collection = c.id), changed
            FROM collections c JOIN datasets d ON dataset = d.id WHERE ? OR dataset = ? ORDER BY changed DESC"""
        dataset = None if baskets is None else Dataset(self.database, baskets)
        with suppress(StoreError), self.database.read_transaction() as connection:
            dataset_id = dataset.find_id(connection) if dataset else None
            return [CollectionInfo(*row) for row in connection.execute(query, [dataset is None, dataset_id])]
        return []

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        with suppress(StoreError), self.database.read_transaction() as connection:
            return connection.execute(query, parameters).fetchall()
        return []

    def _read_json_columns(self, source: str, *columns: str) -> list[Any] | None:
        """Read `columns` of the `files` row of `source`, or else of a missing file with the same stamp."""
        path = encode_source_path(source)
        query = f"SELECT path, {', '.join(columns)} FROM files WHERE {columns[0]} NOT NULL"
        rows = self._fetch_rows(f"{query} AND path = ?", path)
        if not rows:
            copies = self._fetch_rows(f"{query} AND stamp = ?", _compute_file_stamp(path))
            rows = [row for row in copies if not source_exists(row[0])]
        return [json.loads(value) for value in rows[0][1:]] if rows else None

    def _update_file(self, baskets: Baskets, **columns: object) -> None:
        """Set `columns` in the `files` row of the source of `baskets`, if that source has a path."""
        path = encode_source_path(baskets.source.location)
        if not path:
            return
        columns["stamp"] = _compute_file_stamp(path)
        assignments = ", ".join(f"{column} = ?" for column in columns)
        with self.database.write_transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO files (path) VALUES (?)", [path])
            connection.execute(f"UPDATE files SET {assignments} WHERE path = ?", [*columns.values(), path])


def _compute_file_stamp(encoded_path: bytes) -> str | None:
    """Return a file's size and a hash of its first and last bytes, which identify it after a move in constant time."""
    path = Path(os.fsdecode(encoded_path))
    if not path.is_file():
        return None
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_STAMP_BYTES)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _STAMP_BYTES, 0))
        return f"{size}:{blake2b(head + file.read(), digest_size=16).hexdigest()}"
    return None
