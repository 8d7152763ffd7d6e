"""The immutable values that a session publishes for rendering."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from basketui.commands.base import View
from basketui.errors import BasketuiError, InputError, OverBudgetError
from basketui.job import Progress
from basketui.options.groups import Thresholds
from basketui.options.settings import Settings
from basketui.session.workers import WorkerStatus
lazy from basketui.data.baskets import Baskets
lazy from basketui.results import Entry, MinedResults
lazy from basketui.session.listing import Listing, Row
lazy from basketui.session.result_cache import MiningRun
lazy from basketui.store.store import Annotation

# A dataclass evaluates its annotations, which would import polars before the first frame. An alias is evaluated lazily.
type LazyBaskets = Baskets
type _Annotation = Annotation
type _Entry = Entry
type _Lattice = MinedResults
type _Listing = Listing
type _MiningRun = MiningRun
type _Row = Row

type RowId = tuple[str, Entry]  # a `Results.kind`, and an entry that is valid only in results of that kind
type ItemsetKind = Literal["frequent", "closed", "maximal"]


class Notice(NamedTuple):
    text: str
    is_error: bool = False


@dataclass(frozen=True)
class DatasetSnapshot:
    requested_settings: Settings  # its source and read options differ from the query's while loading, and after `error`
    baskets: LazyBaskets | None = None
    error: BasketuiError | None = None

    @property
    def source(self) -> object:
        """What to read: the requested path, or else the open baskets, since standard input cannot be read twice."""
        return self.baskets if self.requested_settings.source in (None, "-") else self.requested_settings.source

    def require_baskets(self) -> Baskets:
        if self.baskets is None:
            raise InputError("No baskets are open yet. o opens a file.")
        return self.baskets


class DatasetOverview(NamedTuple):
    size_histogram: Sequence[tuple[str, int]]  # the label and the basket count of each range of basket sizes
    median_size: float
    items_by_count: Sequence[int]  # item ids, most frequent first
    max_item_count: int


class SourcePreview(NamedTuple):
    column_names: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class SummarySnapshot:
    overview: DatasetOverview | None = None
    preview: SourcePreview | None = None
    preview_error: BasketuiError | None = None
    is_preview_pending: bool = False
    likely_fees: Mapping[int, str] = frozendict()  # the reason why an item looks like a fee, by item id


@dataclass(frozen=True)
class QuerySnapshot:
    settings: Settings
    view: View
    last_rules_view: View  # Findings or Rules, whichever was shown last
    run: _MiningRun | None = None
    error: BasketuiError | None = None  # why the last mining job gave no result
    filter_labels: Mapping[str, str] = frozendict()  # the short label to show for a generated filter, by filter text

    @property
    def thresholds(self) -> Thresholds:
        """The thresholds in effect, with the automatic minimum count and length once they are known."""
        requested = self.settings.thresholds
        if not requested.is_automatic or self.run is None or self.run.view.threshold_group != self.view.threshold_group:
            return requested
        applied = self.run.result.thresholds
        return replace(requested, min_count=applied.min_count, max_length=requested.max_length or applied.max_length)


@dataclass(frozen=True)
class RowListSnapshot:
    listing: _Listing | None = None
    error: BasketuiError | None = None  # why `listing` is not what the settings ask for
    cursor: int = 0
    page: Mapping[int, _Row] = frozendict()  # the rows around the cursor, by position
    is_page_pending: bool = False
    columns: tuple[str, ...] = ()  # the measures to show, most important first
    sentence: str = ""  # the cursor's row in words; this and the next field lag behind a move for a moment
    family_mark_counts: Mapping[str, int] = frozendict()  # by mark, in the family that the cursor's row heads

    @property
    def cursor_row(self) -> Row | None:
        return self.page.get(self.cursor)

    @property
    def cursor_entry(self) -> Entry | None:
        return self.cursor_row.entry if self.cursor_row else None

    @property
    def cursor_row_id(self) -> RowId | None:
        return (self.listing.results.kind, self.cursor_entry) if self.listing and self.cursor_entry else None


@dataclass(frozen=True)
class LatticePosition:
    size: int = 2  # the level, as a number of items
    anchor: _Entry | None = None  # the column lists its subsets or supersets, or with None the whole level
    index: int = 0
    target: _Entry | None = None  # an entry to put the cursor on, in place of `index`
    kind: ItemsetKind = "frequent"


@dataclass(frozen=True, slots=True)
class LatticeNode:
    entry: _Entry
    count: int
    added_item: int | None = None  # for a superset, the item that it adds
    pruned_by: tuple[int, ...] | None = None  # the infrequent subset for which Apriori prunes this itemset
    added_step: int | None = None  # for a sequence, the index of the step that has `added_item`
    flag: Literal["", "closed", "maximal"] = ""


@dataclass(frozen=True, eq=False)
class LatticeView:
    """The part of a lattice around one position. `subsets` and `supersets` are empty until they are counted."""

    lattice: _Lattice
    position: LatticePosition
    level_counts: Sequence[int]  # the number of frequent sets of each size, from size 0
    node_count: int
    nodes: Mapping[int, LatticeNode]  # those near the cursor in its column, by index
    subsets: Sequence[LatticeNode] = ()
    supersets: Sequence[LatticeNode] = ()
    frequent_superset_count: int = 0
    superset_count: int = 0


@dataclass(frozen=True)
class LatticeSnapshot:
    results: _Lattice | None = None
    position: LatticePosition = LatticePosition()
    view: LatticeView | None = None  # lags behind `results` and `position` while `is_view_pending`
    is_view_pending: bool = False

    @property
    def cursor_node(self) -> LatticeNode | None:
        if self.view is None or replace(self.view.position, index=self.position.index) != self.position:
            return None
        return self.view.nodes.get(self.position.index)

    @property
    def is_settling(self) -> bool:
        """Whether the node under the cursor is about to become known."""
        return self.is_view_pending and self.cursor_node is None


@dataclass(frozen=True)
class TriageSnapshot:
    """The saved marks and notes on one kind of row."""

    collection_name: str = ""
    row_kind: str = ""  # differs from the listing's kind for a moment while the view changes
    annotations: Mapping[_Entry, _Annotation] = frozendict()
    marks: Mapping[_Entry, str] = frozendict()  # `annotations` without the notes
    mark_counts: Mapping[str, int] = frozendict()
    other_mark_count: int = 0  # the annotations on other kinds of row, other levels, or absent items


@dataclass(frozen=True)
class SessionSnapshot:
    """The whole state of a session. A part that has not changed is the same object as in the previous snapshot."""

    dataset: DatasetSnapshot
    summary: SummarySnapshot
    query: QuerySnapshot
    rows: RowListSnapshot
    lattice: LatticeSnapshot
    triage: TriageSnapshot
    notice: Notice | None
    loading: WorkerStatus
    mining: WorkerStatus
    listing: WorkerStatus
    task: WorkerStatus
    prompt: WorkerStatus
    saving: WorkerStatus
    progress: Progress | None  # of the most important job that reports any

    @property
    def is_stale(self) -> bool:
        """Whether the listed rows come from earlier settings."""
        listing = self.rows.listing
        return listing is not None and (listing.settings != self.query.settings or listing.view is not self.query.view)

    @property
    def is_settling(self) -> bool:
        """Whether the row under the cursor is about to change. A job that reports progress is too long to wait for."""
        if self.listing.is_busy or (self.rows.is_page_pending and self.rows.cursor_row is None):
            return True
        return any(status.is_busy and not status.progress for status in (self.loading, self.mining))

    @property
    def support_total(self) -> int:
        """The number of baskets or sequences that support is a fraction of."""
        if self.query.run:
            return self.query.run.result.results.total_count
        return len(self.dataset.baskets or ()) or 1

    @property
    def suggested_settings(self) -> Sequence[tuple[str, Mapping[str, object]]]:
        """(description, options) pairs that would fix a result that is over the memory budget, or empty."""
        if isinstance(self.query.error, OverBudgetError):
            return self.query.error.ways_out
        advice = self.query.run.result.advice if self.query.run and not self.mining.is_busy else None
        return [(advice.suggestion, advice.suggested_options)] if advice and advice.suggestion else []

    def require_complete_listing(self) -> Listing:
        """Return the listing, or raise InputError if it is partial or does not match the settings."""
        self.dataset.require_baskets()
        listing = self.rows.listing
        if listing is None or self.is_stale or self.mining.is_busy or not listing.run.is_complete:
            raise InputError("The list is incomplete, or out of date. Let the mining finish first.")
        return listing
