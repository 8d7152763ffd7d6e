"""The `basketui` program, from its arguments to an exit code. Nothing heavy is imported before a command runs."""

import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

from basketui.cli.options import APPLICATION_OPTIONS, OUTPUT_OPTIONS, ClickCommand, write_examples
from basketui.cli.output import SIGNAL_EXIT_CODE_BASE, StderrReporter, print_message, run_command, run_interruptibly
from basketui.commands.base import Command
from basketui.commands.registry import COMMANDS, EXPLORE_COMMAND
from basketui.errors import BasketuiError, InputError, OverBudgetError
from basketui.formatting import find_close_matches, join_words
from basketui.version import __version__
lazy from basketui.crash_log import log_crash
lazy from basketui.data.table import find_files
lazy from basketui.tui.launch import run_application

_INTERNAL_ERROR_EXIT_CODE = 1
_PROGRAM_FLAGS = ("-h", "--help", "--version")
_PROGRAM_HELP = """Market basket analysis: explore association rules, and check every count against the source.

With no command, the application opens on SOURCE, or on a file picker. `basketui explore --help` lists its options.
SOURCE is a file of transactions, a directory, a quoted glob, or - for standard input."""
PROGRAM_EXAMPLES = (
    "basketui --demo",
    "basketui receipts.parquet",
    "basketui findings receipts.parquet -o report.html",
    "basketui rules receipts.parquet --min-support 1% --min-confidence 50%",
)


class _ProgramGroup(click.Group):
    """The commands of the registry, with `explore` as the default. Each click command is built on demand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return _create_click_command(COMMANDS[cmd_name])
        return super().get_command(ctx, cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["help"] and not os.access("help", os.F_OK):  # `basketui help [COMMAND]`
            args = [*args[1:2], "--help"]
        has_command = bool(args) and args[0] in (*self.list_commands(ctx), *_PROGRAM_FLAGS)
        is_completing_command = ctx.resilient_parsing and not args
        if not has_command and not is_completing_command:
            args = [EXPLORE_COMMAND.name, *args]
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        completions = super().shell_complete(ctx, incomplete)
        if incomplete.startswith("-"):
            return [*completions, *_create_click_command(EXPLORE_COMMAND).shell_complete(ctx, incomplete)]
        return completions or [CompletionItem(incomplete, type="file")]

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write("Usage: basketui [SOURCE] [OPTIONS]\n       basketui COMMAND SOURCE [OPTIONS]\n")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(PROGRAM_EXAMPLES, formatter)
        # `format_commands` would build the options of every command, only to read its summary.
        summaries = [(name, command.summary) for name, command in COMMANDS.items()]
        summaries += [(name, command.get_short_help_str()) for name, command in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(summaries)
        click.Command.format_options(self, ctx, formatter)


program = _ProgramGroup(
    "basketui",
    help=_PROGRAM_HELP,
    epilog="Exit codes: 0 success, 1 internal error, 2 invalid input or options, 3 memory budget exceeded.",
    no_args_is_help=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
click.version_option(__version__, message="basketui %(version)s")(program)


@program.command("completion", short_help="Print the shell completion script.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def print_completion_script(shell: str) -> None:
    """Print the shell completion script.

    \b
    In ~/.bashrc:                    eval "$(basketui completion bash)"
    In ~/.zshrc:                     eval "$(basketui completion zsh)"
    In ~/.config/fish/config.fish:   basketui completion fish | source
    """
    if completion_class := get_completion_class(shell):
        click.echo(completion_class(program, {}, "basketui", "_BASKETUI_COMPLETE").source())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the program, and return its exit code."""
    # Python sets a stream to None if the parent process closed it.
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    try:
        return int(program.main(arguments, "basketui", standalone_mode=False) or 0)
    except click.ClickException as error:
        print_message(f"basketui: {' '.join(error.format_message().split())}")
        return InputError.exit_code
    except BasketuiError as error:
        print_message(f"basketui: {error}")
        return error.exit_code
    except MemoryError:
        print_message("basketui: The machine ran out of memory. Try a higher --min-support, or a lower --memory.")
        return OverBudgetError.exit_code
    except click.Abort, KeyboardInterrupt:
        return SIGNAL_EXIT_CODE_BASE + signal.SIGINT
    except SystemExit:
        raise
    except BaseException as error:  # polars' PanicException is not an Exception.
        print_message(log_crash(error))
        return _INTERNAL_ERROR_EXIT_CODE


def _create_click_command(command: Command) -> ClickCommand:
    if command is EXPLORE_COMMAND:
        return ClickCommand(command, _start_application, APPLICATION_OPTIONS)
    return ClickCommand(command, partial(_start_query, command), OUTPUT_OPTIONS)


def _start_application(sources: Sequence[str], demo: bool, ascii_only: bool, **values: object) -> int:
    if sources:
        _check_source_exists(sources[0])
    settings = EXPLORE_COMMAND.create_settings(_resolve_source(sources, demo), _drop_absent_options(values))
    return run_application(settings, ascii_only=ascii_only, then_exit=True)


def _start_query(command: Command, sources: Sequence[str], demo: bool, quiet: bool, **values: Any) -> None:
    output_format = values.pop("format")
    output = values.pop("output")
    source = _resolve_source(sources, demo)
    if source is None:
        raise InputError(f"{command.name} needs a SOURCE or --demo. See basketui {command.name} --help.")
    settings = command.create_settings(source, _drop_absent_options(values))
    reporter = StderrReporter(settings.resources, quiet)
    run_interruptibly(partial(run_command, command, settings, output_format, output, reporter), reporter)


def _drop_absent_options(values: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value not in (None, False, ())}


def _resolve_source(sources: Sequence[str], demo: bool) -> str | None:
    """Return the one SOURCE argument, the path of the sample for `--demo`, or None if there is neither."""
    if len(sources) > 1 or (sources and demo):
        second = "--demo" if demo else f'"{sources[1]}"'
        raise InputError(f'Give one SOURCE, not "{sources[0]}" and {second}. Quote a glob or a name with spaces.')
    if not demo:
        return sources[0] if sources else None
    package_directory = Path(__file__).parents[1]
    wheel_path = package_directory / "receipts.parquet"
    checkout_path = package_directory.parents[1] / "sample_data" / wheel_path.name
    return str(wheel_path if wheel_path.exists() else checkout_path)


def _check_source_exists(argument: str) -> None:
    """Raise InputError if `argument` is not a source. A mistyped command must not open the application."""
    is_glob = any(character in argument for character in "*?[")
    if argument == "-" or is_glob or os.access(Path(argument).expanduser(), os.F_OK):
        return
    if argument in COMMANDS:
        raise InputError(f"The command comes before its options: basketui {argument} SOURCE [OPTIONS].")
    if "." in argument or "/" in argument:
        find_files(argument)  # Raises an InputError that suggests similar file names.
    matches = find_close_matches(argument, COMMANDS, limit=2)
    suggestion = f"Try basketui {join_words(matches, 'or')}." if matches else "See basketui --help."
    raise InputError(f'There is no command or file "{argument}". {suggestion}')
