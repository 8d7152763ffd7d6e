"""The Lattice pane: three levels side by side, with edges from the selected node to its subsets and supersets."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import batched
lazy from statistics import median_high

from basketui.formatting import format_percent, format_quantity
from basketui.session.snapshot import LatticeNode, LatticeView
from basketui.tui.keymap import create_bindings
from basketui.tui.panes.base import SnapshotPane, format_entry, format_item_names
from basketui.tui.theme import ACCENT, BOLD, MUTED, PLAIN, WARNING
from basketui.tui.widgets.table import POINTER_WIDTH, add_pointer
from basketui.tui.widgets.text import Line, Span, fit_height, fit_line, justify_line, measure_line, wrap_text

_FLAG_SYMBOLS = frozendict(closed="●", maximal="◆")
_FLAG_DESCRIPTIONS = frozendict(closed="closed", maximal="closed and maximal")
_JUNCTIONS = " ────╭╮┬─╰╯┴│├┤┼"  # Indexed by the sum of the directions: up 8, down 4, left 2, right 1.
_EDGE_WIDTH = 3
_HEADING_HEIGHT = 2
_DESCRIPTION_HEIGHT = 2
_MIN_HEIGHT_FOR_DESCRIPTION = 9
_MIN_HEIGHT_FOR_REASON = 8
_SUBSET_WIDTH_PERCENT = 26
_MAX_NODE_HEIGHT = 4


class LatticePane(SnapshotPane):
    BINDINGS = create_bindings("Lattice pane", "The selected row")
    HELP = (
        "Each column is a level: the itemsets of one size, with their counts. Edges join the selected set to its "
        "subsets on the left and its supersets on the right. A closed set (●) has no superset with the same count, "
        "and a maximal set (◆) has no frequent superset. Dashed edges lead to the border: sets below the minimum "
        "support, or that Apriori prunes uncounted because one of their subsets is."
    )

    def get_inputs(self) -> object:
        return self.snapshot.lattice, self.snapshot.mining.is_busy

    def redraw_content(self) -> None:
        lattice = self.snapshot.lattice
        view = lattice.view
        if view is None:
            self.table.set_message("The itemsets appear here as they are mined.")
            self.redraw_pane("3 Lattice")
            return
        self.table.set_drawing(partial(self._draw_graph, _LatticeRenderer(view)), view.node_count)
        self.table.cursor_index = lattice.position.index if lattice.cursor_node else view.position.index
        level_counts = " · ".join(f"{count:,}" for count in view.level_counts[1:])
        legend = [Span("● closed  ◆ maximal  ╌ border", MUTED)]
        self.redraw_pane("3 Lattice", self._describe_status(view), [Span(f"levels {level_counts}", MUTED)], legend)

    def _describe_status(self, view: LatticeView) -> Line:
        is_mining = self.snapshot.mining.is_busy
        status = []
        if not view.lattice.is_complete:
            status.append(Span("  filling in…" if is_mining else "  incomplete", WARNING))
        elif is_mining:
            status.append(Span("  stale", WARNING))
        if view.position.kind != "frequent":
            status.append(Span(f"  only {view.position.kind}", ACCENT))
        return status

    def _draw_graph(self, renderer: _LatticeRenderer, width: int, height: int, is_focused: bool) -> list[Line]:
        view = renderer.view
        node = view.nodes.get(self.table.cursor_index)
        description = []
        if node and height >= _MIN_HEIGHT_FOR_DESCRIPTION:
            description = wrap_text(renderer.describe_node(node), width, PLAIN, _DESCRIPTION_HEIGHT)
            height -= _DESCRIPTION_HEIGHT
        list_height = height - _HEADING_HEIGHT
        text_width = width - 2 * _EDGE_WIDTH
        subset_width = text_width * _SUBSET_WIDTH_PERCENT // 100
        superset_width = min((text_width - subset_width) // 2, renderer.estimate_node_width())
        level_width = text_width - subset_width - superset_width

        level_lines, cursor_y = self._draw_level(renderer, level_width, height)
        subsets = supersets = _NeighborColumn()
        if node and self.table.cursor_index == view.position.index:  # Otherwise the neighbours are another node's.
            subsets = renderer.draw_subsets(subset_width, list_height)
            supersets = renderer.draw_supersets(superset_width, list_height)
        level_heading = [[Span(" " * POINTER_WIDTH), *line] for line in renderer.draw_heading(0)]
        margin = fit_height([], _HEADING_HEIGHT)
        columns = [
            (subset_width, renderer.draw_heading(-1) + subsets.lines),
            (_EDGE_WIDTH, margin + subsets.draw_edges(cursor_y, list_height, is_left=True)),
            (level_width, level_heading + level_lines),
            (_EDGE_WIDTH, margin + supersets.draw_edges(cursor_y, list_height, is_left=False)),
            (superset_width, renderer.draw_heading(1) + supersets.lines),
        ]
        lines: list[Line] = [[] for _ in range(height)]
        for column_width, column_lines in columns:
            for line, part in zip(lines, fit_height(column_lines, height), strict=True):
                line.extend(fit_line(part, column_width))
        return lines + description

    def _draw_level(self, renderer: _LatticeRenderer, width: int, height: int) -> tuple[list[Line], int]:
        """Return the lines of the middle column, and the index of the cursor's line."""
        node_height = renderer.choose_node_height(width - POINTER_WIDTH)
        visible_indices = self.table.scroll_to_cursor(height, _HEADING_HEIGHT, node_height)
        lines: list[Line] = [] if visible_indices else wrap_text("None at this level.", width, MUTED)
        for index in visible_indices:
            node = renderer.view.nodes.get(index)
            node_lines = renderer.draw_node(node, width - POINTER_WIDTH, node_height) if node else []
            for y, line in enumerate(fit_height(node_lines, node_height)):
                is_selected = index == self.table.cursor_index
                lines.append(add_pointer(line, width, is_selected, self.is_active, pointer=" " if y else "▶"))
        return lines, (self.table.cursor_index - visible_indices.start) * node_height


