"""The Rules pane: the rows of the current view in a virtual table, with the details of the selected row."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from basketui.commands.frequent_patterns import FINDINGS_VIEW
from basketui.commands.targeted_queries import RECOMMEND_VIEW, TOP_VIEW
from basketui.formatting import format_percent
from basketui.session.snapshot import SessionSnapshot
from basketui.tui.keymap import create_bindings
from basketui.tui.panes.base import (
    MARK_ADJECTIVES,
    MARK_SYMBOLS,
    PaneMessage,
    SnapshotPane,
    format_annotation,
    format_item_names,
    format_key_hint,
)
from basketui.tui.theme import ACCENT, BOLD, ERROR, MUTED, PLAIN, STRONG, SUCCESS, WARNING
from basketui.tui.widgets.table import (
    COLUMN_GAP,
    POINTER_WIDTH,
    Cell,
    Column,
    LineView,
    TableLayout,
    TextLabel,
    draw_bar,
    draw_column_chart,
)
from basketui.tui.widgets.text import Line, Span, fit_line, join_columns, justify_line, measure_line, wrap_text
lazy from basketui.contrast_sets.algorithms import Treatments
lazy from basketui.session.listing import Listing, Row

_MIN_HEIGHT_FOR_DETAILS = 10
_MIN_WIDTH_FOR_FULL_GAPS = 96
_RESERVED_NAME_WIDTH = 46  # Measures are hidden until long item names have this many cells.
_MIN_NAME_WIDTH_BESIDE_WARNING = 20
_MAX_TITLE_WIDTH = 14
_GROUP_BAR_WIDTH = 6
_MAX_CHART_GROUPS = 12
_MAX_DETAIL_GROUPS = 6
_RULE_KINDS = ("rule", "sequence rule")
_VERDICT_STYLES = frozendict(holds=SUCCESS, fails=ERROR)


class ResultsPane(SnapshotPane):
    BINDINGS = create_bindings("Rules pane", "Marks", "The selected row")
    HELP = (
        "The usual job: Enter checks a row against its receipts, a keeps it and x rejects it, t validates all rows on "
        "later baskets, and e exports. f switches between Findings and all Rules, and v has the other views.\n"
        "A rule says that baskets with its If items (the antecedent) often contain its Then items (the consequent). "
        "That is co-occurrence, not cause. Findings are the rules that basket sizes, simpler rules and chance do not "
        "explain, one for each family of variants. A filter is made of terms that must all match: milk, if:bread, "
        "then:milk, -coffee, lift>2, conf>=50%."
    )

    class MovedToTop(PaneMessage[None]):
        """The user sent the cursor to the top, where it stays when the list changes."""

    def __init__(self) -> None:
        self._banner = TextLabel(id="banner")
        self._details = LineView()
        super().__init__(above=[self._banner], below=[self._details], id="results")
        self._listing: Listing | None = None
        self._name_widths: list[int] = []

    def action_move_to_first(self) -> None:
        self.screen.post_message(self.MovedToTop(None))

    def redraw_content(self) -> None:
        snapshot = self.snapshot
        listing = snapshot.rows.listing
        has_rows = listing is not None and listing.row_count > 0
        self._banner.show_paragraphs(self._describe_state())
        self.table.display = has_rows
        self._details.display = has_rows and not 0 < self.outer_size.height < _MIN_HEIGHT_FOR_DETAILS
        if listing is None:
            self._listing = None
            self.table.set_message(None)
            self.redraw_pane(f"4 {snapshot.query.view.title}")
            return
        self._fill_table(listing)
        sentence_height = 2 if self.screen.has_class("-wide") else 3
        group_count = min(len(listing.group_measures), _MAX_DETAIL_GROUPS)
        self._details.styles.height = 1 + sentence_height + (group_count + 1) // 2
        self._details.show_lines(lambda width, height: self._draw_details(listing, width, sentence_height))
        status = self._describe_sort_and_filters(listing)
        self.redraw_pane(f"4 {listing.view.title}", status, self._count_marks(), _describe_hidden_rows(listing))

    def _fill_table(self, listing: Listing) -> None:
        snapshot = self.snapshot
        rows = snapshot.rows
        previous = self._listing
        if listing is not previous:  # Keep the cursor's row on the same line.
            self.table.top_index += rows.cursor - self.table.cursor_index
        if previous is None or previous.run is not listing.run or previous.view is not listing.view:
            self._name_widths = []
        self._listing = listing
        # Names are measured once for each run, so that the columns do not move while the user scrolls.
        self._name_widths = self._name_widths or _measure_names(listing, rows.page)
        formatter = _RowFormatter(snapshot, listing, self._name_widths)
        cache_key = listing, rows.page, rows.columns, snapshot.triage, snapshot.summary.likely_fees
        self.table.set_rows(formatter.create_layout, listing.row_count, formatter.format_cells, cache_key)
        self.table.cursor_index = rows.cursor
        self.table.is_dimmed = (snapshot.is_stale and snapshot.mining.is_busy) or rows.error is not None

    def _describe_sort_and_filters(self, listing: Listing) -> Line:
        measure = listing.sort_measure
        is_ascending = listing.settings.selection.reverse != measure.smaller_is_better
        line = [Span(f" by {measure.name.replace('_', ' ')} {'▲' if is_ascending else '▼'}", MUTED)]
        if (self.table.is_dimmed or self.snapshot.listing.progress) and self.snapshot.is_stale:
            line.append(Span("  stale", WARNING))
        return line + [
            Span(f"  {label}", ACCENT) for label in _list_filters(listing, self.snapshot.query.filter_labels)
        ]

    def _count_marks(self) -> Line:
        triage = self.snapshot.triage
        counts = [
            Span(f" {triage.mark_counts[mark]:,} {adjective}", MARK_SYMBOLS[mark].style)
            for mark, adjective in MARK_ADJECTIVES.items()
            if triage.mark_counts.get(mark)
        ]
        if counts:
            return [Span(f"{triage.collection_name}:", MUTED), *counts]
        return [Span(f"marks: {triage.collection_name}", MUTED)] if triage.collection_name else []

    def _describe_state(self) -> list[Line]:
        """Return the text above the table: an error, or why there are no rows."""
        snapshot = self.snapshot
        listing = snapshot.rows.listing
        lines = []
        if error := snapshot.query.error or snapshot.rows.error:
            has_old_rows = snapshot.query.error and listing is not None and listing.row_count
            text = f"{error} The rows below are the last good result." if has_old_rows else str(error)
            lines = [[Span(text, ERROR)], *self._describe_suggested_settings()]
        if listing is not None:
            return lines if listing.row_count else [*lines, [], *self._explain_empty_listing(listing)]
        if lines:
            return lines
        if snapshot.loading.is_busy or snapshot.dataset.baskets is not None:
            return [[Span("Reading the baskets…" if snapshot.loading.is_busy else "Mining…", MUTED)]]
        return [] if snapshot.query.settings.source else [format_key_hint("o", "Open a file of receipts")]

    def _describe_suggested_settings(self) -> list[Line]:
        descriptions = [description for description, _ in self.snapshot.suggested_settings]
        verb = "Use" if len(descriptions) == 1 else "Choose:"
        return [format_key_hint("!", f"{verb} {'; '.join(descriptions)}")] if descriptions else []

    def _explain_empty_listing(self, listing: Listing) -> list[Line]:
        mined = listing.run.result
        suggestions = self._describe_suggested_settings()
        if mined.advice:
            hints = suggestions or [format_key_hint("v", "Choose another view, such as What next")]
            return [[Span(mined.advice.reason)], [], *hints]
        if not len(mined.results):
            reason = " ".join(mined.notes) or f"No {listing.view.row_noun} passes these thresholds."
            return [[Span(reason)], [], *(suggestions or [format_key_hint("H", "Change its options")])]
        lines = [[Span(f"No {listing.view.row_noun} is left to show.")]]
        lines += [[Span(f"{count:>9,} {reason}", MUTED)] for count, reason in listing.selected.hidden_counts if count]
        lines.append([])
        if listing.settings.selection.filter or listing.settings.selection.marked:
            lines.append(format_key_hint("esc", "Clear the filter"))
        if listing.view is FINDINGS_VIEW:
            lines.append(format_key_hint("f", "Show all rules"))
        return [*lines, format_key_hint("H", "Switch filters off"), format_key_hint("-", "Lower the minimum support")]

    def _draw_details(self, listing: Listing, width: int, sentence_height: int) -> list[Line]:
        rows = self.snapshot.rows
        remarks = self._list_remarks(listing, rows.cursor_row) if rows.cursor_row else []
        divider = [Span(f"╌╌ {remark.text} ", remark.style) for remark in remarks]
        divider.append(Span("╌" * (width - measure_line(divider)), MUTED))
        sentence = wrap_text(rows.sentence, width, PLAIN, sentence_height)
        padding: list[Line] = [[]] * (sentence_height - len(sentence))
        return [divider, *sentence, *padding, *_draw_group_bars(listing, rows.cursor_row, width)]

    def _list_remarks(self, listing: Listing, row: Row) -> list[Span]:
        remarks = []
        annotation = self.snapshot.triage.annotations.get(row.entry)
        if annotation and annotation.note:
            remarks.append(Span(f"note: {annotation.note}", WARNING))
        if warning := _describe_warnings(row, self.snapshot.summary.likely_fees):
            remarks.append(Span(f"! {warning}", WARNING))
        if mark_counts := self.snapshot.rows.family_mark_counts:
            counts = ", ".join(f"{count} {MARK_ADJECTIVES[mark]}" for mark, count in mark_counts.items())
            remarks.append(Span(f"family: {counts}", ACCENT))
        if listing.view is RECOMMEND_VIEW:
            remarks.append(Span("a suggestion is a hypothesis for an experiment", MUTED))
        if (extra := row.values.get("extra_baskets")) is not None:
            remarks.append(Span(f"extra: {extra:,.0f} beyond the {row.values['count'] - extra:,.0f} expected", MUTED))
        return remarks


class _RowFormatter:
    """Chooses the columns that fit the table, and formats the cells of one page of rows."""

    def __init__(self, snapshot: SessionSnapshot, listing: Listing, name_widths: Sequence[int]) -> None:
        self._snapshot = snapshot
        self._listing = listing
        self._name_widths = name_widths
        self._page = snapshot.rows.page
        self._sort_name = listing.sort_measure.name
        self._visible_measures: list[str] = []
        self._charted_groups: list[str] = []

    def create_layout(self, width: int) -> TableLayout:
        self._measures = self._listing.results.measures
        gap = COLUMN_GAP if width >= _MIN_WIDTH_FOR_FULL_GAPS else 1
        mark_column = Column("", 6 if "family_size" in self._listing.results.frame else 2)
        reserved_width = min(sum(self._name_widths), _RESERVED_NAME_WIDTH)
        spare_width = width - POINTER_WIDTH - mark_column.width - gap - reserved_width
        columns = {name: self._create_measure_column(name) for name in self._snapshot.rows.columns}

        chart_columns = []
        self._charted_groups = []
        groups = [name for name in columns if name in self._listing.group_measures and name != self._sort_name]
        if groups and sum(column.width + gap for column in columns.values()) > spare_width:
            # There is no room for a bar for each group, so one column charts them all.
            self._charted_groups = groups[:_MAX_CHART_GROUPS]
            chart_columns = [Column("Groups", max(len(self._charted_groups), len("Groups")))]
            spare_width -= chart_columns[0].width + gap
            columns = {name: column for name, column in columns.items() if name not in groups}

        required = (self._sort_name, "holds")
        fitting = set(required)
        for name in sorted(columns, key=lambda name: (name not in required, name not in ("confidence", "lift"))):
            spare_width -= columns[name].width + gap
            if spare_width >= 0:
                fitting.add(name)
        self._visible_measures = [name for name in columns if name in fitting]
        name_columns = self._create_name_columns(spare_width, reserved_width)
        measure_columns = [columns[name] for name in self._visible_measures]
        return TableLayout([mark_column, *name_columns, *measure_columns, *chart_columns], width, gap)

    def _create_name_columns(self, spare_width: int, reserved_width: int) -> list[Column]:
        if self._listing.results.kind not in _RULE_KINDS:
            return [Column("Items", 4, stretch=1)]
        if_width, then_width = self._name_widths or (1, 1)
        then_column = Column("  Then", 4, stretch=then_width)
        if spare_width + reserved_width > 1.4 * (if_width + then_width):  # Keep the two sides of short rules close.
            return [Column("If", max(int(1.4 * if_width), min(if_width + 14, spare_width))), then_column]
        return [Column("If", 4, stretch=if_width), then_column]

    def _create_measure_column(self, name: str) -> Column:
        measure = self._measures[name]
        values = [value for row in self._page.values() if (value := row.values.get(name)) is not None]
        if values and not isinstance(values[0], str):  # The longest number is an extreme, or the nearest to zero.
            values = [min(values), max(values), min(values, key=abs)]
        width = max([8 if name == "median_time" else 5, *(len(measure.format_value(value)) for value in values)])
        if name in self._listing.group_measures:
            width += 1 + _GROUP_BAR_WIDTH
        return Column(measure.title, max(width, min(len(measure.title), _MAX_TITLE_WIDTH)), align_right=True)

    def format_cells(self, index: int) -> list[Cell]:
        row = self._page.get(index)
        if row is None:
            return ["", [Span("…", MUTED)]]
        annotation = self._snapshot.triage.annotations.get(row.entry)
        style = MUTED if annotation and annotation.mark == "reject" else PLAIN
        sides = _get_side_names(self._listing, row)
        all_names = [name for side in sides for step in side for name in step]
        format_names = partial(format_item_names, style=style, nearby_names=all_names)

        def format_first_side(width: int) -> Line:
            warnings = _describe_warnings(row, self._snapshot.summary.likely_fees)
            names = format_names(sides[0], width)
            if not warnings:
                return names
            label = f"! {warnings.split(', ')[0]}"
            if width - len(label) <= min(measure_line(names), _MIN_NAME_WIDTH_BESIDE_WARNING):
                label = "!"
            return justify_line(format_names(sides[0], width - len(label) - 1), [Span(label, WARNING)], width)

        cells: list[Cell] = [format_annotation(annotation) + self._format_family(index, row), format_first_side]
        if len(sides) > 1:
            arrow = Span("⇒ " if len(sides[0]) > 1 else "→ ", MUTED)
            cells.append(lambda width: [arrow, *format_names(sides[1], width - len(arrow.text))])
        cells += [self._format_measure(name, row) for name in self._visible_measures]
        if self._charted_groups:
            cells += draw_column_chart([row.values.get(name) or 0 for name in self._charted_groups], height=1)
        return cells

    def _format_family(self, index: int, row: Row) -> Line:
        if row.family_size == 0:  # A member beneath the head of an expanded family.
            return [Span("  ╰", MUTED)]
        if row.family_size is None or row.family_size == 1:
            return []
        is_expanded = index + 1 in self._page and self._page[index + 1].family_size == 0
        return [Span(f"{'▾' if is_expanded else '▸'}{row.family_size if row.family_size < 1000 else '…'}", ACCENT)]

    def _format_measure(self, name: str, row: Row) -> Line:
        value = row.values.get(name)
        if value is None:
            return [Span("–", MUTED)] if name in row.values else []
        text = self._measures[name].format_value(value)
        if name in self._listing.group_measures:
            return [Span(f"{text} "), *draw_bar(value, _GROUP_BAR_WIDTH)]
        return [Span(text, _VERDICT_STYLES.get(value, BOLD if name == self._sort_name else PLAIN))]


def _get_side_names(listing: Listing, row: Row) -> list[list[list[str]]]:
    """Return the item names of each step, for the antecedent and the consequent, or for the one side of a pattern."""
    steps = [listing.results.baskets.get_item_names(items) for items in row.entry]
    return [steps[:-1], steps[-1:]] if listing.results.kind in _RULE_KINDS else [steps]


def _measure_names(listing: Listing, page: Mapping[int, Row]) -> list[int]:
    """Return the width that the names of each side need on average."""
    row_widths = [
        [sum(len(name) + 2 for step in side for name in step) - 2 for side in _get_side_names(listing, row)]
        for row in page.values()
    ]
    return [sum(widths) // len(widths) + 6 for widths in zip(*row_widths, strict=True)]


def _describe_warnings(row: Row, likely_fees: Collection[int]) -> str:
    has_fee = any(item in likely_fees for items in row.entry for item in items)
    return ", ".join(filter(None, ["a fee?" if has_fee else None, row.values.get("warning")]))


def _describe_hidden_rows(listing: Listing) -> Line:
    hidden = [(count, reason) for count, reason in listing.selected.hidden_counts if count]
    total = f" {sum(count for count, _ in hidden):,}" if len(hidden) > 1 else ""
    reasons = " · ".join(f"{count:,} {reason}" for count, reason in hidden)
    return [Span("H", STRONG), Span(f"{total} hidden: {reasons}" if hidden else " options", MUTED)]


def _list_filters(listing: Listing, filter_labels: Mapping[str, str]) -> list[str]:
    """Return a short label for each option that narrows the list."""
    settings = listing.settings
    options = listing.view.command.get_non_defaults(settings)
    labels = []
    if listing.view is TOP_VIEW:
        labels.append(f"top {settings.top.k} by {settings.top.by}")
    if filter_text := settings.selection.filter:
        labels.append(filter_labels.get(filter_text, f"/ {filter_text}"))
    if "holdout" in options:
        labels.append(f"held out {settings.holdout.holdout}")
    if settings.recommend.have:
        labels.append(f"for {' + '.join(settings.recommend.have)}")
    if settings.contrast.by:
        labels.append(f"of {settings.contrast.by}")
    prefixes = {"marked": "marked", "kind": "only", "min_gap": "min gap", "max_gap": "max gap"}
    labels += [f"{prefix} {options[name]}" for name, prefix in prefixes.items() if name in options]
    flags = ("complements", "holds", "non_redundant", "significant")
    return labels + [name.replace("_", "-") for name in flags if name in options]


def _draw_group_bars(listing: Listing, row: Row | None, width: int) -> list[Line]:
    """Draw a bar for each group, two to a line. A treatment has each class's share before and after."""
    names = listing.group_measures[:_MAX_DETAIL_GROUPS]
    column_width = (width - COLUMN_GAP) // 2
    shares = [(row.values.get(name) or 0) if row else 0 for name in names]
    bars = []
    for index, (name, share) in enumerate(zip(names, shares, strict=True)):
        label = fit_line([Span(name.partition("_")[2])], _MAX_TITLE_WIDTH)
        if isinstance(listing.results, Treatments):
            label.append(Span(f" {format_percent(listing.results.class_priors[index]):>5} →", MUTED))
        label.append(Span(f" {format_percent(share):>6} "))
        bars.append(label + draw_bar(share / (max(shares) or 1), column_width - measure_line(label)))
    return join_columns(bars[::2], column_width, bars[1::2])
