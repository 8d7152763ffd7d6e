"""Loading sequences from each kind of source, and the meaning of gaps in each."""

from datetime import datetime

import polars as pl
import pytest

from basketui.data.loader import load_source
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.groups import SequenceOptions
from basketui.options.reading import ReadOptions
from basketui.sequences.matching import build_timeline
from tests.sequences.helpers import load_test_sequences, mine_counts, mine_patterns

RECEIPTS = """invoice,customer,date,item
4,ann,2024-03-31 08:00,oil
1,ann,2024-03-01 09:00,tea
2,ann,2024-03-01 11:00,jam
3,,2024-03-02 10:00,tea
3,,2024-03-02 10:00,jam
5,bob,,tea
6,bob,2024-03-05 10:00,tea
"""


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="data.txt"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_text


def format_sequences(sequences):
    """Format each sequence as its steps, such as "jam+tea oil"."""
    timelines = (build_timeline(sequences, index, ((0,),), SequenceOptions()) for index in range(len(sequences)))
    return [
        " ".join("+".join(sequences.baskets.get_item_names(visit.item_ids)) for visit in timeline)
        for timeline in timelines
    ]


def mine_two_step_patterns(sequences, **options):
    patterns = mine_counts(sequences, min_count=1, max_length=2, **options)
    return {f"{pattern[0][0]} {pattern[1][0]}" for pattern in patterns if len(pattern) == 2}


def test_a_day_is_one_visit_and_excluded_lines_are_counted(write_file):
    sequences = load_test_sequences(write_file(RECEIPTS, "receipts.csv"))
    assert format_sequences(sequences) == ["jam+tea oil", "tea"]
    assert "no customer: 2 lines in 1 basket" in sequences.notes[1]
    assert "no time: 1 line in 1 basket" in sequences.notes[2]
    first_visit = build_timeline(sequences, 0, ((0,),), SequenceOptions())[0]
    assert first_visit.time == "2024-03-01"
    assert sorted(sequences.baskets.source.get_basket_labels(first_visit.basket_ids)) == ["1", "2"]


@pytest.mark.parametrize(
    ("visit", "gaps", "expected"),
    [
        ("day", {"max_gap": "30d"}, {"tea oil", "jam oil"}),
        ("day", {"max_gap": "29 days"}, set()),
        ("day", {"min_gap": "30d"}, {"tea oil", "jam oil"}),
        ("day", {"min_gap": "1e20w"}, set()),
        ("hour", {"max_gap": "2h"}, {"tea jam"}),
        ("basket", {"max_gap": "119min"}, set()),
        ("basket", {"min_gap": "7201s"}, {"tea oil", "jam oil"}),
        ("basket", {"max_gap": 1}, {"tea jam", "jam oil"}),
        ("basket", {"max_gap": 1, "min_gap": "1d"}, {"jam oil"}),
    ],
)
def test_gaps_between_dates(write_file, visit, gaps, expected):
    sequences = load_test_sequences(write_file(RECEIPTS, "receipts.csv"), visit=visit)
    assert mine_two_step_patterns(sequences, **gaps) == expected


def test_ambiguous_gap_gets_a_note(write_file):
    sequences = load_test_sequences(write_file(RECEIPTS, "receipts.csv"))
    assert "write 30d" in mine_patterns(sequences, min_count=1, max_gap=30).notes[0]
    assert "--visit" in mine_patterns(sequences, min_count=1, max_gap="2h").notes[0]


def test_gaps_between_decimals_are_exact():
    sequences = load_test_sequences(
        pl.DataFrame({"customer": "ann", "time": [0.1, 0.3, 0.55], "item": ["a", "b", "c"]})
    )
    assert mine_two_step_patterns(sequences, min_gap=0.2, max_gap=0.2) == {"a b"}


@pytest.mark.parametrize(
    ("gaps", "message"),
    [
        ({"max_gap": "2d"}, "needs dates"),
        ({"min_gap": 3, "max_gap": 2}, "more than --max-gap"),
        *(({"max_gap": gap}, "such as 30d") for gap in ("soon", "-1", "3M", "5%", "d")),
    ],
)
def test_invalid_gaps(gaps, message):
    with pytest.raises(InputError, match=message):
        mine_patterns(load_test_sequences([["a", "b"]]), min_count=1, **gaps)


