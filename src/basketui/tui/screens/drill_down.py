"""The drill-down: a rule or an itemset recounted from the source lines, with its baskets and its evidence."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from textual.containers import Horizontal
from textual.dom import DOMNode
from textual.widget import Widget

from basketui.arrays import IntArray
from basketui.commands.info import INFO_COMMAND
from basketui.data.baskets import Baskets
from basketui.errors import BasketuiError, InputError
from basketui.formatting import format_percent, format_quantity, format_ratio
from basketui.job import Job
from basketui.results import Entry, Results
from basketui.session.listing import Listing
from basketui.session.session import Session
from basketui.session.snapshot import SessionSnapshot
from basketui.tui.keymap import create_bindings
from basketui.tui.panes.base import Pane, format_annotation, format_entry
from basketui.tui.screens import evidence
from basketui.tui.screens.base import RowActionScreen
from basketui.tui.screens.evidence import ReceiptPane, ReceiptRequest, ReceiptScreen, build_receipt_table
from basketui.tui.theme import BOLD, CURSOR, ERROR, MUTED, STRONG, SUCCESS, WARNING
from basketui.tui.widgets.table import Cell, Column, draw_bar
from basketui.tui.widgets.text import Line, Span, apply_style, wrap_text
from basketui.validation.recount import RuleRecount, recount_rule
lazy from basketui.contrast_sets.groups import GroupedItemsets
lazy from basketui.export.writers import export_basket_lines
lazy from basketui.tui.dialogs.dialog import Choice, create_menu
lazy from basketui.tui.dialogs.files import open_export_prompt
lazy from basketui.validation.breakdown import break_down_rule, list_breakdown_choices
lazy from basketui.validation.concentration import measure_concentration

MAX_LISTED_ITEMS = 40
_LABEL_BLOCK_SIZE = 100
_CELL_TITLES = frozendict(
    both="Supporting baskets",
    if_only="Counterexamples: If without Then",
    then_only="Then without If",
    neither="Neither side",
)


class Section(StrEnum):
    COUNTS = "Counts"
    WHO = "Who"
    HOLDS = "Holds"
    SPLIT = "Split"
    SIGNIFICANCE = "Significance"


_SECTION_KEYS = frozendict(zip(Section, "cwtbs", strict=True))
type _EvidenceRequest = tuple[Section, Listing | None, Mapping[int, str]]
_RULE_ONLY_SECTIONS = (Section.HOLDS, Section.SIGNIFICANCE)


class RecountScreen(RowActionScreen):
    """A row and its recount at the top, and beneath it a list and the details of the list's selected row."""

    BINDINGS = create_bindings("Marks", "The selected row")

    def __init__(self, session: Session, baskets: Baskets, entry: Entry, can_mark: bool, detail_pane: Widget) -> None:
        self.baskets = baskets
        self.entry = entry
        self.items = frozenset(item for items in entry for item in items)
        self.evidence_pane = Pane(id="evidence")
        self.list_pane = Pane()
        self.evidence_pane.can_focus = detail_pane.can_focus = False
        super().__init__(session, self.evidence_pane, Horizontal(self.list_pane, detail_pane, id="lower"))
        self._can_mark = can_mark
        if listing := session.snapshot.rows.listing:
            self.row_kind = listing.results.kind
        self._has_source_changed = self.worker_group.create_lookup(self._check_source_files)
        self._has_source_changed.request(baskets)

    def _check_source_files(self, baskets: Baskets, job: Job) -> bool:
        return any(file.has_changed for file in baskets.source.table.files)

    def draw_title(self, width: int, error: BasketuiError | None) -> list[Line]:
        title = wrap_text(format_entry(self.baskets, self.entry), width, BOLD, max_lines=2)
        return title + wrap_text(str(error or ""), width, ERROR)

    def describe_annotation(self, snapshot: SessionSnapshot) -> Line:
        annotation = snapshot.triage.annotations.get(self.entry) if self._can_mark else None
        return [format_annotation(annotation)[0], Span(f" {annotation.note}".rstrip(), MUTED)] if annotation else []

    def describe_recount(self, mined_counts: Sequence[int], recounted: Sequence[int] | None) -> Line:
        """Compare the counts that were mined, which may be none or only the first, with the recounted ones."""
        if recounted is None or self._has_source_changed.is_pending:
            return [Span("recounting…", MUTED)]
        if self._has_source_changed.value:
            return [Span("the file has changed since it was read", WARNING)]
        if mined_counts == recounted[: len(mined_counts)]:
            return [Span("recounted from the source lines ✓", SUCCESS)]
        return [Span("✗ the source lines give other counts than were mined", ERROR + BOLD)]

    def require_selected_row(self) -> tuple[Baskets, Entry]:
        return self.baskets, self.entry

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._can_mark or action not in ("mark_row", "edit_note", "undo_marks")

    def action_mark_row(self, mark: str | None) -> None:
        super().action_mark_row(mark)
        if mark:
            self.dismiss()


