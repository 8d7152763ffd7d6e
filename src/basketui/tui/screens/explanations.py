"""Read-only screens of one pane: help, the source preview, and how each algorithm counts an itemset."""

from collections.abc import Sequence
from functools import cache

from textual.screen import Screen

from basketui.formatting import format_quantity
from basketui.job import Job
from basketui.session.session import Session
from basketui.session.snapshot import SessionSnapshot, SourcePreview
from basketui.tui.keymap import list_active_keys
from basketui.tui.panes.base import Pane, WideTablePane
from basketui.tui.screens.base import SessionScreen
from basketui.tui.theme import BOLD, ERROR, MUTED, PLAIN, STRONG, SUCCESS
from basketui.tui.widgets.table import measure_columns
from basketui.tui.widgets.text import Line, Span, join_columns, wrap_text
lazy from basketui.data.baskets import Baskets
lazy from basketui.mining.inspection import CountExplanation, TidSet, explain_count

_TERM_WIDTH = 20
_MAX_PREFIX_PATHS = 15


class PaneScreen(SessionScreen):
    """A screen of one pane, whose table already has its content."""

    def __init__(self, session: Session, pane: Pane, title: str) -> None:
        super().__init__(session, pane)
        self.pane = pane
        self._title = title

    def redraw_body(self, snapshot: SessionSnapshot) -> None:
        self.pane.redraw_pane(self._title)


def create_preview_screen(session: Session, preview: SourcePreview) -> PaneScreen:
    pane = WideTablePane()
    pane.table.set_wide_rows(measure_columns(preview.column_names, preview.rows), preview.rows)
    return PaneScreen(session, pane, "Preview")


def create_help_screen(session: Session, screen: Screen[object]) -> PaneScreen:
    """Describe `screen` or its focused pane, its keys, and the measures of the listed rows."""
    introduction = screen.HELP or (screen.focused.HELP if screen.focused else None) or ""
    sections: dict[str, list[tuple[str, str]]] = {}
    for scope, key in list_active_keys(screen):
        sections.setdefault(scope, []).append((" ".join(key.labels), key.help))
    if (listing := session.snapshot.rows.listing) is not None:
        sections["Measures"] = [(name, measure.help) for name, measure in listing.results.measures.items()]

    @cache
    def wrap_lines(width: int) -> list[Line]:
        lines = [line for paragraph in introduction.splitlines() for line in (*wrap_text(paragraph, width), [])]
        for title, definitions in sections.items():
            lines.append([Span(title, BOLD)])
            for term, text in definitions:
                lines += join_columns(
                    [[Span(f"  {term}", STRONG)]], _TERM_WIDTH, wrap_text(text, width - _TERM_WIDTH - 2)
                )
            lines.append([])
        return lines

    pane = Pane()
    pane.table.set_text(wrap_lines)
    return PaneScreen(session, pane, "Help")


class CountExplanationScreen(PaneScreen):
    def __init__(self, session: Session, baskets: Baskets, itemset: tuple[int, ...], min_count: int) -> None:
        self._baskets = baskets
        self._min_count = min_count
        super().__init__(session, Pane(), f"How {self._format_itemset(itemset)} is counted")
        self.pane.table.set_text(self._wrap_lines)
        self._sections = self.worker_group.create_lookup(self._explain_algorithms)
        self._sections.request(itemset)

    def _wrap_lines(self, width: int) -> list[Line]:
        lines = wrap_text(str(self._sections.error or ""), width, ERROR)
        for algorithm, method, steps in self._sections.value or ():
            lines += [[Span(algorithm, STRONG)], *wrap_text(method, width, MUTED), *steps, []]
        return lines

    def _explain_algorithms(self, itemset: tuple[int, ...], job: Job) -> list[tuple[str, str, list[Line]]]:
        """Return the name, the method and the steps of each algorithm."""
        explanation = explain_count(self._baskets, itemset, self._min_count, job)
        apriori = f"It counts a candidate only if each subset with one item fewer reaches {self._min_count:,}."
        eclat = "It keeps each item's TID-set, the baskets that contain it, and intersects them, rarest first."
        fp_growth = (
            f"The conditional pattern base of {self._baskets.item_names[explanation.suffix_item]}, its rarest item, is "
            f"the {format_quantity(explanation.path_count, 'path')} above it in the FP-tree. Those with the other "
            "items (✓) add up to the count."
        )
        return [
            ("Apriori", apriori, self._list_apriori_steps(explanation)),
            ("ECLAT", eclat, self._list_eclat_steps(explanation)),
            ("FP-Growth", fp_growth, self._list_fp_growth_steps(explanation)),
        ]

    def _list_apriori_steps(self, explanation: CountExplanation) -> list[Line]:
        lines = []
        outcome = ", by a pass over the baskets"
        for items, count in explanation.subsets:
            lines.append(self._format_count(count, self._format_itemset(items)))
            if count < self._min_count:
                lines[-1].append(Span("  infrequent", MUTED))
                outcome = ", pruned without a count"
        return [*lines, [*self._format_count(explanation.count, "the itemset"), Span(outcome, MUTED)]]

    def _list_eclat_steps(self, explanation: CountExplanation) -> list[Line]:
        lines = []
        for tid_set in explanation.tid_sets:
            lines += self._format_tid_set(tid_set, self._format_itemset(tid_set.items))
        for tid_set in explanation.intersections:
            lines += self._format_tid_set(tid_set, " ∩ ".join(self._baskets.get_item_names(tid_set.items)))
        return lines

    def _list_fp_growth_steps(self, explanation: CountExplanation) -> list[Line]:
        lines = []
        for path in explanation.paths[:_MAX_PREFIX_PATHS]:
            names = " → ".join(self._baskets.get_item_names(path.items)) or "(the root)"
            symbol, style = (" ✓ ", PLAIN) if path.contains_itemset else ("   ", MUTED)
            lines.append([Span(f"{path.basket_count:>9,}"), Span(symbol, SUCCESS), Span(names, style)])
        if (omitted_count := explanation.path_count - _MAX_PREFIX_PATHS) > 0:
            lines.append([Span(f"{'':9}   and {omitted_count:,} more", MUTED)])
        matching_paths = format_quantity(explanation.matching_path_count, "matching path")
        return [*lines, self._format_count(explanation.count, f"from {matching_paths}")]

    def _format_itemset(self, items: Sequence[int]) -> str:
        return "{" + ", ".join(self._baskets.get_item_names(items)) + "}"

    def _format_count(self, count: int, label: str) -> Line:
        return [Span(f"{count:>9,}  ", SUCCESS if count >= self._min_count else ERROR), Span(label)]

    def _format_tid_set(self, tid_set: TidSet, label: str) -> list[Line]:
        basket_labels = list(self._baskets.source.get_basket_labels(tid_set.first_basket_ids))
        if tid_set.basket_count > len(basket_labels):
            basket_labels.append("…")
        sample = Span(f"{'':9}  {', '.join(basket_labels)}", MUTED)
        return [self._format_count(tid_set.basket_count, label), [sample]]
