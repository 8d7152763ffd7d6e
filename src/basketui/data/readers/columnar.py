"""Reads Parquet and Arrow files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import polars as pl

from basketui.data.table import SourceFile, SourceTable


def read_dataset(format: Literal["parquet", "arrow"], files: Sequence[SourceFile]) -> SourceTable:
    """Scan `files` as one table. Directories named key=value add a column."""
    scan: Callable[..., pl.LazyFrame] = pl.scan_parquet if format == "parquet" else pl.scan_ipc
    sources = [file.content if format == "parquet" else file.get_unmapped_source() for file in files]
    is_partitioned = any("=" in file.name.rpartition("/")[0] for file in files)
    table = SourceTable.from_frame(files[0].name, format, scan(sources, glob=False, hive_partitioning=is_partitioned))
    frames = [scan(source, glob=False) for source in sources]
    parts = (replace(table, name=file.name, frame=frame) for file, frame in zip(files, frames, strict=True))
    return replace(table, parts=tuple(parts))


def read_arrow_stream(file: SourceFile, *_: object) -> SourceTable:
    with file.open_stream() as stream:
        return SourceTable.from_frame(file.name, "arrow", pl.read_ipc_stream(stream).lazy())
