"""Dialogs that choose a file to read or to write."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from basketui.errors import BasketuiError
from basketui.formatting import format_bytes, format_quantity
from basketui.session.exports import Exporter, create_onehot_exporter, create_row_exporter
from basketui.tui.dialogs.dialog import Choice, Dialog, DialogHost, create_menu, filter_choices
lazy from basketui.export.files import OutputExistsError

_MAX_LISTED_FILES = 2000
_MAX_RECENT_FILES = 8


def open_file_picker(host: DialogHost, on_select: Callable[[str], object]) -> None:
    paths = host.session.get_store().list_recent_sources()[:_MAX_RECENT_FILES]
    recent = [Choice(Path(path).name, partial(on_select, path), detail=path, value="recent") for path in paths]
    help_text = "Type a path or a glob, or part of a name. Tab completes it."
    host.open_screen(create_path_dialog("Open a file", on_select, recent, help_text))


def create_path_dialog(
    title: str, on_select: Callable[[str], object], extra_choices: Sequence[Choice], help_text: str
) -> Dialog:
    """Return a dialog that completes paths. `extra_choices` come first until a directory is typed."""

    def submit_path(text: str) -> None:
        if text.strip():
            on_select(_expand_home(text.strip()))

    def get_choices(text: str) -> list[Choice]:
        directory, partial_name = os.path.split(text)
        choices = _list_directory(directory, partial_name, on_select)
        if not partial_name:
            choices.append(Choice("../", completion=os.path.join(directory, "../")))  # noqa: PTH118
            if directory:
                choices.append(Choice("This whole directory, as one table", partial(submit_path, directory)))
        return filter_choices([] if directory else extra_choices, text) + filter_choices(choices, partial_name)

    return Dialog(title, get_choices=get_choices, on_submit=submit_path, help=help_text)


def _list_directory(directory: str, partial_name: str, on_select: Callable[[str], object]) -> list[Choice]:
    choices = []
    with suppress(OSError, ValueError), os.scandir(_expand_home(directory) or ".") as entries:
        matches = [entry for entry in entries if partial_name.casefold() in entry.name.casefold()]
        if not partial_name.startswith("."):
            matches = [entry for entry in matches if not entry.name.startswith(".")]
        for entry in sorted(matches, key=lambda entry: entry.name)[:_MAX_LISTED_FILES]:
            path = os.path.join(directory, entry.name)  # noqa: PTH118 (Path would normalize what was typed)
            if entry.is_dir():
                choices.append(Choice(f"{entry.name}/", completion=f"{path}/"))
            elif entry.is_file():
                size = format_bytes(entry.stat().st_size)
                choices.append(Choice(entry.name, partial(on_select, entry.path), value=size, completion=path))
    return choices


def _expand_home(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def open_export_menu(host: DialogHost) -> None:
    snapshot = host.session.snapshot
    listing = snapshot.require_complete_listing()

    def create_choices(label: str, stem: str, kept_only: bool) -> list[Choice]:
        ask_path = partial(open_export_prompt, host, create_row_exporter(snapshot, kept_only=kept_only))
        return [
            Choice(f"{label}, as a table", partial(ask_path, f"{stem}.csv"), "CSV, Parquet, JSON Lines or Excel"),
            Choice(f"{label}, as a report", partial(ask_path, f"{stem}.html"), "One HTML file"),
        ]

    choices = []
    if kept_count := snapshot.triage.mark_counts.get("keep"):
        choices += create_choices(format_quantity(kept_count, f"kept {listing.results.kind}"), "kept", kept_only=True)
    row_count = format_quantity(len(listing.selected.results), listing.view.row_noun)
    choices += create_choices(f"This list: {row_count}", listing.view.title.lower().replace(" ", "-"), kept_only=False)
    export_matrix = partial(open_export_prompt, host, create_onehot_exporter(snapshot), "onehot.csv")
    choices.append(Choice("The one-hot matrix", export_matrix, "A row for each basket"))
    help_text = ""
    if snapshot.triage.other_mark_count > 0:
        mark_count = format_quantity(snapshot.triage.other_mark_count, "mark")
        help_text = f"Not included: {mark_count} at other levels, in other views or on excluded items."
    host.open_screen(create_menu("Export", choices, help_text))


def open_export_prompt(host: DialogHost, exporter: Exporter, file_suffix: str) -> None:
    """Ask for a path and export to it. The default is the source's name followed by `file_suffix`."""
    session = host.session

    def ask_path(text: str, error: str = "") -> None:
        help_text = "The extension sets the format: .csv, .parquet, .jsonl, .xlsx or .html."
        host.open_screen(
            Dialog("Export to", text=text, help=help_text, error=error, on_submit=start_export, select_text=not error)
        )

    def start_export(text: str, overwrite: bool = False) -> None:
        path = Path(_expand_home(text.strip()))
        session.task_worker.submit(
            lambda job: exporter(path, job, overwrite),
            lambda description: session.notify_user(f"Wrote {description}"),
            on_error=partial(handle_error, text),
        )

    def handle_error(text: str, error: BasketuiError) -> None:
        if isinstance(error, OutputExistsError):
            rename = Choice("Choose another name", partial(ask_path, text))
            overwrite = Choice("Replace it", partial(start_export, text, overwrite=True))
            host.open_screen(create_menu(f"{text} exists", [rename, overwrite]))
        else:
            ask_path(text, str(error))

    source_name = Path(session.snapshot.dataset.require_baskets().source.name).name
    ask_path(f"{source_name.split('.')[0].strip('*?<> ') or 'baskets'}-{file_suffix}")
