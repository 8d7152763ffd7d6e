"""The storage of association rules, from which every measure is computed. `Rules` adds the table of measures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Int64Array, IntArray, UInt32Array
from basketui.data.baskets import Baskets
from basketui.mining.itemsets import ItemsetArray
from basketui.mining.lattice import Lattice
from basketui.mining.trie import ItemsetTrie
from basketui.results import Entry, Results, Side

RULE_SIDES = ("antecedent", "consequent")
COUNT_COLUMNS = frozendict(count="itemset", antecedent_count="antecedent", consequent_count="consequent")
"""Each count column, with the id column of the itemset that it counts."""
RULE_COLUMNS = (*RULE_SIDES, "itemset", *COUNT_COLUMNS)

_COLUMN_BY_SIDE = frozendict({"any": "itemset", "if": "antecedent", "then": "consequent"})


@dataclass(frozen=True, eq=False)
class RuleCounts(Results):
    """`frame` starts with the uint32 `RULE_COLUMNS`: three ids in `sets`, then three counts."""

    sets: ItemsetArray
    lattice: Lattice | None = None  # The lattice that the rules were generated from, if any. Then `sets` is its trie.

    kind: ClassVar[str] = "rule"

    @classmethod
    def from_entries(cls, baskets: Baskets, entries: Sequence[Entry], counts: Sequence[Sequence[int]]) -> Self:
        """Build rules with no lattice. `counts` has the values of `COUNT_COLUMNS` for each entry."""
        set_ids: dict[tuple[int, ...], int] = {}
        rows = []
        for (antecedent, consequent), rule_counts in zip(entries, counts, strict=True):
            itemsets = (antecedent, consequent, (*antecedent, *consequent))
            ids = [set_ids.setdefault(tuple(sorted(itemset)), len(set_ids)) for itemset in itemsets]
            rows.append([*ids, *rule_counts])
        frame = pl.DataFrame(np.array(rows, np.uint32).reshape(-1, len(RULE_COLUMNS)), RULE_COLUMNS, orient="row")
        return cls(baskets, frame, ItemsetArray.from_lists(baskets, list(set_ids)))

    def with_nodes(self, antecedents: IntArray, consequents: IntArray, itemsets: IntArray) -> Self:
        """Return other rules of the same lattice, given their trie nodes."""
        assert isinstance(self.sets, ItemsetTrie)
        nodes = {"antecedent": antecedents, "consequent": consequents, "itemset": itemsets}
        counts = {name: self.sets.counts.take(nodes[id_column]) for name, id_column in COUNT_COLUMNS.items()}
        return replace(self, frame=pl.DataFrame({**nodes, **counts}))

    def get_column(self, name: str) -> UInt32Array:
        return self.frame[name].to_numpy()

    def get_sizes(self, id_column: str) -> UInt32Array:
        """Return the number of items in each row's "antecedent", "consequent" or "itemset"."""
        return self.sets.sizes.take(self.get_column(id_column))

    def build_name_columns(self) -> dict[str, pl.Series]:
        return {side: self.sets.take_name_lists(self.get_column(side), self.baskets) for side in RULE_SIDES}

    def to_entries(self) -> list[Entry]:
        return list(zip(*(self.sets.take(self.get_column(side)).to_tuples() for side in RULE_SIDES), strict=True))

    def contains_any(self, item_mask: BoolArray, side: Side = "any") -> BoolArray:
        return self.sets.contains_any(item_mask).take(self.get_column(_COLUMN_BY_SIDE[side]))

    def find_rows(self, entries: Sequence[Entry]) -> Int64Array:
        if not isinstance(self.sets, ItemsetTrie):
            return super().find_rows(entries)
        antecedents = self.sets.find_nodes(ItemsetArray.from_lists(self.baskets, [entry[0] for entry in entries]))
        consequents = self.sets.find_nodes(ItemsetArray.from_lists(self.baskets, [entry[1] for entry in entries]))
        is_requested = np.zeros(len(self.sets), np.bool_)
        is_requested[antecedents] = True
        candidates = np.flatnonzero(is_requested.take(self.get_column("antecedent")))
        row_by_nodes = dict(zip(self.frame.select(RULE_SIDES)[candidates].rows(), candidates.tolist(), strict=True))
        node_pairs = zip(antecedents.tolist(), consequents.tolist(), strict=True)
        return np.array([row_by_nodes.get(nodes, -1) for nodes in node_pairs], np.int64)
