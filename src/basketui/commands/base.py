"""The base classes of commands, the result of their mining stage, and their views in the application."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar, Self

lazy import polars as pl

from basketui.errors import InputError
from basketui.formatting import find_close_matches, join_words
from basketui.options.groups import FindingOptions, PruningOptions, ResourceOptions, SelectionOptions, Thresholds
from basketui.options.reading import ReadOptions
from basketui.options.settings import Settings, format_arguments
from basketui.options.types import Option, OptionGroup, OptionValue, list_arguments
lazy from basketui.data.baskets import Baskets
lazy from basketui.export.tables import ExportDescription
lazy from basketui.job import Job
lazy from basketui.results import MinedResults, Results
lazy from basketui.rules.diagnostics import ThresholdAdvice
lazy from basketui.rules.filters import SelectedRows
lazy from basketui.validation.holdout import HoldoutSplit

COMMON_OPTION_GROUPS = (ReadOptions, Thresholds, SelectionOptions, ResourceOptions)

# A dataclass evaluates its annotations, which would trigger these lazy imports. An alias is not evaluated.
type _Results = Results
type _MinedResults = MinedResults
type _HoldoutSplit = HoldoutSplit
type _ThresholdAdvice = ThresholdAdvice


class TerminalLayout(Enum):
    """How `--format table` presents a command's result."""

    TABLE = auto()
    RULE_DETAILS = auto()  # One rule: a sentence, its contingency table, and the calculation of each measure.
    LOAD_REPORT = auto()  # How the source was read. The other layouts print this to standard error.


@dataclass(frozen=True)
class MiningResult:
    """The output of `MiningCommand.mine_rows`, before any filter."""

    results: _Results
    thresholds: Thresholds  # As applied, with an automatic minimum support filled in.
    notes: Sequence[str] = ()
    split: _HoldoutSplit | None = None
    advice: _ThresholdAdvice | None = None  # Why `results` is empty. Its text is also the last note.
    lattice: _MinedResults | None = None  # The itemsets or sequential patterns that `results` comes from.

    def with_advice(self, advice: ThresholdAdvice) -> Self:
        suggestion = f" Try {format_arguments(advice.suggested_options)}." if advice.suggested_options else ""
        return replace(self, notes=[*self.notes, advice.reason + suggestion], advice=advice)


class Command:
    """The name, help and options of a command. To add one, subclass `MiningCommand` or `TableCommand`."""

    name: ClassVar[str]
    summary: ClassVar[str]
    details: ClassVar[str]
    examples: ClassVar[Sequence[str]]
    option_groups: ClassVar[Sequence[type[OptionGroup]]]
    unused_options: ClassVar[Set[str]] = frozenset()  # Options of those groups that the command does not offer.
    default_thresholds: ClassVar[Thresholds] = Thresholds()
    terminal_layout: ClassVar[TerminalLayout] = TerminalLayout.TABLE
    report_title: ClassVar[str] = ""  # The heading of an HTML report. The default is the plural of `Results.kind`.
    row_noun: ClassVar[str] = ""  # The default is `Results.kind`.
    explanatory_measures: ClassVar[Sequence[str]] = ()  # Added to tables and reports, to explain the row order.

    @cached_property
    def options_by_group(self) -> Mapping[type[OptionGroup], Mapping[str, Option]]:
        return {
            group: {name: option for name, option in group.get_options().items() if name not in self.unused_options}
            for group in self.option_groups
        }

    @cached_property
    def options(self) -> Mapping[str, Option]:
        return {name: option for options in self.options_by_group.values() for name, option in options.items()}

    def create_settings(self, source: str | None, values: Mapping[str, object]) -> Settings:
        """Parse the option `values` of a new run. An option that this command does not offer is an InputError."""
        self._check_option_names(values.keys(), self.options.keys())
        return self.update_settings(Settings(source, thresholds=self.default_thresholds), **values)

    def update_settings(self, settings: Settings, /, **values: object) -> Settings:
        """Return `settings` with `values` parsed and set. Unused options are allowed, since views share settings."""
        self._check_option_names(values.keys(), self.options.keys() | self.unused_options)
        for group_type in self.option_groups:
            settings = settings.with_group(settings.get_group(group_type).with_known_options(values))
        return settings

    def get_non_defaults(self, settings: Settings) -> dict[str, OptionValue]:
        """Return this command's options that differ from their default, as JSON values."""
        groups = [settings.get_group(group_type).get_non_defaults() for group_type in self.option_groups]
        return {name: value for group in groups for name, value in group.items() if name in self.options}

    def get_sort_measure(self, settings: Settings) -> str | None:
        """Return the measure that orders the rows, or None for `Results.default_sort`."""
        return settings.selection.sort

    def format_command_line(self, settings: Settings) -> str:
        """Return the shell command that runs this command with `settings`."""
        source = settings.source or "SOURCE"
        if source.startswith("-") and source != "-":  # It would be parsed as an option.
            source = f"./{source}"
        return shlex.join(["basketui", self.name, source, *list_arguments(self.get_non_defaults(settings))])

    def describe_export(self, baskets: Baskets, settings: Settings, notes: Sequence[str] = ()) -> ExportDescription:
        """Build an export's metadata. Inferred read options are explicit, so stored roles cannot change a rerun."""
        source = baskets.source
        explicit_settings = replace(settings, source=settings.source or source.location, reading=source.read_options)
        return ExportDescription(
            settings=settings,
            command_line=self.format_command_line(explicit_settings),
            options=self.get_non_defaults(explicit_settings),
            title=self.report_title,
            row_noun=self.row_noun,
            sort_measure=self.get_sort_measure(settings),
            explanatory_measures=self.explanatory_measures,
            notes=notes,
        )

    def _check_option_names(self, names: Set[str], valid_names: Set[str]) -> None:
        if unknown_names := names - valid_names:
            name = min(unknown_names)
            matches = find_close_matches(name, self.options)
            suggestion = f" Try {join_words(matches, 'or')}." if matches else ""
            raise InputError(f'{self.name} has no option "{name}".{suggestion}')


