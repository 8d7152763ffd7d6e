"""Three aids to choosing thresholds: the support sweep, a scatter plot of the rules, and confidence against lift."""

import math
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from textual_plot import HiResMode, NumericAxisFormatter, PlotWidget

from basketui.arrays import Float64Array
from basketui.commands.frequent_patterns import RulesCommand
from basketui.errors import InputError
from basketui.formatting import format_duration, format_percent, format_quantity, format_ratio
from basketui.job import Job
from basketui.results import Entry
from basketui.rules.diagnostics import compare_confidence_and_lift, sweep_supports
from basketui.rules.rules import Rules
from basketui.session.listing import Listing
from basketui.session.session import Session
from basketui.session.snapshot import SessionSnapshot
from basketui.session.workers import BackgroundLookup
from basketui.tui.keymap import create_bindings
from basketui.tui.panes.base import Pane, format_entry, format_item_names, format_tabs
from basketui.tui.screens.base import SessionScreen
from basketui.tui.screens.drill_down import DrillDownScreen
from basketui.tui.theme import ACCENT, ERROR, MUTED, SUCCESS, WARNING
from basketui.tui.widgets.table import Cell, Column, LineView, draw_table
from basketui.tui.widgets.text import Line, Span, join_columns, wrap_text

_MAX_SCATTER_POINTS = 4000
_SWEEP_SERIES = frozendict(itemsets=("o", ACCENT), rules=("x", WARNING), ms=("+", SUCCESS))
_LIFT_BAND_MARKERS = (("·", MUTED), ("o", ACCENT), ("●", WARNING))
_LIFT_BAND_QUANTILES = (0, 0.5, 0.9, 1)
_X_MARGIN = 0.05  # Axes extend beyond the data, because a point exactly on a limit is not drawn.
_Y_MARGIN = 0.3
_MIN_STACKED_HEIGHT = 30


class Plot(StrEnum):
    SWEEP = "Sweep"
    SCATTER = "Scatter"
    COMPARISON = "Confidence or lift"


class _RankedRule(NamedTuple):
    rule: Rules
    entry: Entry
    confidence: float
    lift: float


class _Comparison(NamedTuple):
    rules: list[_RankedRule]  # The top rules by confidence, then equally many by lift.
    notes: list[str]


class _LogAxisFormatter(NumericAxisFormatter):
    """Labels an axis whose plotted values are base-10 logarithms."""

    def __init__(self, as_percent: bool) -> None:
        self._as_percent = as_percent

    def get_ticks(self, min_: float, max_: float, max_ticks: int = 8) -> list[float]:
        decade_count = max_ - min_
        mantissas = [1] if decade_count > 2.5 else [1, 2, 5] if decade_count > 1 else [1, 2, 3, 4, 5, 7]
        exponents = range(int(min_) - 1, int(max_) + 1)
        ticks = [exponent + math.log10(mantissa) for exponent in exponents for mantissa in mantissas]
        return [tick for tick in ticks if min_ <= tick <= max_]

    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        return [f"{100 * 10**tick:.4g}%" if self._as_percent else f"{10**tick:,.0f}" for tick in ticks]


