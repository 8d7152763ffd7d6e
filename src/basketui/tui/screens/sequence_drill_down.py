"""The drill-down of a sequential pattern or rule: the sequences that contain it, and the timeline of each."""

from collections.abc import Sequence
from functools import partial

from textual.dom import DOMNode

from basketui.formatting import format_percent, format_quantity, format_ratio
from basketui.job import Job
from basketui.results import Entry
from basketui.sequences.matching import PatternRecount, TimelineVisit, build_timeline, recount_pattern
from basketui.sequences.patterns import SequenceResults
from basketui.session.session import Session
from basketui.session.snapshot import SessionSnapshot
from basketui.tui.keymap import create_bindings
from basketui.tui.panes.base import Pane
from basketui.tui.screens.base import SessionScreen
from basketui.tui.screens.drill_down import MAX_LISTED_ITEMS, RecountScreen
from basketui.tui.screens.evidence import Formula, ReceiptRequest, ReceiptScreen, draw_formulas
from basketui.tui.theme import BOLD, MUTED, SUCCESS
from basketui.tui.widgets.table import Cell, Column
from basketui.tui.widgets.text import Line, Span


class TimelinePane(Pane):
    def __init__(self, results: SequenceResults, pattern: Entry, id: str | None = None) -> None:
        super().__init__(id=id)
        self._results = results
        self._pattern = pattern
        self._visits: Sequence[TimelineVisit] = ()

    def fetch_visits(self, sequence_id: int, job: Job) -> list[TimelineVisit]:
        return build_timeline(self._results.sequences, sequence_id, self._pattern, self._results.options)

    def show_visits(self, sequence_id: int | None, visits: Sequence[TimelineVisit]) -> None:
        if visits is not self._visits:
            self._visits = visits
            time_width = max(map(len, ["When", *(visit.time for visit in visits)]))
            columns = [Column("", 3), Column("When", time_width), Column("Items", stretch=1)]
            self.table.set_rows(columns, len(visits), lambda index: self._format_visit(visits[index]))
            self.table.cursor_index = next((index for index, visit in enumerate(visits) if visit.is_matched), 0)
        owner = None if sequence_id is None else [Span(f" of {self._results.sequences.labels[sequence_id]}", BOLD)]
        self.redraw_pane("Timeline", owner)

    def _format_visit(self, visit: TimelineVisit) -> list[Cell]:
        get_names = self._results.baskets.get_item_names
        step = () if visit.step_index is None else self._pattern[visit.step_index]
        other_names = ", ".join(get_names(item for item in visit.item_ids[:MAX_LISTED_ITEMS] if item not in step))
        if visit.step_index is None:
            return ["", visit.time, [Span(other_names, MUTED)]]
        names = [Span(" + ".join(get_names(step)), SUCCESS + BOLD), Span(other_names and f", {other_names}", MUTED)]
        return [[Span(f"●{visit.step_index + 1}", SUCCESS)], visit.time, names]


