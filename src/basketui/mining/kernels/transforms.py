"""The loops before and after a search: ranking the baskets, building the trie, and reading itemsets and rules from it.

A kernel that has no result returns 0.
"""

from typing import NamedTuple

import numpy as np

from basketui.arrays import Int64Array, UInt32Array
from basketui.jit.intrinsics import BLOCK_SIZE, copy_block, prefetch_element
from basketui.jit.kernel import ItemIdArray, kernel
from basketui.mining.kernels.search import SPAN_BITS, SPAN_LENGTH_MASK, RankedBaskets, get_count, get_item, get_size

# How many rows ahead a loop prefetches. An index array is prefetched twice as far ahead as the data that it leads to.
_COPY_PREFETCH_DISTANCE = 24
_RULE_PREFETCH_DISTANCE = 8


class NodeArrays(NamedTuple):
    """The arrays of an `ItemsetTrie` that are indexed by node."""

    offsets: Int64Array
    parents: UInt32Array
    last_item_nodes: UInt32Array
    counts: UInt32Array


@kernel
def count_item_nodes(item_ids: UInt32Array, item_nodes: UInt32Array, counts: Int64Array) -> int:
    """Add the occurrences of each item to `counts`, which is indexed by item node."""
    for item in item_ids:
        counts[item_nodes[item]] += 1
    return 0


@kernel
def fill_ranked_baskets(
    offsets: Int64Array, item_ids: UInt32Array, item_nodes: UInt32Array,
    output: RankedBaskets, line: int, span_starts: Int64Array, span_ends: Int64Array, basket_spans: Int64Array,
) -> int:  # fmt: skip
    """Fill `output` for a range of baskets, whose lines start at `line` and whose spans of item i at `span_starts[i]`.

    Listing each item's baskets, and then each basket's items, sorts both without a comparison. `span_ends` starts as a
    copy of `span_starts`, and `basket_spans` is scratch for each basket. Infrequent items map to node 0, whose one span
    is overwritten, which avoids a branch.
    """
    spans = output.spans
    for basket in range(len(basket_spans)):
        basket_spans[basket] = line << SPAN_BITS | 1
        output.lines[line] = 0
        line += 1
        for item in item_ids[offsets[basket] : offsets[basket + 1]]:
            node = item_nodes[item]
            spans[span_ends[node]] = basket
            span_ends[node] += node > 0
            line += node > 0
    for node in range(1, len(span_ends)):
        for index in range(span_starts[node], span_ends[node]):
            basket = spans[index]
            span = basket_spans[basket]
            output.lines[(span >> SPAN_BITS) + (span & SPAN_LENGTH_MASK)] = node
            basket_spans[basket] = span + 1
            spans[index] = basket if output.has_full_spans else span
    if output.has_full_spans:
        for node in range(1, len(span_ends)):
            for index in range(span_starts[node], span_ends[node]):
                spans[index] = basket_spans[spans[index]]
    return 0


@kernel
def count_record_sizes(records: Int64Array, counts_by_size: Int64Array) -> int:
    for record in records:
        counts_by_size[get_size(record)] += 1
    return 0


@kernel
def fill_trie_nodes(
    records: Int64Array, trie: NodeArrays, items: ItemIdArray, ranked_items: UInt32Array,
    node_starts: Int64Array, node_ends: Int64Array, item_bases: Int64Array,
) -> int:  # fmt: skip
    """Turn the records of a range of roots into nodes. Those of size k start at node `node_starts[k]`.

    `node_ends` starts as a copy of `node_starts`. The items of node n, of size k, start at `item_bases[k] + k * n`.
    """
    for record in records:
        size = get_size(record)
        node = node_ends[size]
        node_ends[size] = node + 1
        trie.parents[node] = node_ends[size - 1] - 1
        trie.last_item_nodes[node] = get_item(record)
        trie.counts[node] = get_count(record)
    for size in range(1, len(node_starts)):
        for node in range(node_starts[size], node_ends[size]):
            start = item_bases[size] + size * node
            parent_start = item_bases[size - 1] + (size - 1) * trie.parents[node]
            trie.offsets[node] = start
            largest = ranked_items[trie.last_item_nodes[node] - 1]
            for index in range(size - 1):  # inserts the last item among the parent's, without branching
                item = np.uint32(items[parent_start + index])
                items[start + index], largest = min(item, largest), max(item, largest)
            items[start + size - 1] = largest
    return 0


@kernel
def sort_nodes_by_count(
    counts: UInt32Array, level_starts: Int64Array, next_rows: UInt32Array,
    sorted_nodes: UInt32Array, sorted_sizes: UInt32Array, sorted_counts: UInt32Array,
) -> int:  # fmt: skip
    """Counting-sort all nodes but the root by descending count. `next_rows` starts as a 0 for each possible count."""
    for count in counts[1:]:
        next_rows[count] += 1
    end = 0
    for count in range(len(next_rows) - 1, 0, -1):
        start, end = end, end + next_rows[count]
        next_rows[count] = start
        sorted_counts[start:end] = count
    for size in range(1, len(level_starts) - 1):
        for node in range(level_starts[size], level_starts[size + 1]):
            row = next_rows[counts[node]]
            next_rows[counts[node]] = row + 1
            sorted_nodes[row], sorted_sizes[row] = node, size
    return 0