class TableCommand(Command, ABC):
    """A command whose result is a small data frame, which is not filtered, marked or sorted."""

    # The terminal title and the formatter of each numeric column, by name. Other columns are shown as text.
    column_formats: ClassVar[Mapping[str, tuple[str, Callable[[float], str]]]] = frozendict()

    @abstractmethod
    def compute_table(self, baskets: Baskets, settings: Settings, job: Job) -> pl.DataFrame: ...


class MiningCommand(Command, ABC):
    """A command whose result is a list of itemsets, rules or patterns. `pipeline` calls its methods in order."""

    has_lattice: ClassVar[bool] = False  # Whether `mine_rows` sets `lattice`. Its partial results are then lattices.
    counts_marked_rules: ClassVar[bool] = False  # Whether `--marked` with no minimum support counts instead of mining.

    @property
    def mining_groups(self) -> Sequence[type[OptionGroup]]:
        """The option groups that `mine_rows` reads, besides the thresholds and the resources."""
        excluded_groups = (*COMMON_OPTION_GROUPS, PruningOptions, FindingOptions)
        return tuple(group_type for group_type in self.option_groups if group_type not in excluded_groups)

    @abstractmethod
    def mine_rows(self, baskets: Baskets, settings: Settings, job: Job) -> MiningResult: ...

    def mine_dry_run(self, baskets: Baskets, settings: Settings, job: Job) -> MiningResult | None:
        """Mine with `settings` that no itemset passes, to validate measure names first. Return None to skip that."""
        return self.mine_rows(baskets, settings, job)

    def prune_rows(self, results: Results, settings: Settings, job: Job) -> SelectedRows:
        """Drop rows before the user's filters. This may be slow: the application caches its result."""
        return SelectedRows(results, [])

    def reduce_rows(self, selected: SelectedRows, settings: Settings, job: Job) -> SelectedRows:
        """Drop rows after the user's filters. This must be fast: the application runs it on each keystroke."""
        return selected

    def resolve_settings(self, settings: Settings, mined: MiningResult) -> Settings:
        """Return the settings that reproduce `mined`, with an automatic minimum support filled in."""
        if settings.thresholds.is_automatic and not mined.thresholds.is_automatic:
            return replace(settings, thresholds=mined.thresholds)
        return settings

    def get_mining_key(self, settings: Settings) -> Hashable:
        """Return a key that is equal for two runs if they mine the same rows from the same baskets."""
        without_later_stages = replace(
            settings,
            holdout=replace(settings.holdout, holds=False),
            sequences=replace(settings.sequences, no_reorders=False),
            selection=SelectionOptions(filter=settings.selection.filter),
        )
        groups = tuple(without_later_stages.get_group(group_type) for group_type in self.mining_groups)
        # A subclass that inherits `mine_rows` shares its keys with the base class.
        return type(self).mine_rows, settings.thresholds, settings.resources, groups


@dataclass(frozen=True, eq=False)
class View:
    """An entry of the application's view menu: a command, with preset options and columns."""

    title: str  # Also the view's key in the store.
    command: MiningCommand
    row_noun: str
    help: str
    default_columns: tuple[str, ...]
    threshold_group: str  # An arbitrary key. Views with the same key share their thresholds.
    fixed_options: Mapping[str, object] = frozendict()  # What distinguishes it from the command's other views.
    initial_options: Mapping[str, object] = frozendict()

    def create_settings(self) -> Settings:
        return self.command.update_settings(Settings(), **{**self.initial_options, **self.fixed_options})