class _NeighborColumn:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.edges: dict[int, bool] = {}  # For each line at which an edge ends, whether its node is frequent.

    def add_node(self, line: Line, is_frequent: bool) -> None:
        self.edges[len(self.lines)] = is_frequent
        self.lines.append(line)

    def draw_edges(self, cursor_y: int, height: int, *, is_left: bool) -> list[Line]:
        """Draw the edges from line `cursor_y` of the middle column: solid to frequent nodes, dashed to the others."""
        edges = {y: is_frequent for y, is_frequent in self.edges.items() if y < height}
        if not edges:
            return []
        top, bottom = min(cursor_y, *edges), max(cursor_y, *edges)
        solid_ys = [cursor_y, *(y for y, is_frequent in edges.items() if is_frequent)]
        lines = fit_height([], top)
        for y in range(top, bottom + 1):
            inner = Span("─" if y == cursor_y else " ", ACCENT)
            outer = Span("─", ACCENT) if edges.get(y) else Span("╌" if y in edges else " ", MUTED)
            left, right = (outer, inner) if is_left else (inner, outer)
            directions = {8: y > top, 4: y < bottom, 2: left.text != " ", 1: right.text != " "}
            junction = _JUNCTIONS[sum(value for value, is_connected in directions.items() if is_connected)]
            lines.append([left, Span(junction, ACCENT if min(solid_ys) <= y <= max(solid_ys) else MUTED), right])
        return lines


