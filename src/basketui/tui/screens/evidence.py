"""The evidence that a drill-down shows: counts, concentration, significance, hold-out validation and receipts."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import batched
from typing import NamedTuple

from basketui.commands.frequent_patterns import RULES_COMMAND, RulesCommand
from basketui.commands.pipeline import evaluate_rows
from basketui.data.baskets import Baskets
from basketui.errors import BasketuiError
from basketui.formatting import format_p_value, format_percent, format_quantity, format_ratio
from basketui.job import Job
from basketui.options.settings import Settings
from basketui.results import Entry, Results
from basketui.rules.rules import Rules
from basketui.session.listing import Listing
from basketui.session.session import DEFAULT_HOLDOUT, Session
from basketui.session.snapshot import SessionSnapshot
from basketui.tui.panes.base import WideTablePane, format_entry
from basketui.tui.screens.base import SessionScreen
from basketui.tui.theme import BOLD, CURSOR, ERROR, MUTED, PLAIN, SUCCESS, WARNING, TextStyle
from basketui.tui.widgets.table import Column, TextLabel, draw_column_chart, measure_columns
from basketui.tui.widgets.text import Line, Span, fit_line, join_columns, justify_line, wrap_text
from basketui.validation.recount import RuleRecount
lazy from basketui.rules.diagnostics import estimate_uncertainty
lazy from basketui.validation.concentration import RuleConcentration
lazy from basketui.validation.holdout import MIN_CONFIDENCE_RETENTION, validate_on_holdout

_LEFT_COLUMN_WIDTH = 33
_MIN_SIDE_BY_SIDE_WIDTH = 100
_MAX_FORMULA_WIDTH = 84
_LABEL_WIDTH = 12
_MAX_CHART_HEIGHT = 6


class Formula(NamedTuple):
    measure_name: str
    calculation: str
    value: str


class Fact(NamedTuple):
    label: str
    text: str
    style: TextStyle = PLAIN


def fill_formulas(rule: Results, job: Job) -> list[Formula]:
    """Return the formula of each count-based measure, with the counts of the one-row `rule` filled in."""
    measures = [measure for measure in rule.measures.values() if measure.formula]
    count_names = {"n": "count", "a": "antecedent_count", "c": "consequent_count"}
    names = [*count_names.values(), *(measure.name for measure in measures)]
    values = rule.compute_measures(names, job).row(0, named=True)
    counts = {symbol: f"{values[name]:,}" for symbol, name in count_names.items()} | {"N": f"{rule.total_count:,}"}
    formulas = []
    for measure in measures:
        value = "undefined" if values[measure.name] is None else measure.format_value(values[measure.name])
        formulas.append(Formula(measure.name, measure.formula.format(**counts), value))
    return formulas


def draw_formulas(formulas: Sequence[Formula], width: int) -> list[Line]:
    width = min(width, _MAX_FORMULA_WIDTH)
    return [
        justify_line([Span(f"{name:<11}", MUTED), Span(calculation)], [Span(f"= {value:>6}", BOLD)], width)
        for name, calculation, value in formulas
    ]


def draw_counts(
    recount: RuleRecount, formulas: Sequence[Formula], selected_cell: str, is_rule: bool, width: int
) -> list[Line]:
    """Draw the 2×2 contingency table and the formulas. An itemset has only two cells and its support."""

    def format_cell(cell: str) -> Line:
        count = len(recount.basket_ids_by_cell[cell])
        span = Span(f"▶ {count:,} ", CURSOR) if cell == selected_cell else Span(f"{count:,} ")
        return fit_line([span], _LABEL_WIDTH, align_right=True)

    if not is_rule:
        return [
            [Span("with all items", MUTED), *format_cell("both")],
            [Span("the rest      ", MUTED), *format_cell("then_only")],
            *draw_formulas(formulas[:1], width),
        ]
    table = [
        [Span(f"{'Then ':>20}{'not Then ':>12}", MUTED)],
        [Span("If      ", MUTED), *format_cell("both"), *format_cell("if_only")],
        [Span("not If  ", MUTED), *format_cell("then_only"), *format_cell("neither")],
    ]
    if width >= _MIN_SIDE_BY_SIDE_WIDTH:
        return join_columns(table, _LEFT_COLUMN_WIDTH, draw_formulas(formulas, width - _LEFT_COLUMN_WIDTH - 2))
    return table + draw_formulas(formulas, width)


def draw_concentration(
    concentration: RuleConcentration, fee_warnings: Sequence[str], width: int, height: int
) -> list[Line]:
    customer_count = concentration.customer_count
    facts = {"customers": "no customer column" if customer_count is None else f"{customer_count:,}"}
    for label, share in (("top two", concentration.top_two_share), ("anonymous", concentration.anonymous_share)):
        if share is not None:
            facts[label] = f"{format_percent(share)} of its baskets"
    if concentration.median_basket_size is not None:
        facts["basket size"] = f"median {concentration.median_basket_size:g} items"
    lines = [[Span(f"{label:<{_LABEL_WIDTH}}", MUTED), Span(text)] for label, text in facts.items()]
    warnings = []
    for warning in (*concentration.warnings, *fee_warnings):
        warnings += wrap_text(f"! {warning}", width, WARNING, max_lines=2)
    if concentration.counts_by_period.height:
        chart_width = max(width - _LEFT_COLUMN_WIDTH - 2, _LABEL_WIDTH)
        chart = _draw_history(concentration, chart_width, max(min(height - len(warnings) - 2, _MAX_CHART_HEIGHT), 1))
        lines = join_columns(lines, _LEFT_COLUMN_WIDTH, chart)
    return lines + warnings


def _draw_history(concentration: RuleConcentration, width: int, height: int) -> list[Line]:
    history = concentration.counts_by_period
    periods_per_column = math.ceil(history.height / width)
    counts = [sum(batch) for batch in batched(history["count"], periods_per_column, strict=False)]
    column_width = min(width // len(counts), 4)
    first_date, last_date = ([Span(str(history["period"][index])[:10], MUTED)] for index in (0, -1))
    return [
        [Span(f"its baskets over time, at most {max(counts):,}", MUTED)],
        *draw_column_chart(counts, height, column_width),
        justify_line(first_date, last_date, max(column_width * len(counts), len("2000-01-01  2000-12-31"))),
    ]


def draw_facts(facts: Sequence[Fact], width: int, height: int) -> list[Line]:
    lines = []
    for label, text, style in facts:
        text_lines = wrap_text(text, width - _LABEL_WIDTH, style, max_lines=2)
        lines += join_columns([[Span(label, MUTED)]], _LABEL_WIDTH, text_lines, separator="")
    return lines


def describe_significance(baskets: Baskets, rule: Entry, job: Job) -> list[Fact]:
    def format_interval(interval: tuple[float, float] | None, format_value: Callable[[float], str]) -> str:
        return "undefined" if interval is None else f"{' to '.join(map(format_value, interval))}, at 95%"

    estimate = estimate_uncertainty(baskets, rule, job)
    verdict, style = ("significant", SUCCESS) if estimate.is_significant else ("not significant", ERROR)
    p_value = format_p_value(estimate.p_value)
    level = format_p_value(estimate.significance_level)
    adjusted_lift = "undefined" if estimate.adjusted_lift is None else format_ratio(estimate.adjusted_lift)
    expected = f"{estimate.expected_count:,.1f} baskets from basket sizes and simpler rules"
    redundancy = Fact("redundant", "no: no simpler rule is as confident")
    if (subrule := estimate.dominating_subrule) is not None:
        confidence = format_percent(subrule.compute_measures(["confidence"], job).item())
        subrule_text = format_entry(baskets, subrule.to_entries()[0])
        redundancy = Fact("redundant", f"yes: {subrule_text} has confidence {confidence}", WARNING)
    return [
        Fact("test", f"{verdict}: Fisher's p is {p_value}, and the corrected level is {level}", style),
        Fact("confidence", format_interval(estimate.confidence_interval, format_percent)),
        Fact("lift", format_interval(estimate.lift_interval, format_ratio)),
        Fact("expected", f"{expected}: adjusted lift {adjusted_lift}"),
        redundancy,
    ]


def describe_holdout(listing: Listing, rule: Entry, job: Job) -> list[Fact]:
    """Validate `rule` on held-out baskets, if the training baskets alone produce it. `listing` is not changed."""
    mined = listing.run.result
    evaluated = listing.unfiltered
    if mined.split is None:
        is_rule_listing = isinstance(listing.view.command, RulesCommand)
        command = listing.view.command if is_rule_listing else RULES_COMMAND
        settings = command.update_settings(listing.settings if is_rule_listing else Settings(), holdout=DEFAULT_HOLDOUT)
        mined = command.mine_rows(listing.run.baskets, settings, job)
        evaluated = evaluate_rows(command, mined, settings, job).results
    assert isinstance(mined.results, Rules) and mined.split is not None
    split = mined.split.description
    if (rows := evaluated.find_rows([rule]))[0] >= 0:
        return [*_describe_verdict(evaluated.take_rows(rows), job), Fact("split", split)]
    if (rows := mined.results.find_rows([rule]))[0] >= 0:
        validated = validate_on_holdout(mined.results.take_rows(rows), mined.split, job)
        remark = "There it is a rule but no finding, so it is tested alone."
        return [*_describe_verdict(validated, job), Fact("split", f"{split} {remark}")]
    return [Fact("verdict", "none: the earlier baskets do not give it at these thresholds"), Fact("split", split)]


def _describe_verdict(validated_rule: Results, job: Job) -> list[Fact]:
    names = ["holds", "count", "confidence", "later_count", "later_confidence"]
    verdict, count, confidence, test_count, test_confidence = validated_rule.compute_measures(names, job).row(0)
    retention = f"keeps {(test_confidence or 0) / confidence:.0%} of its confidence"
    minimum = f"{MIN_CONFIDENCE_RETENTION:.0%}"
    verdicts = {
        "holds": (
            f"holds: it beats its expected count on later baskets and {retention} ({minimum} needed)",
            SUCCESS,
        ),
        "fails": (f"fails: it {retention}, and must both keep {minimum} and beat its expected count", ERROR),
    }
    text, style = verdicts.get(verdict, ("inconclusive: the later baskets are too few to tell", PLAIN))
    test_result = format_quantity(test_count, "basket")
    if test_confidence is not None:
        test_result += f", confidence {format_percent(test_confidence)}"
    return [
        Fact("verdict", text, style),
        Fact("mined on", f"{format_quantity(count, 'basket')}, confidence {format_percent(confidence)}"),
        Fact("tested on", test_result),
    ]


class ReceiptRequest(NamedTuple):
    baskets: Baskets
    basket_ids: tuple[int, ...]  # One basket, or those of one visit.
    highlighted_items: Collection[int]


class ReceiptTable(NamedTuple):
    title: str
    heading: str  # The columns that are the same on every line, written once as on a till receipt.
    columns: list[Column]
    rows: list[list[Line]]


class _SourceLine(NamedTuple):
    cells: list[str]
    location: str
    item_names: str
    drop_reason: str | None
    is_highlighted: bool


def build_receipt_table(request: ReceiptRequest, job: Job) -> ReceiptTable:
    baskets = request.baskets
    title = " + ".join(baskets.source.get_basket_labels(request.basket_ids))
    receipts = [baskets.source.read_receipt(basket_id, job) for basket_id in request.basket_ids]
    column_names = receipts[0].lines.columns
    lines = []
    for receipt in receipts:
        fields = zip(receipt.lines.rows(), receipt.locations, receipt.item_ids, receipt.drop_reasons, strict=True)
        for values, location, items, drop_reason in fields:
            cells = [str(value or "") for value in values]
            item_names = ", ".join(baskets.get_item_names(items))
            is_highlighted = any(item in request.highlighted_items for item in items)
            lines.append(_SourceLine(cells, location, item_names, drop_reason, is_highlighted))
    if len(lines) == 1:
        rows = _transpose_line(column_names, lines[0], baskets.get_item_names(request.highlighted_items))
        heading = f"{lines[0].location} of the source"
        return ReceiptTable(title, heading, measure_columns(["", "Column", "Value"], rows), rows)
    if not all(map(_shows_item_name, lines)):  # The names come from a product table.
        column_names = ["Item", *column_names]
        lines = [line._replace(cells=[line.item_names, *line.cells]) for line in lines]
    return _tabulate_lines(title, column_names, lines)


def _shows_item_name(line: _SourceLine) -> bool:
    """Return whether the cells contain a word of the item's name, which may have been respelled."""
    cell_words = set(" ".join(line.cells).casefold().split())
    return not line.item_names or not cell_words.isdisjoint(line.item_names.casefold().split())