class PlotsScreen(SessionScreen):
    BINDINGS = create_bindings("Plots")
    HELP = (
        "The sweep mines at one minimum support after another, with the other thresholds as they are. The scatter plot "
        "has a point for each rule. The last section shows why confidence alone misleads: a popular consequent makes "
        "any rule confident."
    )

    def __init__(self, session: Session, listing: Listing) -> None:
        rules = listing.run.result.results
        if not (isinstance(listing.view.command, RulesCommand) and isinstance(rules, Rules)):
            raise InputError("The plots are of rules. f shows those.")
        self._run = listing.run
        self._rules = rules
        self._selected_plot = Plot.SWEEP
        self._plotted_data: object = None
        self._has_cursor_moved = False
        self._legend = LineView("legend")
        self._pane = Pane(id="plot-rows")
        self._plot = PlotWidget(allow_pan_and_zoom=False)
        self._plot.can_focus = False
        self._plot.set_reactive(PlotWidget.margin_top, 1)
        super().__init__(session, self._legend, self._plot, self._pane)
        self._sweep = self.worker_group.create_lookup(self._sweep_supports)
        self._scatter = self.worker_group.create_lookup(_sample_measures)
        self._comparison = self.worker_group.create_lookup(_rank_rules)

    def _sweep_supports(self, rules: Rules, job: Job) -> list[dict[str, Any]]:
        thresholds = replace(self._run.result.thresholds, min_count=None, min_support=None)
        sweep_job = job.with_partial_callback(lambda frame: job.publish_partial(frame.to_dicts))
        return sweep_supports(rules.baskets, thresholds, self._run.settings.miner, sweep_job).to_dicts()

    def describe_status(self, snapshot: SessionSnapshot) -> Line:
        rule_count = format_quantity(len(self._rules), "rule")
        is_sampled = self._selected_plot is Plot.SCATTER and len(self._rules) > _MAX_SCATTER_POINTS
        return [Span(f"a sample of {_MAX_SCATTER_POINTS:,} from {rule_count}" if is_sampled else rule_count, MUTED)]

    def redraw_body(self, snapshot: SessionSnapshot) -> None:
        plot = self._selected_plot
        self._plot.display = plot is not Plot.COMPARISON
        self._pane.update_classes({"-sweep": plot is Plot.SWEEP, "-scatter": plot is Plot.SCATTER})
        lookups: list[BackgroundLookup[Rules, Any]] = [self._sweep, self._scatter, self._comparison]
        lookup = lookups[list(Plot).index(plot)]
        lookup.request(self._rules)
        needs_plotting = lookup.value is not self._plotted_data
        self._plotted_data = lookup.value
        if needs_plotting:
            self._plot.clear()
        legend: Line = []
        table = self._pane.table
        table.set_message(lookup.error, ERROR)
        if plot is Plot.SWEEP and (steps := self._sweep.value):
            legend = [Span(f"  {marker} {name}", style) for name, (marker, style) in _SWEEP_SERIES.items()]
            self._list_steps(steps)
            if needs_plotting:
                self._plot_sweep(steps)
        elif plot is Plot.SCATTER and (measures := self._scatter.value) is not None and measures.size:
            legend = _describe_lift_bands(measures[2])
            table.set_message("Each point is a rule. Those at the top right are frequent and reliable.")
            if needs_plotting:
                self._plot_rules(*measures)
        elif plot is Plot.COMPARISON and (comparison := self._comparison.value) and comparison.rules:
            table.set_drawing(partial(self._draw_comparison, comparison), len(comparison.rules))
            table.page_size = table.row_count
        self._pane.redraw_pane("")
        self._legend.show_lines(lambda width, height: [[Span(" "), *format_tabs(list(Plot), plot), *legend]])

    def _plot_sweep(self, steps: list[dict[str, Any]]) -> None:
        log_support = np.log10([step["support"] for step in steps])
        series = np.array([(step["itemsets"], step["rules"], step["seconds"] * 1000) for step in steps]).T
        self._set_axes(log_support, _LogAxisFormatter(as_percent=False), "")
        self._plot.set_ylimits(-_Y_MARGIN, math.log10(series.max() + 1) + _Y_MARGIN)
        for values, (marker, style) in zip(series, _SWEEP_SERIES.values(), strict=True):
            if (is_plottable := values >= 1).any():  # A logarithmic axis has no 0.
                points = log_support[is_plottable], np.log10(values[is_plottable])
                self._plot.plot(*points, str(self._pane.app.resolve_style(style + MUTED)), HiResMode.BRAILLE)
                self._plot.scatter(*points, marker, str(self._pane.app.resolve_style(style)))

    def _plot_rules(self, support: Float64Array, confidence: Float64Array, lift: Float64Array) -> None:
        log_support = np.log10(support)
        self._set_axes(log_support, NumericAxisFormatter(), "confidence, %")
        self._plot.set_ylimits(-5, 108)
        bands = np.searchsorted(np.quantile(lift, _LIFT_BAND_QUANTILES[1:-1]), lift)
        for band, (marker, style) in enumerate(_LIFT_BAND_MARKERS):
            if (is_in_band := bands == band).any():
                points = log_support[is_in_band], 100 * confidence[is_in_band]
                self._plot.scatter(*points, marker, str(self._pane.app.resolve_style(style)))

    def _set_axes(self, log_support: Float64Array, y_formatter: NumericAxisFormatter, y_label: str) -> None:
        self._plot.set_x_formatter(_LogAxisFormatter(as_percent=True))
        self._plot.set_xlabel("support")
        self._plot.set_xlimits(float(log_support.min()) - _X_MARGIN, float(log_support.max()) + _X_MARGIN)
        self._plot.set_y_formatter(y_formatter)
        self._plot.set_ylabel(y_label)

    def _list_steps(self, steps: list[dict[str, Any]]) -> None:
        current_count = self._run.result.thresholds.min_count or 1
        nearest_index = min(range(len(steps)), key=lambda index: abs(steps[index]["min_count"] - current_count))
        if not self._has_cursor_moved:
            self._pane.table.cursor_index = nearest_index

        def get_row(index: int) -> list[Cell]:
            step = steps[index]
            counts = [f"{step[name]:,}" for name in ("min_count", "itemsets", "rules")]
            remark = Span("← nearest to now" if index == nearest_index else "", MUTED)
            return [format_percent(step["support"]), *counts, format_duration(step["seconds"]), [remark]]

        columns = [Column(title, 9, True) for title in ("Support", "Baskets", "Itemsets", "Rules", "Time")]
        self._pane.table.set_rows([*columns, Column("", stretch=1)], len(steps), get_row)

    def _draw_comparison(self, comparison: _Comparison, width: int, height: int, is_focused: bool) -> list[Line]:
        """Draw both rankings side by side or stacked if they fit, and otherwise the one that has the cursor."""
        baskets = self._rules.baskets
        cursor_index = self._pane.table.cursor_index
        ranking_size = len(comparison.rules) // 2
        rows: list[list[Cell]] = []
        for _, entry, confidence, lift in comparison.rules:
            format_names = partial(format_item_names, [baskets.get_item_names(items) for items in entry])
            rows.append([format_names, format_percent(confidence), format_ratio(lift)])

        def draw_rankings(table_width: int) -> list[list[Line]]:
            tables = []
            for title, start in (("By confidence", 0), ("By lift", ranking_size)):
                columns = [Column(title, 10, stretch=1), Column("Conf", 5, True), Column("Lift", 5, True)]
                tables.append(
                    draw_table(columns, rows[start : start + ranking_size], table_width, cursor_index - start)
                )
            return tables

        half_width = (width - 2) // 2
        has_long_names = any(len(format_entry(baskets, rule.entry)) > half_width for rule in comparison.rules)
        by_confidence, by_lift = draw_rankings(width)
        if has_long_names and height >= _MIN_STACKED_HEIGHT:
            lines = [*by_confidence, [], *by_lift]
        elif self.has_class("-wide") or not has_long_names:
            by_confidence, by_lift = draw_rankings(half_width)
            lines = join_columns(by_confidence, half_width, by_lift)
        elif cursor_index < ranking_size:
            lines = [*by_confidence, [Span("  ↓ continues with the top rules by lift", MUTED)]]
        else:
            lines = by_lift
        lines += [[], *wrap_text(format_entry(baskets, comparison.rules[cursor_index].entry), width), []]
        return lines + [line for note in comparison.notes for line in wrap_text(note, width, WARNING)]

    def on_pane_cursor_moved(self) -> None:
        self._has_cursor_moved = True

    def action_change_plot(self, step: int) -> None:
        plots = list(Plot)
        self._selected_plot = plots[(plots.index(self._selected_plot) + step) % len(plots)]
        self._pane.table.cursor_index = 0
        self._has_cursor_moved = False

    def action_select_plot_row(self) -> None:
        index = self._pane.table.cursor_index
        if self._selected_plot is Plot.SWEEP and self._sweep.value:
            self.session.update_options(min_count=self._sweep.value[index]["min_count"])
            self.dismiss()
        elif self._selected_plot is Plot.COMPARISON and self._comparison.value and self._comparison.value.rules:
            rule, entry, _, _ = self._comparison.value.rules[index]
            self.open_screen(DrillDownScreen(self.session, rule, entry, True, rule.frame["count"][0]))