class DrillDownScreen(RecountScreen):
    """The drill-down of a rule or itemset. `source` is its results (for a rule, its row alone), or baskets if typed."""

    BINDINGS = create_bindings("Drill-down")
    HELP = (
        "The counts here come from a plain query over the source lines, not from the miner. Each cell of the table "
        "lists its baskets, counterexamples included, and each basket opens its receipt."
    )

    def __init__(
        self, session: Session, source: Results | Baskets, entry: Entry, can_mark: bool, mined_count: int | None = None
    ) -> None:
        baskets = source.baskets if isinstance(source, Results) else source
        self._receipt_pane = ReceiptPane("detail")
        self._receipt_pane.table.shows_cursor = False
        super().__init__(session, baskets, entry, can_mark, self._receipt_pane)
        self._is_rule = len(entry) == 2
        self._rule = rule = entry if self._is_rule else (entry[0], ())
        self._mined_counts = [] if mined_count is None else [mined_count]
        self._split_by = ""
        if isinstance(source, Results) and self._is_rule:
            self._mined_counts += source.frame.select("antecedent_count", "consequent_count").row(0)
        elif isinstance(source, GroupedItemsets):
            self._split_by = source.grouping.expression
        self._section = self._initial_section = Section.SPLIT if self._split_by else Section.COUNTS
        self._cell = "both"
        self._shows_all_formulas = False
        self._drawn_evidence_inputs: object = None
        create_lookup = self.worker_group.create_lookup
        self._recount = create_lookup(self._recount_rule)
        self._recount.request(rule)
        self._labels = create_lookup(self._read_labels)
        self._receipt = create_lookup(build_receipt_table)
        self._evidence = create_lookup(self._fetch_evidence)
        self._groups = create_lookup(partial(break_down_rule, baskets, rule))

    def _recount_rule(self, rule: Entry, job: Job) -> tuple[RuleRecount, list[evidence.Formula]]:
        recount = recount_rule(self.baskets, rule, job)
        return recount, evidence.fill_formulas(recount.rules, job)

    def _fetch_evidence(self, request: _EvidenceRequest, job: Job) -> Callable[[int, int], list[Line]]:
        """Return a function that draws the requested section at a width and a height."""
        section, listing, likely_fees = request
        if section is Section.WHO:
            reasons = {self.baskets.item_names[item]: likely_fees[item] for item in self.items if item in likely_fees}
            fees = [f"{name} looks like a fee: {reason} X excludes it." for name, reason in reasons.items()]
            return partial(evidence.draw_concentration, measure_concentration(self.baskets, self._rule, job), fees)
        if section is Section.SIGNIFICANCE:
            return partial(evidence.draw_facts, evidence.describe_significance(self.baskets, self._rule, job))
        return partial(evidence.draw_facts, evidence.describe_holdout(listing, self._rule, job) if listing else [])

    def _read_labels(self, cell_and_block: tuple[str, int], job: Job) -> dict[int, str]:
        """Return the labels by basket id, for one block of a cell's baskets and the blocks on either side."""
        cell, block = cell_and_block
        start = max(block - 1, 0) * _LABEL_BLOCK_SIZE
        basket_ids = self._get_basket_ids(cell)[start : (block + 2) * _LABEL_BLOCK_SIZE].tolist()
        return dict(zip(basket_ids, self.baskets.source.get_basket_labels(basket_ids), strict=True))

    def _get_basket_ids(self, cell: str) -> IntArray:
        return self._recount.value[0].basket_ids_by_cell[cell] if self._recount.value else np.empty(0, np.intp)

    def _get_receipt_request(self) -> ReceiptRequest | None:
        basket_ids = self._get_basket_ids(self._cell)
        if self._section is Section.SPLIT or not len(basket_ids):
            return None
        return ReceiptRequest(self.baskets, (int(basket_ids[self.list_pane.table.cursor_index]),), self.items)

    def is_settling(self, node: DOMNode) -> bool:
        return self._recount.is_pending

    def describe_status(self, snapshot: SessionSnapshot) -> Line:
        if self._recount.error:
            return [Span("not recounted", ERROR)]
        both, if_only, then_only, _ = (len(self._get_basket_ids(cell)) for cell in _CELL_TITLES)
        recounted = [both, both + if_only, both + then_only] if self._recount.value else None
        return self.describe_recount(self._mined_counts, recounted)

    def redraw_body(self, snapshot: SessionSnapshot) -> None:
        is_split = self._section is Section.SPLIT
        self.evidence_pane.update_classes({"-title-only": is_split, "-all-formulas": self._shows_all_formulas})
        self._receipt_pane.set_class(is_split, "-hidden")
        if is_split:
            self._list_groups()
            self.list_pane.redraw_pane(f"By {self._split_by}")
        else:
            self._list_baskets()
            is_other = not self._is_rule and self._cell != "both"
            self.list_pane.redraw_pane("The other baskets" if is_other else _CELL_TITLES[self._cell])
        if self._receipt_pane.display:
            if request := self._get_receipt_request():
                self._receipt.request(request)
            # The previous receipt stays until the next one is read, to avoid flicker.
            self._receipt_pane.show_receipt(request and self._receipt.latest_value, self._receipt.error)
        if self._section not in (Section.COUNTS, Section.SPLIT):
            self._evidence.request((self._section, snapshot.rows.listing, snapshot.summary.likely_fees))
        lookups = [(lookup.value, lookup.error) for lookup in (self._recount, self._evidence)]
        if (inputs := (self._section, self._cell, lookups)) != self._drawn_evidence_inputs:
            self._drawn_evidence_inputs = inputs
            self.evidence_pane.table.set_drawing(lru_cache(maxsize=1)(self._draw_evidence), row_count=0)
        tabs: Line = []
        for section, key in _SECTION_KEYS.items():
            if self._is_rule or section not in _RULE_ONLY_SECTIONS:
                tab = [Span(f" {key}", STRONG), Span(f" {section} ", MUTED)]
                tabs += apply_style(tab, CURSOR) if section is self._section else tab
        self.evidence_pane.redraw_pane("", tabs, self.describe_annotation(snapshot))

    def _draw_evidence(self, width: int, height: int, is_focused: bool) -> list[Line]:
        lines = self.draw_title(width, self._recount.error if self._section is Section.COUNTS else self._evidence.error)
        if self._section is Section.COUNTS and self._recount.value:
            lines += evidence.draw_counts(*self._recount.value, self._cell, self._is_rule, width)
            hint = [Span("c", STRONG), Span(" all formulas", MUTED)]
            self.evidence_pane.table.scroll_hint = hint if len(lines) > height else []
        elif self._section not in (Section.COUNTS, Section.SPLIT) and self._evidence.value:
            lines += self._evidence.value(width, height - len(lines))
        return lines

    def _list_baskets(self) -> None:
        table = self.list_pane.table
        basket_ids = self._get_basket_ids(self._cell)
        is_supporting = self._cell == "both"
        if not len(basket_ids):
            table.set_message("None." if self._recount.value else None)
            return
        self._labels.request((self._cell, table.cursor_index // _LABEL_BLOCK_SIZE))
        labels = self._labels.latest_value or {}

        def get_row(index: int) -> list[Cell]:
            basket_id = int(basket_ids[index])
            items = self.baskets.get_basket_items(basket_id)
            rule_items = () if is_supporting else self.items.intersection(items)
            other_items = [item for item in items[:MAX_LISTED_ITEMS] if item not in self.items]
            names = [Span(f"{name}, ", BOLD) for name in self.baskets.get_item_names(rule_items)]
            names.append(Span(", ".join(self.baskets.get_item_names(other_items)), MUTED))
            return [labels.get(basket_id, ""), f"{len(items):,}", names]

        label_column = Column("Basket", min(max(map(len, ["Basket", *labels.values()])), 22))
        columns = [label_column, Column("Items", 5, True), Column("Also" if is_supporting else "", stretch=1)]
        table.set_rows(columns, len(basket_ids), get_row, cache_key=(self._cell, labels))

    def _list_groups(self) -> None:
        self._groups.request(self._split_by)
        if (groups := self._groups.value) is None:
            self.list_pane.table.set_message(self._groups.error, ERROR)
            return
        shares = (groups["confidence"] if self._is_rule else groups["count"] / groups["baskets"]).fill_null(0).to_list()

        def get_row(index: int) -> list[Cell]:
            group = groups.row(index, named=True)
            cells = [str(group["group"]), f"{group['baskets']:,}", f"{group['count']:,}"]
            if not self._is_rule:
                cells.append(format_percent(shares[index]))
            elif group["antecedent_count"]:
                lift = "–" if group["lift"] is None else format_ratio(group["lift"])
                cells += [f"{group['antecedent_count']:,}", format_percent(shares[index]), lift]
            else:
                cells += ["0", "–", "–"]
            return [*cells, lambda width: draw_bar(shares[index] / (max(shares) or 1), min(width, 40))]

        titles = ["Baskets", "Both", "If", "Conf", "Lift"] if self._is_rule else ["Baskets", "With it", "Support"]
        columns = [Column("Group", 20), *(Column(title, 7, True) for title in titles), Column("", stretch=1)]
        self.list_pane.table.set_rows(columns, len(groups), get_row)

    def _switch_section(self, section: Section) -> None:
        if Section.SPLIT in (section, self._section):  # The list changes between baskets and groups.
            self.list_pane.table.cursor_index = 0
        self._section = section
        self._shows_all_formulas = False

    def action_show_section(self, name: str) -> None:
        section = Section(name)
        if section in _RULE_ONLY_SECTIONS and not self._is_rule:
            raise InputError("That is for rules, and this is an itemset.")
        if section is self._section is Section.COUNTS:
            self._shows_all_formulas = not self._shows_all_formulas
        else:
            self._switch_section(section)

    def action_change_cell(self, step: int) -> None:
        cells = list(_CELL_TITLES) if self._is_rule else ["both", "then_only"]
        self._cell = cells[(cells.index(self._cell) + step) % len(cells)]
        self._switch_section(Section.COUNTS)
        self.list_pane.table.cursor_index = 0

    def action_choose_breakdown(self) -> None:
        def split_by(name: str) -> None:
            self._split_by = name
            self._switch_section(Section.SPLIT)

        def open_menu(names: list[str]) -> None:
            if not names:
                raise InputError("This source has no time, and no column with one value a basket, to split by.")
            self.open_screen(create_menu("Split by", [Choice(name, partial(split_by, name)) for name in names]))

        if self._split_by and self._section is not Section.SPLIT:
            self._switch_section(Section.SPLIT)
        else:
            self.session.prompt_worker.submit(partial(list_breakdown_choices, self.baskets), open_menu)

    def action_go_back(self) -> None:
        if self._section is Section.SPLIT and self._initial_section is not Section.SPLIT:
            self._switch_section(Section.COUNTS)
        else:
            self.dismiss()

    def action_open_receipt(self) -> None:
        if request := self._get_receipt_request():
            self.open_screen(ReceiptScreen(self.session, request))

    def action_export_baskets(self) -> None:
        basket_ids = self._get_basket_ids(self._cell)
        settings = self.session.snapshot.query.settings

        def export_lines(path: Path, job: Job, overwrite: bool) -> str:
            description = INFO_COMMAND.describe_export(self.baskets, settings)
            export_basket_lines(self.baskets, basket_ids.tolist(), description, path, job, overwrite)
            return f"the lines of {format_quantity(len(basket_ids), 'basket')} to {path}. They may be personal data."

        open_export_prompt(self, export_lines, "baskets.csv")
