"""The Thresholds pane: a slider for each threshold of the current view, and the mining algorithm."""

from basketui.session.snapshot import SessionSnapshot
from basketui.session.threshold_controls import THRESHOLD_CONTROLS, list_threshold_names
from basketui.tui.keymap import create_bindings
from basketui.tui.panes.base import PaneMessage, SnapshotPane
from basketui.tui.theme import ACCENT, BOLD, MUTED, STRONG
from basketui.tui.widgets.table import POINTER_WIDTH, add_pointer, draw_table, measure_columns
from basketui.tui.widgets.text import Line, Span, fit_line, measure_line, wrap_text

_ALGORITHM_ROW = "miner"
_MIN_EXPANDED_HEIGHT = 16


def format_threshold(snapshot: SessionSnapshot, name: str) -> str:
    return THRESHOLD_CONTROLS[name].format_value(snapshot.query.thresholds, snapshot.support_total)


def summarize_thresholds(snapshot: SessionSnapshot) -> Line:
    """Return the thresholds on one line, for when the pane is hidden."""
    line: Line = []
    for name in list_threshold_names(snapshot.query.view)[:4] if snapshot.dataset.baskets is not None else ():
        line += [Span(f" {name} ", MUTED), Span(f"{format_threshold(snapshot, name)} ")]
    return line


class ThresholdsPane(SnapshotPane):
    BINDINGS = create_bindings("Thresholds pane")
    HELP = (
        "Every threshold is inclusive and exact. The automatic minimum support is the count of the 5,000th most "
        "frequent pair, with at most 3 items. Raising a threshold reuses what is in memory."
    )

    class ThresholdStepped(PaneMessage[tuple[str, int]]):
        """The value is the threshold's name and the direction, -1 or 1."""

    class ThresholdSelected(PaneMessage[str]):
        """The user wants to enter a value for the row with this name."""

    def __init__(self) -> None:
        super().__init__(id="thresholds")
        self._row_names: list[str] = []

    @property
    def _selected_name(self) -> str:
        return self._row_names[self.table.cursor_index]

    def get_inputs(self) -> object:
        return self.snapshot.query, self.snapshot.dataset, self.snapshot.lattice.view

    def redraw_content(self) -> None:
        query = self.snapshot.query
        self._row_names = list(list_threshold_names(query.view))
        if "algorithm" in query.view.command.options:
            self._row_names.append(_ALGORITHM_ROW)
        self.table.set_drawing(self._draw_lines, len(self._row_names))
        self.table.page_size = len(self._row_names)
        is_automatic = query.settings.thresholds.is_automatic and query.thresholds.min_count
        self.redraw_pane("2 Thresholds", top_right=[Span("automatic", ACCENT)] if is_automatic else None)

    def _draw_lines(self, width: int, height: int, is_focused: bool) -> list[Line]:
        is_expanded = height >= _MIN_EXPANDED_HEIGHT
        label_width = 31 if is_expanded else 20
        lines = []
        for name in self._row_names:
            value = self._describe_algorithm() if name == _ALGORITHM_ROW else format_threshold(self.snapshot, name)
            label = [Span(f"{name:<11}"), Span(value, BOLD)]
            label = fit_line(label, max(measure_line(label), label_width))
            is_selected = is_focused and name == self._selected_name
            label = add_pointer(label, measure_line(label) + POINTER_WIDTH, is_selected, is_focused)
            if name == _ALGORITHM_ROW:
                lines.append(label)
            elif name == "support" and not is_expanded:  # Its value leaves no room for the slider.
                lines += [label, [Span(" " * POINTER_WIDTH), *self._draw_slider(name, width - POINTER_WIDTH)]]
            else:
                lines.append([*label, Span(" "), *self._draw_slider(name, width - POINTER_WIDTH - label_width - 1)])
        if is_expanded:
            control = THRESHOLD_CONTROLS.get(self._selected_name)
            help_text = control.help if control else "Every algorithm gives the same result."
            lines += [[], *wrap_text(help_text, width, MUTED), [], *self._draw_level_counts(width)]
        return lines

    def _draw_slider(self, name: str, width: int) -> Line:
        if width <= 2:
            return []
        control = THRESHOLD_CONTROLS[name]
        position = control.get_slider_position(self.snapshot.query.thresholds, self.snapshot.support_total)
        filled_width = round(position * (width - 1))
        return [Span("━" * filled_width, ACCENT), Span("●", STRONG), Span("─" * (width - 1 - filled_width), MUTED)]

    def _describe_algorithm(self) -> str:
        query = self.snapshot.query
        requested = str(query.view.command.get_non_defaults(query.settings).get("algorithm", "auto"))
        if requested == "auto" and query.run and query.run.lattice is not None and query.run.lattice.algorithm:
            return f"auto: {query.run.lattice.algorithm}"
        return requested

    def _draw_level_counts(self, width: int) -> list[Line]:
        """Show the effect of the thresholds on each level, since the Lattice pane is hidden in this layout."""
        view = self.snapshot.lattice.view
        if view is None:
            return []
        titles = ["Items", "Frequent"]
        counts = [[count] for count in view.level_counts[1:]]
        if levels := view.lattice.levels:
            titles += ["Joined", "Pruned", "Counted"]
            counts = [[level.frequent, level.joined, level.pruned, level.counted] for level in levels]
        rows = [[f"{number:,}" for number in (size, *row)] for size, row in enumerate(counts, 1)]
        return draw_table(measure_columns(titles, rows), rows, width)

    def action_step_value(self, direction: int) -> None:
        if self._selected_name == _ALGORITHM_ROW:
            self.action_edit_value()
        else:
            self.screen.post_message(self.ThresholdStepped((self._selected_name, direction)))

    def action_edit_value(self) -> None:
        self.screen.post_message(self.ThresholdSelected(self._selected_name))
