"""The Python API: one function per command. `import basketui` imports this module, so whatever needs polars is lazy.

Notes go to the `basketui` logger. Inferred options and dropped lines are INFO. Whatever affects the interpretation of
a result, such as an automatic minimum support, is WARNING.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any, Literal
lazy import logging

lazy import polars as pl

from basketui.commands.base import Command
from basketui.commands.frequent_patterns import (
    FINDINGS_COMMAND,
    ITEMSETS_COMMAND,
    RULES_COMMAND,
    SEQUENCES_COMMAND,
    SWEEP_COMMAND,
)
from basketui.commands.info import INFO_COMMAND, build_source_info, list_load_notes
from basketui.commands.registry import EXPLORE_COMMAND
from basketui.commands.targeted_queries import CHECK_COMMAND, CONTRAST_COMMAND, RECOMMEND_COMMAND, TOP_COMMAND
from basketui.errors import InputError
from basketui.formatting import escape_control_characters, join_words
from basketui.job import Job
from basketui.options.settings import Settings
lazy from basketui.commands.pipeline import apply_cluster_option, load_baskets, run_query
lazy from basketui.data.baskets import Baskets
lazy from basketui.export.files import resolve_output_path
lazy from basketui.tui.launch import run_application

__all__ = ["explore", "info", "load"]
__all__ += ["find_findings", "find_itemsets", "find_rules", "find_sequences", "findings", "sweep"]
__all__ += ["check", "contrast", "recommend", "top"]

type _Path = str | os.PathLike[str]
type Data = Baskets | _Path | pl.DataFrame | pl.LazyFrame | Iterable[Iterable[Any]] | Any
type Threshold = float | Fraction | str | None
type ClassWeights = Mapping[Any, float | Fraction | str] | Iterable[str] | None
type Length = int | Literal["any"]
type Items = str | int | Iterable[str | int]


def _document_options[Function: Callable[..., object]](command: Command) -> Callable[[Function], Function]:
    """Return a decorator that appends the options of `command` to a function's docstring."""

    def append_options(function: Function) -> Function:
        lines = [(function.__doc__ or "").rstrip(), "", "Keyword arguments:"]
        for name, option in command.options.items():
            metavar = f" ({option.value_type.metavar})" if option.value_type.metavar else ""
            lines.append(f"    {name}{metavar}: {option.help}")
        function.__doc__ = "\n".join(lines)
        return function

    return append_options


@_document_options(INFO_COMMAND)
def load(data: Data, **options: Any) -> Baskets:
    """Read baskets (transactions) once, for any number of queries. Options that are not given are inferred.

    `data` is a path or a glob, a polars, pandas or Arrow table, or a list of lists. `info` shows what was inferred.

    >>> load([["tea", "jam"], ["tea"]])
    <2 baskets of 2 items>
    """
    return _open_data(data, _create_settings(INFO_COMMAND, data, options))


@_document_options(INFO_COMMAND)
def info(data: Data, **options: Any) -> dict[str, Any]:
    """Describe how `data` is read: `layout`, `baskets`, `items`, `lines`, the column `roles` and the `report`."""
    return build_source_info(load(data, **options))


@_document_options(ITEMSETS_COMMAND)
def find_itemsets(
    data: Data,
    *,
    min_support: Threshold = None,
    min_count: int | None = None,
    max_length: Length | None = None,
    kind: Literal["frequent", "closed", "maximal"] = "frequent",
    **options: Any,
) -> pl.DataFrame:
    """Mine frequent, closed or maximal itemsets, sorted by count. The columns are `items`, `count` and `support`.

    >>> find_itemsets([["tea", "jam"], ["tea"]], min_count=1).rows()
    [(['tea'], 2, 1.0), (['jam'], 1, 0.5), (['jam', 'tea'], 1, 0.5)]
    """
    options.update(min_support=min_support, min_count=min_count, max_length=max_length, kind=kind)
    return _run_command(ITEMSETS_COMMAND, data, **options)


@_document_options(RULES_COMMAND)
def find_rules(
    data: Data,
    *,
    min_support: Threshold = None,
    min_count: int | None = None,
    min_confidence: Threshold = None,
    min_lift: Threshold = None,
    max_length: Length | None = None,
    max_consequent: Length = 1,
    **options: Any,
) -> pl.DataFrame:
    """Mine every association rule that passes the thresholds, sorted by lift.

    Thresholds are inclusive and exact: 0.07 means 7/100. The columns are `antecedent`, `consequent`, `count`,
    `antecedent_count`, `consequent_count`, `support`, `confidence`, `lift`, `leverage` and `conviction`, then any
    requested `measures`.

    >>> find_rules([["tea", "jam"], ["tea"]], min_count=1, min_confidence=1)["antecedent", "consequent"].rows()
    [(['jam'], ['tea'])]
    """
    options.update(min_support=min_support, min_count=min_count, min_confidence=min_confidence, min_lift=min_lift)
    return _run_command(RULES_COMMAND, data, max_length=max_length, max_consequent=max_consequent, **options)


@_document_options(FINDINGS_COMMAND)
def find_findings(
    data: Data, *, min_support: Threshold = None, min_count: int | None = None, holdout: Any = None, **options: Any
) -> pl.DataFrame:
    """Find the most interesting rules, one per family, sorted by extra baskets. The columns are those of `find_rules`.

    `measures=["adjusted_lift", "extra_baskets"]` adds the measures by which they are selected and ranked.
    """
    options.update(min_support=min_support, min_count=min_count, holdout=holdout)
    return _run_command(FINDINGS_COMMAND, data, **options)