class _LatticeRenderer:
    """Formats the headings and nodes of one `LatticeView`."""

    def __init__(self, view: LatticeView) -> None:
        self.view = view
        self._baskets = view.lattice.baskets
        self._min_count = view.lattice.min_count

    def estimate_node_width(self) -> int:
        names = self._baskets.item_names
        median_length = median_high(map(len, names[:: len(names) // 50 + 1]))  # Of a sample.
        name_count = 1 if self.view.lattice.kind == "itemset" else 2
        return max(median_length, 13) * name_count + 12  # The count and the symbols take about 12 cells.

    def choose_node_height(self, width: int) -> int:
        """Give long names a line each, or the column would show only their first letters."""
        nodes = list(self.view.nodes.values())
        if not nodes or nodes[0].added_item is not None:
            return 1
        median_length = median_high(len(format_entry(self._baskets, node.entry)) for node in nodes)
        if median_length <= width - 3:
            return 1
        return min(self.view.position.size, _MAX_NODE_HEIGHT, math.ceil(median_length / max(width - 7, 1)) + 1)

    def draw_heading(self, level_offset: int) -> list[Line]:
        """Return the heading of the level that is `level_offset` above the cursor's."""
        lattice = self.view.lattice
        size = self.view.position.size + level_offset
        if size == 0:
            return [[Span("no item", BOLD + MUTED)], []]
        title = f"{format_quantity(size, 'item')}: {sum(self.view.level_counts[size : size + 1]):,}"
        note = ""
        if size > lattice.max_length:
            title = format_quantity(size, "item")
            note = "over the maximum length"
        elif size <= len(lattice.levels):
            level = lattice.levels[size - 1]
            title += f" of {level.counted:,}"
            note = f"{level.joined:,} joined, {level.pruned:,} pruned" if level.pruned else ""
        if level_offset == 0 and (anchor := self.view.position.anchor):
            note = f"{'with' if sum(map(len, anchor)) < size else 'within'} {format_entry(self._baskets, anchor)}"
        return [[Span(title, BOLD + MUTED if level_offset else BOLD)], [Span(note, MUTED)]]

    def draw_node(self, node: LatticeNode, width: int, height: int = 1) -> list[Line]:
        """Return the node's item names on at most `height` lines, with its count on the first."""
        style = PLAIN if self._is_frequent(node) else MUTED
        count = self._format_count(node)
        name_width = width - measure_line(count) - 1
        steps = [self._baskets.get_item_names(items) for items in node.entry]
        if node.added_step is not None:  # A supersequence has a dot for each item but the added one.
            for step, items in enumerate(node.entry):
                for index, item in enumerate(items):
                    if (step, item) != (node.added_step, node.added_item):
                        steps[step][index] = "·"
            lines = [format_item_names(steps, name_width, style)]
        elif node.added_item is not None:
            added_name = self._baskets.item_names[node.added_item]
            lines = [[Span("+ ", MUTED), *format_item_names([[added_name]], name_width - 2, style)]]
        elif height == 1:
            lines = [format_item_names(steps, name_width, style)]
        else:
            names = [f"{'+' if index else '→'} {name}" for step in steps for index, name in enumerate(step)]
            names[0] = steps[0][0]
            groups = [" ".join(group) for group in batched(names, math.ceil(len(names) / height), strict=False)]
            lines = [format_item_names([[text]], width if y else name_width, style) for y, text in enumerate(groups)]
        return [justify_line(lines[0], count, width), *lines[1:]]

    def draw_subsets(self, width: int, height: int) -> _NeighborColumn:
        column = _NeighborColumn()
        if self.view.position.size == 1:
            total = [Span(f"{self.view.lattice.total_count:,} ")]
            column.add_node(justify_line([Span("all", MUTED)], total, width), is_frequent=True)
            return column
        nodes = self.view.subsets
        node_height = max(min(height // max(len(nodes), 1), self.view.position.size + 1), 1)
        for node in nodes[: height // node_height]:
            is_frequent = self._is_frequent(node)
            text = format_entry(self._baskets, node.entry)
            if node_height == 1 or len(f"{text} {node.count:,} ") <= width:
                column.add_node(self.draw_node(node, width)[0], is_frequent)
            else:
                column.lines += wrap_text(text, width, PLAIN if is_frequent else MUTED, node_height - 1)
                column.add_node(fit_line(self._format_count(node), width, align_right=True), is_frequent)
        return column

    def draw_supersets(self, width: int, height: int) -> _NeighborColumn:
        """List the most frequent supersets, and keep room for a few of the border, both counted and pruned."""
        nodes = self.view.supersets
        frequent = [node for node in nodes if self._is_frequent(node)]
        infrequent = [node for node in nodes if not self._is_frequent(node) and not node.pruned_by]
        pruned = [node for node in nodes if node.pruned_by][:1]
        reason = self._draw_pruning_reason(pruned[0], width) if pruned and height >= _MIN_HEIGHT_FOR_REASON else []
        frequent_count = self.view.frequent_superset_count
        border_count = self.view.superset_count - frequent_count
        frequent_height = height - min(len(infrequent), 2) - len(pruned) - len(reason) - min(border_count, 1)
        if frequent_count > frequent_height:
            frequent = frequent[: max(frequent_height - 1, 1)]

        column = _NeighborColumn()
        self._add_nodes(column, frequent, width)
        if len(frequent) < frequent_count:
            column.lines.append([Span(f"  {frequent_count - len(frequent):,} more frequent", MUTED)])
        infrequent_height = max(height - len(column.lines) - len(pruned) - len(reason) - 1, 0)
        border = infrequent[:infrequent_height] + pruned
        self._add_nodes(column, border, width)
        column.lines += reason
        if len(border) < border_count:
            column.lines.append([Span(f"  {border_count - len(border):,} more on the border", MUTED)])
        return column

    def describe_node(self, node: LatticeNode) -> str:
        total = self.view.lattice.total_count
        if self._is_frequent(node):
            status = _FLAG_DESCRIPTIONS.get(node.flag, "frequent")
        elif node.pruned_by:
            status = f"pruned: {self._describe_pruning(node)}"
        else:
            status = f"{node.count:,} < {self._min_count:,}"
        support = f"{node.count:,} of {total:,}, {format_percent(node.count / total)}"
        return f"{format_entry(self._baskets, node.entry)}: {support}, {status}"

    def _is_frequent(self, node: LatticeNode) -> bool:
        return node.count >= self._min_count

    def _format_count(self, node: LatticeNode) -> Line:
        if self._is_frequent(node):
            return [Span(f"{node.count:,}"), Span(_FLAG_SYMBOLS.get(node.flag, " "), ACCENT)]
        return [Span("pruned" if node.pruned_by else f"{node.count:,} < {self._min_count:,}", MUTED)]

    def _add_nodes(self, column: _NeighborColumn, nodes: Sequence[LatticeNode], width: int) -> None:
        for node in nodes:
            column.add_node(self.draw_node(node, width)[0], self._is_frequent(node))

    def _describe_pruning(self, node: LatticeNode) -> str:
        return "{" + ", ".join(self._baskets.get_item_names(node.pruned_by or ())) + "} is infrequent"

    def _draw_pruning_reason(self, node: LatticeNode, width: int) -> list[Line]:
        reason = f"  {self._describe_pruning(node)}"
        if len(reason) <= width:
            return [[Span(reason, MUTED)]]
        names = format_item_names([self._baskets.get_item_names(node.pruned_by or ())], width - 4, MUTED)
        return [[Span("  {", MUTED), *names, Span("}", MUTED)], [Span("  is infrequent", MUTED)]]