def _transpose_line(column_names: Sequence[str], line: _SourceLine, item_names: Sequence[str]) -> list[list[Line]]:
    """Return a row for each non-empty cell, since one wide line reads better as a column. `item_names` come first."""
    highlighted_names = {name.casefold() for name in item_names}
    rows = []
    for name, cell in zip(column_names, line.cells, strict=True):
        is_highlighted = any(text.strip().casefold() in highlighted_names for text in (name, cell, f"{name}={cell}"))
        if cell:
            rows.append([[Span("●", SUCCESS)] if is_highlighted else [], [Span(name, MUTED)], [Span(cell)]])
    return sorted(rows, key=lambda row: not row[0])


def _tabulate_lines(title: str, column_names: Sequence[str], lines: Sequence[_SourceLine]) -> ReceiptTable:
    varying_indices = []
    constants = []
    for index, name in enumerate(column_names):
        values = {line.cells[index] for line in lines}
        if len(values) > 1:
            varying_indices.append(index)
        elif values:
            constants.append(f"{name} {values.pop() or '–'}")
    titles = ["", "Location", *(column_names[index] for index in varying_indices)]
    if any(line.drop_reason for line in lines):
        titles.append("Dropped")
    rows = []
    for line in sorted(lines, key=lambda line: not line.is_highlighted):
        symbol, style = ("●", BOLD) if line.is_highlighted else ("", PLAIN)
        cells = [[Span(line.cells[index], MUTED if line.drop_reason else style)] for index in varying_indices]
        drop_reason = [Span(line.drop_reason or "", WARNING)]
        rows.append([[Span(symbol, SUCCESS)], [Span(line.location, MUTED)], *cells, drop_reason])
    return ReceiptTable(title, " · ".join(constants), measure_columns(titles, rows), rows)


class ReceiptPane(WideTablePane):
    HELP = "Every source column of the basket's lines. The selected row's items (●) come first, with their location."

    def __init__(self, id: str | None = None) -> None:
        self._heading = TextLabel(id="receipt-heading")
        super().__init__(above=[self._heading], id=id)

    def show_receipt(self, receipt: ReceiptTable | None, error: BasketuiError | None) -> None:
        if receipt:
            self.table.set_wide_rows(receipt.columns, receipt.rows)
        else:
            self.table.set_message(error, ERROR)
        self._heading.show_paragraphs([[Span(receipt.heading, MUTED)]] if receipt and receipt.heading else [])
        self.redraw_pane("Receipt", [Span(f" {receipt.title}", BOLD)] if receipt else None)


class ReceiptScreen(SessionScreen):
    def __init__(self, session: Session, request: ReceiptRequest) -> None:
        self._pane = ReceiptPane()
        super().__init__(session, self._pane)
        self._receipt = self.worker_group.create_lookup(build_receipt_table)
        self._receipt.request(request)

    def redraw_body(self, snapshot: SessionSnapshot) -> None:
        self._pane.show_receipt(self._receipt.value, self._receipt.error)