def _sample_measures(rules: Rules, job: Job) -> Float64Array:
    """Return the support, confidence and lift of a fixed random sample of `rules`, with shape (3, sample size)."""
    rows = np.random.default_rng(0).choice(len(rules), min(len(rules), _MAX_SCATTER_POINTS), replace=False)
    return rules.take_rows(rows).compute_measures(["support", "confidence", "lift"], job).to_numpy().T


def _describe_lift_bands(lift: Float64Array) -> Line:
    bands = zip(_LIFT_BAND_MARKERS, pairwise(np.quantile(lift, _LIFT_BAND_QUANTILES)), strict=True)
    labels = [
        Span(f"  {marker} {format_ratio(low)}–{format_ratio(high)}", style) for (marker, style), (low, high) in bands
    ]
    return [Span("  lift", MUTED), *labels]


def _rank_rules(rules: Rules, job: Job) -> _Comparison:
    by_confidence, by_lift, notes = compare_confidence_and_lift(rules, job)
    ranked_rules = []
    for ranking in (by_confidence, by_lift):
        values = ranking.compute_measures(["confidence", "lift"], job).rows()
        for index, entry in enumerate(ranking.to_entries()):
            ranked_rules.append(_RankedRule(ranking.take_rows(slice(index, index + 1)), entry, *values[index]))
    return _Comparison(ranked_rules, notes)