def test_events_with_no_basket_id_keep_their_order(write_file):
    path = write_file("user,date,time,page\nann,2024-03-01,09:05,pay\nann,2024-03-01,09:00,home\n", "clicks.csv")
    sequences = load_test_sequences(path, customer="user", time=["date", "time"], item="page", visit="minute")
    assert format_sequences(sequences) == ["home pay"]


def test_baskets_without_times_follow_the_source_order():
    table = pl.DataFrame({"order": ["z", "b", "z", "a"], "customer": "ann", "item": ["tea", "oil", "jam", "tea"]})
    assert format_sequences(load_test_sequences(table, basket="order", time="")) == ["jam+tea oil tea"]


def test_missing_customer_error_names_the_options():
    table = pl.DataFrame({"invoice": [1, 1, 2], "time": [datetime(2024, 1, 1)] * 3, "item": ["a", "b", "a"]})
    with pytest.raises(InputError, match="--customer and --time"):
        load_test_sequences(table, customer=None, basket="invoice")


def test_one_sequence_per_line_keeps_order_and_repeats(write_file):
    sequences = load_test_sequences(write_file("tea,oil,tea,jam\njam,tea\n\ntea,tea,tea\n", "lines.csv"))
    assert format_sequences(sequences) == ["tea oil tea jam", "jam tea", "tea tea tea"]


def test_lists_in_python():
    assert format_sequences(load_test_sequences([["b", "a", "b"], [], [3, 1]])) == ["b a b", "", "3 1"]
    assert format_sequences(load_test_sequences([[["b", "a"], "c"], [], [{1}, (2, 1)]])) == ["a+b c", "", "1 1+2"]
    assert load_test_sequences({"ann": [("a",), ("a", "b")], "bob": []}).labels.to_list() == ["ann", "bob"]
    assert format_sequences(load_test_sequences([[("size", "L"), ("colour", "red")]])) == [
        "('size', 'L') ('colour', 'red')"
    ]


def test_spmf(write_file):
    text = "@CONVERTED\n@ITEM=1=tea, green\n@ITEM=2=jam\n# note\n2 1 -1\t3  -1 1 -1 -2\n\n-2\n% more\n3 -1 3 -2\r\n"
    sequences = load_test_sequences(write_file(text))
    assert format_sequences(sequences) == ["jam+tea, green 3 tea, green", "", "3 3"]
    assert sequences.baskets.source.read_receipt(5, Job()).locations == ["line 9"]
    assert (sequences.noun, sequences.format_duration(2)) == ("sequence", "2 positions")


def test_spmf_reloads_with_its_resolved_options(write_file):
    path = write_file("1 -1 2 3 -1 -2\n")
    options = load_source(path, ReadOptions(), Job()).source.read_options
    assert options.layout == "spmf" and len(load_source(path, options, Job())) == 2


def test_spmf_files_of_one_glob_are_separate_sequences(write_file):
    write_file("1 -1 2 -1 -2\n", "a.txt")
    sequences = load_test_sequences(write_file("3 -1 -2\n", "b.txt").parent / "*.txt")
    assert format_sequences(sequences) == ["1 2", "3"]
    assert sequences.baskets.source.read_receipt(2, Job()).locations[0].endswith("b.txt, line 1")


def test_spmf_with_times(write_file):
    sequences = load_test_sequences(write_file("<0> 1 -1 <5> 2 -1 <6> 3 -1 -2\n"))
    assert mine_two_step_patterns(sequences, max_gap=4) == {"2 3"}


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("<1> 1 -1 -2 2 -1 -2", "continues after -2"),
        ("<1> 1 -3 -1 -2", "has a negative item"),
        ("<x> 1 -1 -2", "has an element without an integer time"),
        ("<2> 1 -1 <2> 3 -1 -2", "has times that do not increase"),
    ],
)
def test_invalid_spmf_error_gives_the_line(write_file, line, problem):
    with pytest.raises(InputError, match=f"line 2 {problem}"):
        load_test_sequences(write_file(f"<1> 1 -1 -2\n{line}\n"))
