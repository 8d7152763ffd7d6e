"""Identification of the stored data set that a file belongs to.

| The file                                     | is the same data set if                      |
|----------------------------------------------|----------------------------------------------|
| has content that was seen before             | always                                       |
| is at a known path, with new content         | it shares baskets, or has the same item mix  |
| is at a new path, and the old one is deleted | it shares baskets                            |
"""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from sqlite3 import Connection
from typing import Self
from zlib import crc32

import numpy as np

from basketui.arrays import UInt32Array
from basketui.data.baskets import Baskets
from basketui.data.loader import load_source
from basketui.errors import InputError
from basketui.formatting import escape_control_characters
from basketui.job import Job
from basketui.options.reading import ReadOptions
from basketui.options.types import OptionValue
from basketui.store.database import StoreDatabase, StoreError, encode_source_path, source_exists

_RUN_LENGTH = 4
_SAMPLED_RUN_COUNT = 64
_SAMPLED_ITEM_COUNT = 300
_MIN_SHARED_RUN_FRACTION = 1 / 3
_MIN_ITEM_MIX_OVERLAP = 1 / 2
_RUN_HASH_MULTIPLIER = np.uint32(0x9E3779B1)
_BLOCK_BASKETS = 100_000


@dataclass(frozen=True)
class DatasetSketch:
    """Hashes that tell a refreshed file from an unrelated one, and reveal no name or basket.

    The field names are JSON keys in `datasets.profile`.
    """

    reading: dict[str, OptionValue]  # the non-default read options
    run_length: int
    runs: list[int]  # Hashes of runs of consecutive baskets. Single baskets of popular items would match by chance.
    shares: list[tuple[int, float]]
    """For each frequent item, a hash of its key and name, and its fraction of all purchases."""

    @classmethod
    def from_baskets(cls, baskets: Baskets) -> Self:
        run_length = min(_RUN_LENGTH, len(baskets))
        item_hashes = _hash_strings(baskets.item_keys)
        starts = np.unique(np.linspace(0, len(baskets) - run_length, _SAMPLED_RUN_COUNT).astype(np.int64))
        runs = [int(_hash_runs(baskets, item_hashes, run_length, start, run_count=1)[0]) for start in starts]
        fractions = sorted(_compute_item_fractions(baskets).items(), key=lambda pair: -pair[1])
        return cls(baskets.source.read_options.get_non_defaults(), run_length, runs, fractions[:_SAMPLED_ITEM_COUNT])

    def shares_baskets_with(self, baskets: Baskets) -> bool:
        """Return whether enough of the sampled runs occur in `baskets`, as they do after lines are appended."""
        item_hashes = _hash_strings(baskets.item_keys)
        is_present = np.zeros(len(self.runs), dtype=np.bool_)
        for start in range(0, len(baskets) - self.run_length + 1, _BLOCK_BASKETS):
            is_present |= np.isin(self.runs, _hash_runs(baskets, item_hashes, self.run_length, start, _BLOCK_BASKETS))
        return bool(is_present.mean() >= _MIN_SHARED_RUN_FRACTION)

    def has_same_item_mix(self, baskets: Baskets) -> bool:
        """Return whether the same items sell in similar proportions, as in another week of the same shop."""
        options = baskets.source.read_options.get_non_defaults()
        if any(options.get(name) != self.reading.get(name) for name in ("layout", "basket", "item")):
            return False
        fractions = _compute_item_fractions(baskets)
        overlap = sum(min(fraction, fractions.get(item_hash, 0)) for item_hash, fraction in self.shares)
        min_overlap = sum(fraction for _, fraction in self.shares) * _MIN_ITEM_MIX_OVERLAP
        return overlap >= min_overlap and not _are_serial_names(baskets.item_names)