@kernel
def copy_itemsets(
    offsets: Int64Array, items: ItemIdArray, ids: UInt32Array, new_offsets: Int64Array, new_items: ItemIdArray
) -> int:
    """Concatenate the itemsets `ids`, and return their total size. `new_items` has BLOCK_SIZE extra elements."""
    new_offsets[0] = end = 0
    for row in range(len(ids)):
        if row + 2 * _COPY_PREFETCH_DISTANCE < len(ids):
            prefetch_element(offsets, ids[row + 2 * _COPY_PREFETCH_DISTANCE])
            prefetch_element(items, offsets[ids[row + _COPY_PREFETCH_DISTANCE]])
        start = offsets[ids[row]]
        size = offsets[ids[row] + 1] - start
        if size <= BLOCK_SIZE and start + BLOCK_SIZE <= len(items):
            copy_block(new_items, end, items, start)
        else:
            for index in range(size):
                new_items[end + index] = items[start + index]
        new_offsets[row + 1] = end = end + size
    return end


@kernel
def fill_child_offsets(parents: UInt32Array, child_offsets: UInt32Array) -> int:
    """Make `child_offsets[n]` the first child of node n. It starts as the root's first child, followed by zeros."""
    for parent in parents:
        child_offsets[parent + 1] += 1
    for node in range(1, len(child_offsets)):
        child_offsets[node] += child_offsets[node - 1]
    return 0


@kernel
def fill_subset_nodes(
    trie: NodeArrays, items: ItemIdArray, ranked_items: UInt32Array, child_offsets: UInt32Array,
    subset_nodes: UInt32Array, size: int, node_start: int, node_stop: int,
) -> int:  # fmt: skip
    """Fill `subset_nodes` (see `ItemsetTrie.get_subset_nodes`) for a range of nodes of one `size`."""
    for node in range(node_start, node_stop):
        parent, last_node = trie.parents[node], trie.last_item_nodes[node]
        start, parent_start = trie.offsets[node], trie.offsets[parent]
        last_item = ranked_items[last_node - 1]
        last_position = 0
        for index in range(size - 1):
            # Binary search for the child of the parent's subset. That subset has every child that the parent has, and
            # at most one for each more frequent item.
            subset = subset_nodes[parent_start + index]
            child = child_offsets[subset] + node - child_offsets[parent]
            remaining = min(child_offsets[subset + 1], child_offsets[subset] + last_node) - child
            while remaining > 1:
                half = remaining >> 1
                child += half * (trie.last_item_nodes[child + half] <= last_node)
                remaining -= half
            is_before_last = items[parent_start + index] < last_item
            subset_nodes[start + index + 1 - is_before_last] = child
            last_position += is_before_last
        subset_nodes[start + last_position] = parent
    return 0


@kernel
def generate_single_consequent_rules(
    trie: NodeArrays, items: ItemIdArray, item_nodes: UInt32Array, subset_nodes: UInt32Array,
    itemsets: UInt32Array, numerator: int, denominator: int, rules: UInt32Array,
) -> int:  # fmt: skip
    """Write the rules of the nodes `itemsets` that have one consequent item, and return their number.

    The minimum confidence is `numerator / denominator`, both under 2**32. `rules` is six concatenated columns: the
    antecedent, consequent and itemset nodes, and then the itemset, antecedent and consequent counts.
    """
    stride = len(rules) // 6
    end = 0
    for row in range(len(itemsets)):
        if row + 2 * _RULE_PREFETCH_DISTANCE < len(itemsets):
            prefetch_element(trie.offsets, itemsets[row + 2 * _RULE_PREFETCH_DISTANCE])
            prefetch_element(trie.counts, itemsets[row + 2 * _RULE_PREFETCH_DISTANCE])
            prefetch_element(subset_nodes, trie.offsets[itemsets[row + _RULE_PREFETCH_DISTANCE]])
            prefetch_element(items, trie.offsets[itemsets[row + _RULE_PREFETCH_DISTANCE]])
        node = itemsets[row]
        count = trie.counts[node]
        for position in range(trie.offsets[node], trie.offsets[node + 1]):
            antecedent, consequent = subset_nodes[position], item_nodes[items[position]]
            rules[end], rules[stride + end], rules[2 * stride + end] = antecedent, consequent, node
            rules[3 * stride + end], rules[5 * stride + end] = count, trie.counts[consequent]
            rules[4 * stride + end] = antecedent_count = trie.counts[antecedent]
            scaled_count = np.uint64(count) * np.uint64(denominator)
            is_confident = scaled_count >= np.uint64(antecedent_count) * np.uint64(numerator)
            end += (antecedent > 0) & is_confident
    return end
