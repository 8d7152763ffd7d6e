"""Navigation in a lattice of itemsets or sequential patterns."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, cast

lazy import numpy as np
lazy import polars as pl

from basketui.errors import InputError
from basketui.job import Job
from basketui.session.snapshot import ItemsetKind, LatticeNode, LatticePosition, LatticeSnapshot, LatticeView
from basketui.session.workers import Component, WorkerGroup
lazy from basketui.mining.inspection import find_neighbors
lazy from basketui.mining.itemsets import Itemsets
lazy from basketui.results import Entry, MinedResults
lazy from basketui.sequences.matching import find_pattern_neighbors
lazy from basketui.sequences.patterns import SequentialPatterns

_NEXT_KIND: Mapping[str, ItemsetKind] = frozendict(frequent="closed", closed="maximal", maximal="frequent")
_MAX_GAP_FLAGS_MEMORY = 20_000_000  # bytes; under a maximum gap, the flags require mining patterns of every length
_NODE_MARGIN = 100  # the nodes that a view has on each side of the cursor
_SUPERSETS_PER_GROUP = 50  # the groups are the frequent, the infrequent and the pruned supersets


def _count_items(entry: Entry) -> int:
    return sum(map(len, entry))


class LatticeNavigator(Component[LatticeSnapshot]):
    def __init__(self, workers: WorkerGroup) -> None:
        super().__init__(workers, LatticeSnapshot())
        self._view_worker = workers.create_worker()
        self._flag_worker = workers.create_worker()
        self._builder: _ViewBuilder | None = None
        self._is_visible = True
        self._has_moved = False
        self._has_requested_flags = False

    def move_cursor(self, index: int) -> None:
        if view := self.state.view:
            self._move_to(replace(self.state.position, index=max(min(index, view.node_count - 1), 0), target=None))

    def go_to_entry(self, entry: Entry) -> None:
        self._move_to(LatticePosition(_count_items(entry), target=entry))

    def go_to_row(self, entry: Entry, is_sequence: bool) -> None:
        """Go to the sequential pattern of a listed row, or to the itemset of all its items."""
        if self.state.results is None or isinstance(self.state.results, Itemsets) == is_sequence:
            raise InputError("The lattice has not been mined for this view. f mines it.")
        self.go_to_entry(entry if is_sequence else (tuple(sorted(chain(*entry))),))

    def change_level(self, direction: int) -> None:
        """Move to the cursor's supersets (+1) or subsets (-1). Reversing a move returns to the previous entry."""
        position, node = self.state.position, self.state.cursor_node
        size = position.size + direction
        if size < 1:
            return
        if node is None or position.kind != "frequent":
            self._move_to(LatticePosition(size, kind=position.kind))
        else:
            is_reversal = position.anchor is not None and _count_items(position.anchor) == size
            self._move_to(LatticePosition(size, node.entry, target=position.anchor if is_reversal else None))

    def show_whole_level(self) -> None:
        lattice, node = self.state.results, self.state.cursor_node
        target = node.entry if node and lattice is not None and node.count >= lattice.min_count else None
        self._move_to(LatticePosition(self.state.position.size, target=target, kind=self.state.position.kind))

    def cycle_kind(self) -> None:
        """List the frequent, the closed or the maximal sets of the level, in turn."""
        if self.state.results is None or "closed" not in self.state.results.frame:
            raise InputError("It is not known yet which sets are closed or maximal.")
        self._move_to(LatticePosition(self.state.position.size, kind=_NEXT_KIND[self.state.position.kind]))

    def set_visible(self, is_visible: bool) -> None:
        """While the lattice is not visible, a new lattice starts no counting."""
        self._is_visible = is_visible
        if is_visible and self.state.is_view_pending and not self._view_worker.status.is_busy:
            self._request_view()

    def set_lattice(self, lattice: MinedResults | None) -> None:
        """Replace the lattice. Once the user has moved the cursor, it stays on its entry."""
        old_lattice, position, node = self.state.results, self.state.position, self.state.cursor_node
        if lattice is old_lattice:
            return
        self._flag_worker.cancel()
        self._view_worker.cancel()
        self._has_requested_flags = False
        if _get_item_space(lattice) != _get_item_space(old_lattice):
            self._has_moved = False
            self.state = LatticeSnapshot(lattice, is_view_pending=lattice is not None)
        else:
            if not self._has_moved:
                position = LatticePosition(kind=position.kind)
            elif node and not position.target:
                position = replace(position, target=node.entry)
            self.state = replace(self.state, results=lattice, position=position, is_view_pending=True)
        if self._is_visible:
            self._request_view()

    def compute_flags(self) -> None:
        """Start finding which sets are closed and maximal. If that exceeds its memory budget, no flags are shown."""
        lattice = self.state.results
        if lattice is None or not lattice.is_complete or self._has_requested_flags:
            return
        self._has_requested_flags = True

        def add_flag_columns(job: Job) -> MinedResults:
            if not isinstance(lattice, Itemsets) and cast(SequentialPatterns, lattice).options.max_gap:
                job = replace(job, memory=min(job.memory_budget, _MAX_GAP_FLAGS_MEMORY))
            return lattice.prepare_measures(["closed", "maximal"], job)

        if "closed" in lattice.measures and "closed" not in lattice.frame:
            self._flag_worker.submit(add_flag_columns, self.set_lattice, on_error=lambda _: None)

    def _move_to(self, position: LatticePosition) -> None:
        self._has_moved = True
        if position != self.state.position:
            self.state = replace(self.state, position=position, is_view_pending=self.state.results is not None)
            self._request_view()

    def _request_view(self) -> None:
        lattice, position = self.state.results, self.state.position
        if lattice is None:
            return

        def build_view(job: Job) -> LatticeView:
            if self._builder is None or self._builder.lattice is not lattice:
                self._builder = _ViewBuilder(lattice)
            return self._builder.build_view(position, job)

        def show_view(view: LatticeView | None) -> None:
            self.state = LatticeSnapshot(lattice, view.position if view else position, view)

        self._view_worker.submit(build_view, show_view, on_partial=show_view, on_error=lambda _: show_view(None))