class Dataset:
    """The stored data set that some baskets belong to. A new one is inserted with its first mark."""

    def __init__(self, database: StoreDatabase, baskets: Baskets) -> None:
        self._database = database
        self._baskets = baskets
        self._path = encode_source_path(baskets.source.location)
        self._id: int | None = None
        self._is_identified = False
        # Computed now, since the file may be modified or deleted before the first mark.
        self._fingerprint = baskets.source.fingerprint + (baskets.source.read_options.sheet or "")
        with suppress(StoreError):
            self.ensure_identified()

    def ensure_identified(self) -> None:
        """Search the stored data sets, unless done. A write before that would detach a refreshed file's old marks."""
        if self._is_identified:
            return
        self._id = self._match_stored_dataset()
        self._is_identified = True
        if self._id is not None:
            with self._database.write_transaction() as connection:
                self.register_version(connection)

    def find_id(self, connection: Connection) -> int | None:
        """Return the data set's id, if it is stored. Another process may have inserted it since the last call."""
        row = connection.execute("SELECT dataset FROM versions WHERE fingerprint = ?", [self._fingerprint]).fetchone()
        return row[0] if row else self._id

    def register_version(self, connection: Connection) -> int:
        """Record this fingerprint and path as a version of the data set, and return the data set's id."""
        dataset_id = self.find_id(connection)
        version = [self._fingerprint, self._path]
        query = "SELECT 1 FROM versions WHERE (fingerprint, path) = (?, ?)"
        if dataset_id and connection.execute(query, version).fetchone():
            return dataset_id
        name = escape_control_characters(self._baskets.source.name)
        sketch = json.dumps(asdict(DatasetSketch.from_baskets(self._baskets)))
        cursor = connection.execute("REPLACE INTO datasets VALUES (?, ?, ?)", [dataset_id, name, sketch])
        connection.execute("INSERT INTO versions VALUES (?, ?, ?)", [*version, cursor.lastrowid])
        return cursor.lastrowid or 0

    def _match_stored_dataset(self) -> int | None:
        """Apply the rules in the module's docstring, in order."""
        with self._database.read_transaction() as connection:
            known_id = self.find_id(connection)
            if known_id is not None or not self._path:
                return known_id
            versions = connection.execute("SELECT dataset, path FROM versions ORDER BY rowid").fetchall()
            rows = connection.execute("SELECT id, profile FROM datasets")
            sketches = {dataset_id: DatasetSketch(**json.loads(text)) for dataset_id, text in rows}
        for dataset_id in dict.fromkeys(dataset_id for dataset_id, path in reversed(versions) if path == self._path):
            if self._is_refresh_of(sketches[dataset_id]):
                return int(dataset_id)
        for dataset_id, latest_path in dict(versions).items():
            is_deleted = bool(latest_path) and not source_exists(latest_path)
            if is_deleted and sketches[dataset_id].shares_baskets_with(self._baskets):
                return int(dataset_id)
        return None

    def _is_refresh_of(self, sketch: DatasetSketch) -> bool:
        baskets = self._baskets
        if sketch.has_same_item_mix(baskets) or sketch.shares_baskets_with(baskets):
            return True
        if sketch.reading == baskets.source.read_options.get_non_defaults() or baskets.on_cluster:
            return False
        # Baskets at another level or scope are not comparable, so reload the file with the sketch's options.
        try:
            baskets = load_source(baskets.source.location, ReadOptions().with_options(**sketch.reading), Job())
        except InputError:
            return False
        return sketch.has_same_item_mix(baskets) or sketch.shares_baskets_with(baskets)


def _hash_strings(strings: list[str]) -> UInt32Array:
    return np.array([crc32(string.casefold().encode()) for string in strings], dtype=np.uint32)


def _hash_runs(baskets: Baskets, item_hashes: UInt32Array, run_length: int, start: int, run_count: int) -> UInt32Array:
    """Hash up to `run_count` overlapping runs of `run_length` baskets, from basket `start`, modulo 2³²."""
    offsets = baskets.offsets[start : start + run_count + run_length]
    prefix_sums = np.zeros(offsets[-1] - offsets[0] + 1, dtype=np.uint32)
    np.cumsum(item_hashes[baskets.item_ids[offsets[0] : offsets[-1]]], out=prefix_sums[1:])
    basket_hashes = np.diff(prefix_sums[offsets - offsets[0]])
    run_hashes = np.zeros(len(basket_hashes) - run_length + 1, dtype=np.uint32)
    for position in range(run_length):
        run_hashes = run_hashes * _RUN_HASH_MULTIPLIER + basket_hashes[position : position + len(run_hashes)]
    return run_hashes


def _compute_item_fractions(baskets: Baskets) -> dict[int, float]:
    hashes = _hash_strings([f"{key}\n{name}" for key, name in zip(baskets.item_keys, baskets.item_names, strict=True)])
    fractions = baskets.item_counts / max(len(baskets.item_ids), 1)
    return dict(zip(hashes.tolist(), fractions.tolist(), strict=True))


def _are_serial_names(names: list[str]) -> bool:
    """Return whether the names are like 1, 2, 3 or P01, P02 or a, b, c, which unrelated files can have in common."""
    numbers = [int(match[1]) for name in names if (match := re.fullmatch(r"\D*(\d{1,18})", name))]
    if len(numbers) * 2 <= len(names):
        return all(len(name) == 1 and name.isascii() for name in names)
    return max(numbers) - min(numbers) <= 10 * len(numbers)
