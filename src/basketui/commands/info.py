"""The `info` command, and the descriptions of how a source was read that other commands print as notes."""

from typing import Any, override

lazy import polars as pl

from basketui.commands.base import TableCommand, TerminalLayout
from basketui.formatting import escape_control_characters, format_quantity
from basketui.options.groups import ResourceOptions
from basketui.options.reading import ReadOptions
from basketui.options.roles import ROLE_NAMES
from basketui.options.settings import Settings, format_arguments
lazy from basketui.data.baskets import Baskets
lazy from basketui.job import Job


class InfoCommand(TableCommand):
    name = "info"
    summary = "Show how a file is read, and what is dropped or merged."
    details = "The layout and the column roles are inferred. The input options override them."
    examples = ("basketui info receipts.parquet", "basketui info receipts.parquet --item category --format jsonl")
    option_groups = (ReadOptions, ResourceOptions)
    terminal_layout = TerminalLayout.LOAD_REPORT
    report_title = "Info"

    @override
    def compute_table(self, baskets: Baskets, settings: Settings, job: Job) -> pl.DataFrame:
        return pl.DataFrame([build_source_info(baskets)])


INFO_COMMAND = InfoCommand()


def build_source_info(baskets: Baskets) -> dict[str, Any]:
    """Return the output fields of `info`, as JSON values."""
    source = baskets.source
    read_options = source.read_options.get_non_defaults()
    return {
        "layout": source.read_options.layout,
        "baskets": len(baskets),
        "items": baskets.items.height,
        "lines": source.report.line_count,
        "source": escape_control_characters(source.name),
        "format": source.format,
        "columns": source.columns,
        "roles": {role: read_options.get(role) or None for role in ROLE_NAMES},
        "guessed": sorted(source.inferred_options),
        "levels": source.levels,
        "report": source.report.to_dict(),
    }


def list_load_notes(baskets: Baskets) -> list[str]:
    """Return notes on the size of the source, the inferred options, and the lines that were dropped or merged."""
    source = baskets.source
    basket_count = format_quantity(len(baskets), "basket")
    item_count = format_quantity(baskets.items.height, "item")
    line_count = format_quantity(source.report.line_count, "line")
    summary = f"{source.name}: {basket_count} of {item_count}, from {line_count}."
    return [summary, *describe_inferred_options(baskets), *source.report.notes]


def describe_inferred_options(baskets: Baskets) -> list[str]:
    """Return a note that lists the inferred read options as command-line arguments, if there are any."""
    source = baskets.source
    read_options = source.read_options.get_non_defaults()
    inferred = {name: value for name, value in read_options.items() if name in source.inferred_options}
    return [f"Inferred: {format_arguments(inferred)}"] if inferred else []