findings = find_findings


@_document_options(CHECK_COMMAND)
def check(data: Data, if_: Items = (), then: Items = (), **options: Any) -> pl.DataFrame:
    """Count one rule from the source lines, whatever its support. Items are given by key or by name.

    >>> check([["tea", "jam"], ["tea"]], if_="tea", then="jam")["confidence"].item()
    0.5
    """
    antecedent = options.pop("if", if_)  # The command line's spelling, passed as **{"if": ...}.
    return _run_command(CHECK_COMMAND, data, if_=antecedent, then=then, **options)


@_document_options(SWEEP_COMMAND)
def sweep(data: Data, *, min_confidence: Threshold = None, **options: Any) -> pl.DataFrame:
    """Count the `itemsets` and `rules`, and measure the `seconds` of mining, over a range of minimum supports."""
    return _run_command(SWEEP_COMMAND, data, min_confidence=min_confidence, **options)


@_document_options(TOP_COMMAND)
def top(
    data: Data, k: int | None = None, by: Literal["leverage", "lift"] | None = None, **options: Any
) -> pl.DataFrame:
    """Find the exact top-`k` rules, with no minimum support. The columns are those of `find_rules`."""
    return _run_command(TOP_COMMAND, data, k=k, by=by, **options)


@_document_options(CONTRAST_COMMAND)
def contrast(
    data: Data, by: str, *, min_difference: Threshold = None, class_weight: ClassWeights = None, **options: Any
) -> pl.DataFrame:
    """Find contrast sets: itemsets whose support differs between the groups of the column or SQL expression `by`.

    With `class_weight`, such as `{"Yes": 1, "No": 0}`, find the itemsets that most raise the mean class weight.
    """
    options.update(by=by, min_difference=min_difference, class_weight=class_weight)
    return _run_command(CONTRAST_COMMAND, data, **options)


@_document_options(SEQUENCES_COMMAND)
def find_sequences(
    data: Data,
    *,
    min_support: Threshold = None,
    min_count: int | None = None,
    max_length: Length | None = None,
    min_gap: int | str | None = None,
    max_gap: int | str | None = None,
    rules: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """Mine sequential patterns, with the columns `sequence`, `count` and `support`, or else sequential `rules`.

    `data` has customer and time columns, or is an SPMF file, or is a list of sequences of items or of lists of items.
    """
    options.update(min_support=min_support, min_count=min_count, max_length=max_length)
    return _run_command(SEQUENCES_COMMAND, data, min_gap=min_gap, max_gap=max_gap, rules=rules, **options)


@_document_options(RECOMMEND_COMMAND)
def recommend(data: Data, have: Items, *, limit: int | None = None, **options: Any) -> pl.DataFrame:
    """Recommend items for the basket `have`. Each appears once, as the `consequent` of its best rule."""
    return _run_command(RECOMMEND_COMMAND, data, have=have, limit=limit, **options)


@_document_options(EXPLORE_COMMAND)
def explore(data: Data | None = None, *, ascii: bool = False, **options: Any) -> None:
    """Open the application on `data`, or on a file picker, and return when it is closed."""
    settings = _create_settings(EXPLORE_COMMAND, data, options)
    is_in_memory = data is not None and not isinstance(data, str | os.PathLike)  # The application loads a path itself.
    run_application(settings, _open_data(data, settings) if is_in_memory else None, ascii)


def _run_command(command: Command, data: Data, /, output: _Path | None = None, **options: object) -> pl.DataFrame:
    """Run `command`, and also export the result if an `output` path is given."""
    settings = _create_settings(command, data, options)
    output_path = resolve_output_path(output, settings) if output else None
    job = Job(settings.resources.memory, settings.resources.threads)
    result = run_query(command, _open_data(data, settings, job), settings, job, include_marks=bool(output_path))
    _log_notes(logging.WARNING, result.notes)
    _log_notes(logging.INFO, [result.summary])
    if output_path:
        result.write_file(output_path, job)
    return result.to_frame(job)


def _create_settings(command: Command, data: Data, options: Mapping[str, object]) -> Settings:
    """Parse `options`. Loaded baskets keep their own read options, which `options` may repeat but not change."""
    if not isinstance(data, Baskets):
        return command.create_settings(os.fspath(data) if isinstance(data, str | os.PathLike) else None, options)
    settings = command.create_settings(data.source.location, options)
    read_options = data.source.read_options
    given = {name: value for name, value in options.items() if name in read_options.get_options() and value is not None}
    if read_options.with_options(**given) != read_options:
        raise InputError(f"These baskets are already loaded. Pass {join_words(list(given))} to basketui.load instead.")
    return settings.with_group(read_options)


def _open_data(data: Data, settings: Settings, job: Job | None = None) -> Baskets:
    if isinstance(data, Baskets):
        return apply_cluster_option(data, settings.miner.cluster)
    job = job or Job(settings.resources.memory, settings.resources.threads)
    baskets, notes = load_baskets(data, settings.reading, job, cluster=settings.miner.cluster)
    _log_notes(logging.INFO, list_load_notes(baskets))
    _log_notes(logging.WARNING, [*notes, *baskets.source.report.warnings])
    return baskets


def _log_notes(level: int, notes: Iterable[str]) -> None:
    for note in notes:
        logging.getLogger("basketui").log(level, "%s", escape_control_characters(note))