class SequenceDrillDownScreen(RecountScreen):
    BINDINGS = create_bindings("Drill-down of a sequence")
    HELP = "The sequences with the pattern, recounted from the source lines. A numbered visit matches that step."

    def __init__(self, session: Session, results: SequenceResults, entry: Entry, count: int, can_mark: bool) -> None:
        self._timeline_pane = TimelinePane(results, entry, "detail")
        super().__init__(session, results.baskets, entry, can_mark, self._timeline_pane)
        self._results = results
        self._mined_count = count
        self._lists_counterexamples = False
        self._timeline = self.worker_group.create_lookup(self._timeline_pane.fetch_visits)
        self._recount = self.worker_group.create_lookup(partial(recount_pattern, results.sequences, entry))
        self._recount.request(results.options)

    def _get_selected_sequence_id(self) -> int | None:
        if (recount := self._recount.value) is None:
            return None
        sequence_ids = recount.antecedent_only_ids if self._lists_counterexamples else recount.frame["sequence"]
        return int(sequence_ids[self.list_pane.table.cursor_index]) if len(sequence_ids) else None

    def is_settling(self, node: DOMNode) -> bool:
        return self._recount.is_pending

    def describe_status(self, snapshot: SessionSnapshot) -> Line:
        return self.describe_recount([self._mined_count], [self._recount.value.count] if self._recount.value else None)

    def redraw_body(self, snapshot: SessionSnapshot) -> None:
        self.evidence_pane.table.set_drawing(self._draw_measures, row_count=0)
        self.evidence_pane.redraw_pane("", top_right=self.describe_annotation(snapshot))
        if self._recount.value:
            self._list_sequences(self._recount.value)
        noun = self._results.sequences.noun
        self.list_pane.redraw_pane("Without the last step" if self._lists_counterexamples else f"Supporting {noun}s")
        sequence_id = self._get_selected_sequence_id()
        if sequence_id is None or not self._timeline_pane.display:
            self._timeline_pane.show_visits(None, ())
        else:
            self._timeline.request(sequence_id)
            self._timeline_pane.show_visits(sequence_id, self._timeline.latest_value or ())

    def _draw_measures(self, width: int, height: int, is_focused: bool) -> list[Line]:
        lines = self.draw_title(width, self._recount.error)
        if (recount := self._recount.value) is None:
            return lines
        count = recount.count
        total = len(self._results.sequences)
        total_text = format_quantity(total, self._results.sequences.noun)
        formulas = [Formula("support", f"{count:,} / {total_text}", format_percent(count / total))]
        if recount.antecedent_count and recount.consequent_count:
            confidence = count / recount.antecedent_count
            fraction = f"{count:,} / {recount.antecedent_count:,}"
            lift = format_ratio(confidence * total / recount.consequent_count)
            formulas.append(Formula("confidence", fraction, format_percent(confidence)))
            formulas.append(Formula("lift", f"({fraction}) / ({recount.consequent_count:,} / {total:,})", lift))
        return lines + draw_formulas(formulas, width)

    def _list_sequences(self, recount: PatternRecount) -> None:
        sequences = self._results.sequences
        columns = [Column(sequences.noun.capitalize(), 8, stretch=1)]
        if self._lists_counterexamples:
            ids = recount.antecedent_only_ids
            self.list_pane.table.set_rows(columns, len(ids), lambda index: [sequences.labels[int(ids[index])]])
            return

        def get_row(index: int) -> list[Cell]:
            row = recount.frame.row(index, named=True)
            wait = "" if row["wait"] is None else sequences.format_duration(row["wait"])
            return [row["label"], f"{row['visits']:,}", wait]

        columns += [Column("Visits", 6, True), Column("Last step", 9, True)]
        self.list_pane.table.set_rows(columns, recount.count, get_row)

    def action_change_group(self, step: int) -> None:
        self._lists_counterexamples = not self._lists_counterexamples  # With two groups, either `step` toggles.
        self.list_pane.table.cursor_index = 0

    def action_open_timeline(self) -> None:
        if (sequence_id := self._get_selected_sequence_id()) is not None:
            self.open_screen(TimelineScreen(self.session, self._results, self.entry, sequence_id))


class TimelineScreen(SessionScreen):
    BINDINGS = create_bindings("Timeline")

    def __init__(self, session: Session, results: SequenceResults, pattern: Entry, sequence_id: int) -> None:
        self._baskets = results.baskets
        self._items = frozenset(item for step in pattern for item in step)
        self._sequence_id = sequence_id
        self._pane = TimelinePane(results, pattern)
        super().__init__(session, self._pane)
        self._timeline = self.worker_group.create_lookup(self._pane.fetch_visits)
        self._timeline.request(sequence_id)

    def redraw_body(self, snapshot: SessionSnapshot) -> None:
        self._pane.show_visits(self._sequence_id, self._timeline.value or ())

    def is_settling(self, node: DOMNode) -> bool:
        return self._timeline.is_pending

    def action_open_visit_receipt(self) -> None:
        if visits := self._timeline.value:
            basket_ids = visits[self._pane.table.cursor_index].basket_ids
            self.open_screen(ReceiptScreen(self.session, ReceiptRequest(self._baskets, basket_ids, self._items)))
