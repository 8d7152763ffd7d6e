"""The recount, the timelines and the neighbors of one pattern, compared with the oracle."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from basketui.job import Job
from basketui.options.groups import SequenceOptions, Thresholds
from basketui.sequences.matching import build_timeline, find_pattern_neighbors, recount_pattern
from basketui.sequences.patterns import compute_reorder_mask, generate_sequence_rules
from tests.sequences import oracle
from tests.sequences.helpers import get_step_names, load_database, load_test_sequences, mine_patterns


def draw_pattern(data, sequences):
    """Draw any pattern of the items of `sequences`, whether or not it occurs."""
    step = st.sets(st.integers(0, sequences.baskets.items.height - 1), min_size=1, max_size=2)
    return tuple(tuple(sorted(items)) for items in data.draw(st.lists(step, min_size=1, max_size=3)))


@given(oracle.small_databases, oracle.gap_options, st.data())
def test_recount_and_timelines_equal_the_oracle(database, gaps, data):
    sequences = load_database(database)
    options = SequenceOptions().with_options(**gaps)
    entries = mine_patterns(sequences, min_count=1, max_length=4, **gaps).to_entries()
    for entry in (draw_pattern(data, sequences), data.draw(st.sampled_from(entries)), entries[-1]):
        pattern = get_step_names(sequences.baskets, entry)
        recount = recount_pattern(sequences, entry, options, Job())
        matches = {f"c{i}": oracle.find_earliest_match(visits, pattern, **gaps) for i, visits in enumerate(database)}
        assert dict(recount.frame["label", "wait"].rows()) == {
            label: times[-1] - times[-2] if len(times) > 1 else None for label, times in matches.items() if times
        }
        for sequence_id in recount.frame["sequence"]:
            label = sequences.labels[sequence_id]
            timeline = build_timeline(sequences, sequence_id, entry, options)
            assert [int(visit.time) for visit in timeline if visit.is_matched] == matches[label]
            visits = [(int(visit.time), set(sequences.baskets.get_item_names(visit.item_ids))) for visit in timeline]
            assert visits == database[int(label[1:])]
        if len(pattern) > 1:
            counts = oracle.count_patterns(database, **gaps)
            assert (recount.antecedent_count, recount.consequent_count) == (counts[pattern[:-1]], counts[pattern[-1:]])
            assert len(recount.antecedent_only_ids) == recount.antecedent_count - recount.count
            for sequence_id in recount.antecedent_only_ids:
                timeline = build_timeline(sequences, sequence_id, entry, options)
                assert sum(visit.is_matched for visit in timeline) == len(entry) - 1


@given(oracle.small_databases, oracle.gap_options, st.data())
def test_neighbors_equal_the_oracle(database, gaps, data):
    sequences = load_database(database)
    counts = oracle.count_patterns(database, **gaps)
    entry = data.draw(st.sampled_from(mine_patterns(sequences, min_count=1, max_length=3, **gaps).to_entries()))
    pattern = get_step_names(sequences.baskets, entry)
    size = oracle.count_items(pattern)
    neighbors = find_pattern_neighbors(sequences, entry, SequenceOptions().with_options(**gaps), Job())
    expected = {
        other: count
        for other, count in counts.items()
        if oracle.count_items(other) == size + 1 and oracle.is_proper_subpattern(pattern, other)
    }
    superpatterns = [
        (get_step_names(sequences.baskets, neighbors.get_superpattern(row)), count)
        for row, count in enumerate(neighbors.superpatterns["count"])
    ]
    assert sorted(superpatterns) == sorted(expected.items())
    assert bool(neighbors.subpatterns) == (size > 1)
    for subpattern, count in neighbors.subpatterns:
        assert oracle.is_proper_subpattern(subpattern, entry)
        assert count == counts[get_step_names(sequences.baskets, subpattern)]


@pytest.mark.parametrize("source", [[["tea", "jam"], ["jam", "tea"]], [[["tea"], ["jam"]], [["jam"], ["tea"]]]])
def test_recount_is_independent_of_the_items_that_miners_read(source):
    sequences = load_test_sequences(source)
    corrupted = replace(sequences, items=np.zeros_like(sequences.items))
    assert recount_pattern(corrupted, ((1,), (0,)), SequenceOptions(), Job()).frame["sequence"].to_list() == [0]


def test_online_retail_rule_leads_to_its_receipts(get_public_data):
    sequences = load_test_sequences(get_public_data("retail/online_retail.parquet"))
    rules = generate_sequence_rules(mine_patterns(sequences, min_count=150), Thresholds(), Job())
    rule = rules.filter_rows(~compute_reorder_mask(rules)).take_rows(slice(1))
    entry = rule.to_entries()[0]
    row = rule.to_table([], Job()).row(0, named=True)
    recount = recount_pattern(sequences, entry, rules.options, Job())
    assert (recount.count, recount.antecedent_count) == (row["count"], row["antecedent_count"])
    assert recount.frame["wait"].median() == row["median_time"]
    sequence_id, label = recount.frame["sequence", "label"].row(0)
    for visit in build_timeline(sequences, sequence_id, entry, rules.options):
        if visit.is_matched:
            receipts = [sequences.baskets.source.read_receipt(basket_id, Job()) for basket_id in visit.basket_ids]
            item_ids = {item for receipt in receipts for line in receipt.item_ids for item in line}
            assert set(entry[visit.step_index]) <= item_ids
            assert {receipt.lines["CustomerID"][0] for receipt in receipts} == {label}