def _get_item_space(lattice: MinedResults | None) -> object:
    """Return a value that is equal for two lattices if an entry means the same in both."""
    return None if lattice is None else (lattice.kind, lattice.baskets.item_keys)


type _NodeFinder = Callable[[Entry], int]  # an alias keeps NamedTuple from triggering the lazy import


class _Column(NamedTuple):
    """Nodes by descending count. They are built on demand, because a level can have millions."""

    node_count: int
    get_nodes: Callable[[int, int], list[LatticeNode]]
    find_index: _NodeFinder  # returns -1 for an entry that is not in the column
    group_starts: tuple[int, int, int] = (0, 0, 0)  # of the frequent, the infrequent and the pruned supersets


def _wrap_nodes(nodes: list[LatticeNode]) -> _Column:
    nodes = sorted(nodes, key=lambda node: -node.count)
    indices = {node.entry: index for index, node in enumerate(nodes)}
    return _Column(len(nodes), lambda start, stop: nodes[start:stop], lambda entry: indices.get(entry, -1))


class _ViewBuilder:
    """Builds the views of one lattice, and caches recent columns. Only one thread may use an instance."""

    def __init__(self, lattice: MinedResults) -> None:
        self.lattice = lattice
        self._level_counts = tuple(np.bincount(lattice.frame["size"].to_numpy(), minlength=2).tolist())
        self._job = Job()  # an attribute, so that it is no part of the cache keys
        self._get_level = lru_cache(2)(self._build_level)
        self._get_neighbors = lru_cache(16)(self._count_neighbors)

    def build_view(self, position: LatticePosition, job: Job) -> LatticeView:
        """Return the view at `position`. The cursor's column is published first, because neighbors must be counted."""
        self._job = job
        position, column = self._resolve_position(position)
        start = max(position.index - _NODE_MARGIN, 0)
        nodes = frozendict(enumerate(self._add_flags(column.get_nodes(start, position.index + _NODE_MARGIN)), start))
        view = LatticeView(self.lattice, position, self._level_counts, column.node_count, nodes)
        if not nodes:
            return view
        job.publish_partial(lambda: view)
        lower, upper = self._get_neighbors(nodes[position.index].entry)
        subsets = lower.get_nodes(0, _NODE_MARGIN)
        supersets = dict.fromkeys(*upper.get_nodes(start, start + _SUPERSETS_PER_GROUP) for start in upper.group_starts)
        neighbors = self._add_flags([*subsets, *supersets])
        view = replace(view, subsets=neighbors[: len(subsets)], supersets=neighbors[len(subsets) :])
        return replace(view, frequent_superset_count=upper.group_starts[1], superset_count=upper.node_count)

    def _resolve_position(self, position: LatticePosition) -> tuple[LatticePosition, _Column]:
        """Return `position` with its target replaced by a valid index, and the column that the index refers to."""
        if position.anchor is None:
            if position.target is None:
                position = replace(position, size=max(min(position.size, len(self._level_counts) - 1), 1))
            column = self._get_level(position.size, position.kind)
        else:
            subsets, supersets = self._get_neighbors(position.anchor)
            column = supersets if _count_items(position.anchor) < position.size else subsets
        index = position.index if position.target is None else column.find_index(position.target)
        is_whole_level = position.anchor is None and position.kind == "frequent"
        if index < 0 and position.target and is_whole_level and position.size > 1:
            # The target is infrequent: show it among the supersets of its most frequent subset.
            subsets, _ = self._get_neighbors(position.target)
            if subsets.node_count:
                return self._resolve_position(replace(position, anchor=subsets.get_nodes(0, 1)[0].entry))
        return replace(position, index=max(min(index, column.node_count - 1), 0), target=None), column

    def _build_level(self, size: int, kind: ItemsetKind) -> _Column:
        if size == 1 and kind == "frequent" and isinstance(self.lattice, Itemsets):
            item_counts = self.lattice.baskets.item_counts.tolist()  # infrequent items too: they are the border
            return _wrap_nodes([LatticeNode(((item,),), count) for item, count in enumerate(item_counts)])
        level = self.lattice.filter_rows(pl.col("size") == size)
        if kind in level.frame:
            level = level.filter_rows(pl.col(kind))
        if not level.frame["count"].is_sorted(descending=True):
            level = replace(level, frame=level.frame.sort("count", descending=True, maintain_order=True))

        def get_nodes(start: int, stop: int) -> list[LatticeNode]:
            rows = level.take_rows(slice(start, stop))
            return list(map(LatticeNode, rows.to_entries(), rows.frame["count"].to_list(), strict=True))

        return _Column(len(level), get_nodes, lambda entry: int(level.find_rows([entry])[0]))

    def _count_neighbors(self, entry: Entry) -> tuple[_Column, _Column]:
        """Return the columns of the subsets and of the supersets of `entry`."""
        lattice = self.lattice
        if isinstance(lattice, Itemsets):
            itemsets = find_neighbors(lattice.baskets, entry[0], lattice.min_count, self._job)
            subsets = [LatticeNode((items,), count) for items, count in itemsets.subsets]
            frame = itemsets.supersets
        else:
            assert isinstance(lattice, SequentialPatterns)
            patterns = find_pattern_neighbors(lattice.sequences, entry, lattice.options, self._job)
            subsets = [LatticeNode(subpattern, count) for subpattern, count in patterns.subpatterns]
            frame = patterns.superpatterns

        def build_superset(index: int, row: dict[str, Any]) -> LatticeNode:
            if isinstance(lattice, Itemsets):
                items = tuple(sorted((*entry[0], row["item"])))
                return LatticeNode((items,), row["count"], row["item"], tuple(row["pruned_by"] or ()) or None)
            return LatticeNode(patterns.get_superpattern(index), row["count"], row["item"], added_step=row["step"])

        def get_nodes(start: int, stop: int) -> list[LatticeNode]:
            return [build_superset(index, row) for index, row in enumerate(frame[start:stop].to_dicts(), start)]

        def find_index(superset: Entry) -> int:
            added_items = Counter(chain(*superset)) - Counter(chain(*entry))
            candidates = np.flatnonzero(frame["item"].is_in(list(added_items))).tolist()
            return next((index for index in candidates if get_nodes(index, index + 1)[0].entry == superset), -1)

        frequent_count = int((frame["count"] >= lattice.min_count).sum())
        pruned_start = frame["pruned_by"].is_not_null().arg_max() if "pruned_by" in frame else None
        supersets = _Column(frame.height, get_nodes, find_index, (0, frequent_count, pruned_start or 0))
        return _wrap_nodes(subsets), supersets

    def _add_flags(self, nodes: list[LatticeNode]) -> Sequence[LatticeNode]:
        """Flag the closed and maximal nodes, if the lattice has those columns."""
        if "closed" in self.lattice.frame and nodes:
            row_indices = self.lattice.find_rows([node.entry for node in nodes])
            node_indices = np.flatnonzero(row_indices >= 0)
            flags = self.lattice.frame.select("closed", "maximal")[row_indices[node_indices]].rows()
            nodes = list(nodes)
            for index, (is_closed, is_maximal) in zip(node_indices, flags, strict=True):
                if is_closed or is_maximal:
                    nodes[index] = replace(nodes[index], flag="maximal" if is_maximal else "closed")
        return tuple(nodes)
