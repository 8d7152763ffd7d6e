"""The base class of every kind of result, so that filters, sorting, marks and export are written once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from basketui.arrays import BoolArray, Int64Array, IntArray
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.formatting import find_close_matches, format_count, format_percent, format_quantity, join_words
from basketui.job import Job
from basketui.options.types import UNLIMITED_LENGTH

type Entry = tuple[tuple[int, ...], ...]
"""The item ids that identify one row: (items,), (antecedent, consequent), or the steps of a sequence."""
type Side = Literal["any", "if", "then"]

_STREAMING_MIN_ROWS = 50_000  # streaming is faster from here, since it keeps intermediate columns in the CPU cache


@dataclass(frozen=True)
class Measure[R: Results = Any]:
    """A column that can be shown, sorted by, filtered on and exported, for results of class `R`."""

    name: str
    title: str
    help: str
    build_expression: Callable[[int], pl.Expr]  # takes `Results.total_count`; reads the columns of `Results.frame`
    format_value: Callable[[Any], str]
    formula: str = ""  # a template over {n}, {a}, {c} and {N}; the drill-down lists each measure that has one
    smaller_is_better: bool = False
    add_columns: Callable[[R, Job], Results] | None = None  # adds the expression's inputs, if counts are not enough
    heading: str = ""  # replaces `title` in printed tables and reports


def define_column_measure[R: Results = Any](
    name: str,
    title: str,
    help: str,
    format_value: Callable[[Any], str],
    add_columns: Callable[[R, Job], R] | None = None,
    smaller_is_better: bool = False,
) -> Measure[R]:
    """Define a measure that is the column `name` of the frame, which `add_columns` adds if it is given."""
    return Measure(name, title, help, lambda _: pl.col(name), format_value, "", smaller_is_better, add_columns)


def index_measures[R: Results = Any](*measures: Measure[R]) -> dict[str, Measure[R]]:
    return {measure.name: measure for measure in measures}


def divide_exactly(numerator: pl.Expr, denominator: pl.Expr | int) -> pl.Expr:
    """Return the correctly rounded quotient."""
    numerator = numerator.cast(pl.Float64)
    if isinstance(denominator, pl.Expr):
        return numerator / denominator.cast(pl.Float64)
    # polars divides by a constant as x × (1/c), which makes 7/100 differ from 0.07. So broadcast it to a column.
    return numerator / (numerator * 0 + denominator)


COUNT_MEASURE = define_column_measure("count", "Baskets", "The number of baskets with every item.", format_count)
SUPPORT_MEASURE: Measure[Results] = Measure(
    "support",
    "Support",
    "The fraction of all baskets that contain every item.",
    lambda total: divide_exactly(pl.col("count"), total),
    format_percent,
    "{n} / {N}",
)


@dataclass(frozen=True, eq=False)
class Results(ABC):
    """Rows of ids and counts. Item names are joined only to the rows that are shown or exported.

    As mined, the row order depends on the data alone, never on the algorithm or the number of threads.
    """

    baskets: Baskets
    frame: pl.DataFrame
    is_complete: bool = field(default=True, kw_only=True)
    """False for the partial results that a miner publishes, and for rows derived from those. Export refuses them."""

    kind: ClassVar[str]  # The singular noun for a row. It is part of the key of a stored mark.
    default_sort: ClassVar[str] = "count"

    def __len__(self) -> int:
        return self.frame.height

    @property
    def total_count(self) -> int:
        """The denominator of support: the number of baskets, or of sequences."""
        return len(self.baskets)

    @property
    def measures(self) -> Mapping[str, Measure[Self]]:
        return {"count": COUNT_MEASURE, "support": SUPPORT_MEASURE}

    @property
    def output_fields(self) -> Sequence[str]:
        """The names of the measures that every output of these rows includes."""
        return ("count", "support")

    @property
    def group_measures(self) -> Sequence[str]:
        """For results that compare groups of baskets, the name of the measure to show for each group."""
        return ()

    @cached_property
    def filter_mask_cache(self) -> dict[Hashable, BoolArray]:
        """The row mask of each term of the latest filter, so that a keystroke evaluates only the term it changes."""
        return {}

    @abstractmethod
    def build_name_columns(self) -> dict[str, pl.Series]:
        """Return the leading columns of `to_table`: lists of item names, of type `baskets.item_name_dtype`."""

    @abstractmethod
    def to_entries(self) -> list[Entry]:
        """Return each row's item ids as Python values. This is slow, so select a page with `take_rows` first."""

    @abstractmethod
    def contains_any(self, item_mask: BoolArray, side: Side = "any") -> BoolArray:
        """Return, for each row, whether it has on `side` an item whose id is set in `item_mask`."""

    def describe_first_row(self, job: Job) -> str:
        """Return the first row as a sentence. Item names are not escaped for a terminal."""
        row = self.take_rows(slice(1))
        count, support = row.compute_measures(["count", "support"], job).row(0)
        names = join_words(self.baskets.get_item_names(row.to_entries()[0][0]))
        verb = "contains" if count == 1 else "contain"
        all_baskets = format_quantity(self.total_count, "basket")
        return f"{count:,} of the {all_baskets} {verb} {names}: {format_percent(support)}."

    def find_rows(self, entries: Sequence[Entry]) -> Int64Array:
        """Return the row index of each entry, or -1."""
        is_other_item = np.ones(self.baskets.items.height, dtype=np.bool_)
        is_other_item[[item for entry in entries for itemset in entry for item in itemset]] = False
        candidates = np.flatnonzero(~self.contains_any(is_other_item))
        row_by_entry = dict(zip(self.take_rows(candidates).to_entries(), candidates.tolist(), strict=True))
        return np.array([row_by_entry.get(entry, -1) for entry in entries], dtype=np.int64)

    def take_rows(self, rows: IntArray | slice) -> Self:
        return replace(self, frame=self.frame[rows])

    def filter_rows(self, predicate: pl.Expr | pl.Series | BoolArray) -> Self:
        return replace(self, frame=self.frame.filter(predicate))

    def with_columns(self, **columns: pl.Series | NDArray[Any]) -> Self:
        return replace(self, frame=self.frame.with_columns(**columns))

    def resolve_measure(self, name: str) -> Measure[Self]:
        """Return the measure with this name or title, or the only one whose name starts with `name`."""
        measures = self.measures
        if name in measures:
            return measures[name]
        query = name.strip().lower().replace("-", "_").replace(" ", "_")
        matches = [key for key, measure in measures.items() if query in (key.lower(), measure.title.lower())]
        matches = matches or [key for key in measures if key.startswith(query)]
        if len(matches) != 1:
            suggestions = matches or find_close_matches(query, measures) or list(measures)
            raise InputError(f'There is no measure "{name}". Try {join_words(suggestions, "or")}.')
        return measures[matches[0]]

    def is_measure_prepared(self, name: str) -> bool:
        """Return whether `frame` has every column that the measure reads."""
        expression = self.resolve_measure(name).build_expression(self.total_count)
        return set(expression.meta.root_names()) <= set(self.frame.columns)

    def prepare_measures(self, names: Sequence[str], job: Job) -> Self:
        """Return these rows with the columns that the named measures read."""
        results = self
        for name in names:
            add_columns = self.resolve_measure(name).add_columns
            if add_columns and not results.is_measure_prepared(name):
                results = replace(results, frame=add_columns(results, job).frame)
        return results

    def compute_measures(self, names: Sequence[str], job: Job) -> pl.DataFrame:
        measures = index_measures(*map(self.resolve_measure, names))
        columns = {name: measure.build_expression(self.total_count) for name, measure in measures.items()}
        query = self.prepare_measures(names, job).frame.lazy().select(**columns)
        return query.collect(engine="streaming" if len(self) > _STREAMING_MIN_ROWS else "in-memory")

    def to_table(self, extra_measures: Sequence[str], job: Job) -> pl.DataFrame:
        """Return the rows as users get them: item names, then `output_fields`, then `extra_measures`."""
        values = self.compute_measures([*self.output_fields, *extra_measures], job)
        return pl.DataFrame(self.build_name_columns()).hstack(values)


class LevelCounts(NamedTuple):
    """How many candidates of one size reached each step of a level-wise miner, such as Apriori."""

    joined: int
    pruned: int
    counted: int
    frequent: int


@dataclass(frozen=True, eq=False, kw_only=True)
class MinedResults(Results):
    """Itemsets or sequential patterns, with the thresholds and the algorithm that they were mined with."""

    min_count: int = 1
    max_length: int = UNLIMITED_LENGTH
    algorithm: str = ""
    verified_by: str | None = None  # the second algorithm that gave the same rows, under `--verify`
    levels: tuple[LevelCounts, ...] = ()  # one for each size from 1, or empty if the algorithm is not level-wise
