"""The click options, help page and shell completion of a `Command`. Values stay text until the command parses them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, get_args

import click

from basketui.commands.base import Command
from basketui.errors import BasketuiError
from basketui.formatting import escape_control_characters
from basketui.options import groups, types
from basketui.options.reading import ReadOptions
from basketui.options.types import FLAG_TYPE, Option, OptionGroup, ValueType, format_flag
lazy from basketui.data.loader import preview_source

type _Completer = Callable[[click.Context, click.Parameter, str], list[Any]]
type _Section = Literal["Options", "Thresholds", "Selection", "Hold-out", "Output", "Input", "Mining", "General"]

_complete_file: _Completer = click.Path().shell_complete
_MAX_FLAG_COLUMN_WIDTH = 26
# The options of any other group are listed under "Options". `--help` shows the sections in the order of `_Section`.
_SECTIONS_BY_GROUP: Mapping[type[OptionGroup], _Section] = {
    groups.Thresholds: "Thresholds",
    groups.SelectionOptions: "Selection",
    groups.PruningOptions: "Selection",
    groups.HoldoutOptions: "Hold-out",
    ReadOptions: "Input",
    groups.MinerOptions: "Mining",
    groups.ResourceOptions: "Mining",
}


class _SectionOption(click.Option):
    def __init__(self, section: _Section, *declarations: str, **attributes: Any) -> None:
        super().__init__(declarations, **attributes)
        self.section = section


class ClickCommand(click.Command):
    """A `Command` as click sees it: SOURCE, `--demo`, the command's options, and `output_options`."""

    def __init__(self, command: Command, callback: Callable[..., Any], output_options: Sequence[click.Option]) -> None:
        source = click.Argument(["sources"], nargs=-1, metavar="SOURCE", shell_complete=_complete_file)
        command_options = [
            _create_option(_SECTIONS_BY_GROUP.get(group_type, "Options"), name, option)
            for group_type, options in command.options_by_group.items()
            for name, option in options.items()
        ]
        demo = _SectionOption("Input", "--demo", is_flag=True, help="Use the bundled sample as SOURCE.")
        parameters = [source, *command_options, demo, *output_options]
        help_text = f"{command.summary}\n\n{command.details}"
        super().__init__(command.name, callback=callback, params=parameters, help=help_text, short_help=command.summary)
        self._examples = command.examples

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(self._examples, formatter)
        records_by_section: dict[_Section, list[tuple[str, str]]] = {name: [] for name in get_args(_Section.__value__)}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                section = parameter.section if isinstance(parameter, _SectionOption) else "General"
                records_by_section[section].append(record)
        for section, records in records_by_section.items():
            if records:
                with formatter.section(section):
                    formatter.write_dl(records, col_max=_MAX_FLAG_COLUMN_WIDTH)


def write_examples(examples: Sequence[str], formatter: click.HelpFormatter) -> None:
    """Write `examples` without wrapping, so that each can be copied."""
    with formatter.section("Examples"):
        for example in examples:
            formatter.write(f"  {example}\n")


def _create_option(section: _Section, name: str, option: Option) -> _SectionOption:
    create = partial(_SectionOption, section, format_flag(name), name, help=option.help)
    value_type = option.value_type
    if value_type is FLAG_TYPE:
        return create(is_flag=True)
    return create(metavar=value_type.metavar, multiple=option.is_repeatable, shell_complete=_get_completer(value_type))


def _get_completer(value_type: ValueType) -> _Completer | None:
    if value_type.choices:
        return click.Choice(value_type.choices).shell_complete
    if value_type in (types.COLUMN_TYPE, types.COLUMN_OR_SQL_TYPE):
        return _complete_column
    return _complete_file if value_type == types.FILE_TYPE else None


def _complete_column(context: click.Context, _parameter: click.Parameter, prefix: str) -> list[Any]:
    """Complete a column name of the SOURCE on the command line. Names with control characters are omitted."""
    sources = context.params.get("sources") or context.args
    if not sources or sources[0] == "-":
        return []
    try:
        columns = preview_source(sources[0], ReadOptions()).columns
    except BasketuiError:
        return []
    return [name for name in columns if name.startswith(prefix) and name == escape_control_characters(name)]


_FORMAT_TYPE = click.Choice(["table", "csv", "jsonl"], case_sensitive=False)
_FORMAT_HELP = "Output format (default: table on a terminal, otherwise csv)."
_OUTPUT_HELP = "Write to a .csv, .parquet, .jsonl, .xlsx or .html file."
OUTPUT_OPTIONS = (
    _SectionOption("Output", "--format", type=_FORMAT_TYPE, metavar="table|csv|jsonl", help=_FORMAT_HELP),
    _SectionOption("Output", "-o", "--output", metavar="FILE", shell_complete=_complete_file, help=_OUTPUT_HELP),
    _SectionOption("Output", "-q", "--quiet", is_flag=True, help="Hide notes and progress, but not warnings."),
)
APPLICATION_OPTIONS = (_SectionOption("Output", "--ascii", "ascii_only", is_flag=True, help="Draw in ASCII only."),)
