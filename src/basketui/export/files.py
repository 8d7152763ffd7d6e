"""Validation of output paths, and atomic writes. This module imports nothing heavy, since Ctrl+C calls into it."""

import atexit
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from basketui.errors import InputError
from basketui.formatting import join_words
from basketui.options.settings import Settings

OUTPUT_FORMATS = ("csv", "parquet", "jsonl", "xlsx", "html")
_open_temporary_files: set[Path] = set()  # deleted at exit


class OutputExistsError(InputError):
    """The output file exists, and `overwrite` is false."""


def get_output_format(path: Path) -> str:
    output_format = path.suffix.lower().removeprefix(".")
    if output_format not in OUTPUT_FORMATS:
        extensions = join_words([f".{name}" for name in OUTPUT_FORMATS], "or")
        raise InputError(f"Unknown output format for {path.name or path}. Use the extension {extensions}.")
    return output_format


def resolve_output_path(
    output: str | os.PathLike[str], settings: Settings, overwrite: bool = True, input_paths: Iterable[Path] = ()
) -> Path:
    """Return `output` as a path, after checking that it is writable and is not part of any input.

    The inputs are the source and the product table in `settings`, and `input_paths`.
    """
    path = Path(output).expanduser()
    get_output_format(path)
    for source in (settings.source, settings.reading.items, *input_paths):
        if source and _is_part_of_source(path, Path(source).expanduser()):
            raise InputError(f"Writing {path} would change the data that is being read. Choose another path.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    if path.exists():
        if not path.is_file() or not os.access(path, os.W_OK):
            raise InputError(f"Cannot write {path}: it is not a writable file.")
        if not overwrite:
            raise OutputExistsError(f"{path} already exists.")
    return path


def _is_part_of_source(path: Path, source: Path) -> bool:
    """Return whether `path` is the file `source`, or would be read as part of the directory or glob `source`."""
    with suppress(OSError):
        if source.is_dir():
            # In a directory that contains Parquet files, only those are read.
            would_be_read = path.suffix == ".parquet" or not any(source.rglob("*.parquet"))
            return would_be_read and path.resolve().is_relative_to(source.resolve())
        if source.exists():
            return path.samefile(source)
        return any(candidate.full_match(source.resolve()) for candidate in (path.resolve(), *path.resolve().parents))
    return False


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary file in the directory of `path`, which replaces `path` if the block succeeds."""
    final_path = path.resolve()
    temporary_path = final_path.with_name(f".basketui-{token_hex(6)}.part")
    _open_temporary_files.add(temporary_path)
    try:
        temporary_path.touch(exist_ok=False)
        if final_path.exists():
            shutil.copymode(final_path, temporary_path)
        yield temporary_path
        temporary_path.replace(final_path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
        _open_temporary_files.discard(temporary_path)


@atexit.register
def delete_temporary_files() -> None:
    """Clean up for a process that must exit while another thread is still exporting."""
    for path in list(_open_temporary_files):
        with suppress(OSError):
            path.unlink()
