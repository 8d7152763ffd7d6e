"""The four sequence miners, compared with the oracle, with published examples and with each other."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from basketui.errors import CancelledError, InputError, OverBudgetError
from basketui.jit import loader
from basketui.job import Job
from basketui.sequences import algorithms
from basketui.sequences.counting import PATTERN_BYTES
from tests.sequences import oracle
from tests.sequences.helpers import get_counts, load_database, load_test_sequences, mine_counts, mine_patterns


def parse_sequences(*lines):
    """Parse sequences whose steps are words and whose items are characters."""
    return [[list(step) for step in line.split()] for line in lines]


ALGORITHMS = ["prefixspan", "spade", "gsp", "freespan"]
MAX_GAP_ALGORITHMS = ["prefixspan", "spade", "gsp"]
ZAKI_EXAMPLE = [
    [(10, "CD"), (15, "ABC"), (20, "ABF"), (25, "ACDF")],
    [(15, "ABF"), (20, "E")],
    [(10, "ABF")],
    [(10, "DGH"), (20, "BF"), (25, "AGH")],
]
PEI_EXAMPLE = parse_sequences("a abc ac d cf", "ad c bc ae", "ef ab df c b", "e g af c b c")
EXPLOSIVE_SEQUENCES = [[f"item {index}" for index in range(40)]] * 3

for_each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


@pytest.fixture
def compiler_waits(monkeypatch):
    """Simulate a kernel cache that stays cold. The value lists the modules that a run waited for."""
    modules = []
    monkeypatch.setattr(loader, "load_cached_kernels", lambda *_: False)
    monkeypatch.setattr(loader, "compile_in_background", lambda *_: None)
    monkeypatch.setattr(loader, "load_kernels", lambda names, _: modules.extend(names))
    return modules


@given(oracle.small_databases, st.integers(1, 3), st.none() | st.integers(1, 4), oracle.gap_options)
def test_every_algorithm_equals_the_oracle_in_the_same_order(compiled_backend, database, min_count, max_length, gaps):
    sequences = load_database(database)
    expected = oracle.find_frequent_patterns(database, min_count, max_length, **gaps)
    row_orders = []
    for algorithm in MAX_GAP_ALGORITHMS if "max_gap" in gaps else ALGORITHMS:
        counts = mine_counts(sequences, algorithm=algorithm, min_count=min_count, max_length=max_length, **gaps)
        assert counts == expected, algorithm
        row_orders.append(list(counts))
    assert all(order == row_orders[0] for order in row_orders)


@given(st.lists(st.lists(st.sampled_from("abcde"), max_size=8), min_size=1, max_size=6).filter(any), st.integers(1, 3))
def test_prefixspan_on_single_items_with_any_workspace_size(compiled_backend, lines, min_count):
    sequences = load_test_sequences(lines)
    expected = oracle.find_frequent_patterns([list(enumerate(line)) for line in lines], min_count)
    for table_words, initial_capacity in ((1 << 10, 1 << 10), (12, 1), (0, 1)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(algorithms, "_TABLE_WORDS", table_words)
            patch.setattr(algorithms, "_INITIAL_CAPACITY", initial_capacity)
            assert mine_counts(sequences, algorithm="prefixspan", min_count=min_count) == expected


@given(oracle.small_databases, st.integers(1, 3), st.none() | st.integers(1, 3), oracle.gap_options)
def test_closed_and_maximal_ignore_the_length_cap(backend, database, min_count, max_length, gaps):
    database = [visits[:3] if sum(len(items) for _, items in visits) > 7 else visits for visits in database]
    sequences = load_database(database)
    frequent = oracle.find_frequent_patterns(database, min_count, **gaps)
    closed, maximal = {}, {}
    for pattern, count in oracle.find_frequent_patterns(database, min_count, max_length, **gaps).items():
        superpattern_counts = [frequent[other] for other in frequent if oracle.is_proper_subpattern(pattern, other)]
        if count not in superpattern_counts:
            closed[pattern] = count
        if not superpattern_counts:
            maximal[pattern] = count
    for kind, expected in (("closed", closed), ("maximal", maximal)):
        assert mine_counts(sequences, kind=kind, min_count=min_count, max_length=max_length, **gaps) == expected


@pytest.mark.parametrize("kind", ["frequent", "closed", "maximal"])
def test_tightening_thresholds_equals_mining_again(backend, kind):
    sequences = load_test_sequences(PEI_EXAMPLE)
    tightened = mine_patterns(sequences, kind=kind, min_count=1).tighten_thresholds(2, 3, Job())
    expected = mine_counts(sequences, kind=kind, min_count=2, max_length=3)
    assert expected
    assert list(get_counts(tightened).items()) == list(expected.items())


@for_each_algorithm
def test_published_examples(compiled_backend, algorithm):
    assert len(mine_patterns(load_database(ZAKI_EXAMPLE), algorithm=algorithm, min_count=2)) == 18
    patterns = mine_patterns(load_test_sequences(PEI_EXAMPLE), algorithm=algorithm, min_count=2, verify=True)
    assert len(patterns) == 53
    assert patterns.algorithm == algorithm
    assert patterns.verified_by in set(ALGORITHMS) - {algorithm}


@pytest.mark.parametrize("algorithm", ["auto", *MAX_GAP_ALGORITHMS])
def test_max_gap_breaks_downward_closure(compiled_backend, algorithm):
    sequences = load_database(ZAKI_EXAMPLE)
    counts = mine_counts(sequences, algorithm=algorithm, min_count=2, max_gap=10)
    assert len(counts) == 17
    assert (("D",), ("B",), ("A",)) in counts
    assert (("D",), ("A",)) not in counts
    assert len(mine_patterns(sequences, algorithm=algorithm, min_count=2, max_gap=5)) == 11
    repeated_tea = load_test_sequences([["tea", "oil", "tea", "jam"]])
    assert mine_counts(repeated_tea, algorithm=algorithm, min_count=1, max_gap=1)[("tea",), ("jam",)] == 1


def test_freespan_refuses_max_gap():
    with pytest.raises(InputError, match=r"FreeSpan does not support --max-gap.*prefixspan"):
        mine_patterns(load_test_sequences(PEI_EXAMPLE), algorithm="freespan", min_count=2, max_gap=2)


@pytest.mark.parametrize(
    ("name", "min_count", "expected_count", "other_algorithms"),
    [("SIGN", 146, 9_718, ["spade", "gsp"]), ("MSNBC", 1_590, 1_478, []), ("BMS1_spmf", 60, 3_991, ALGORITHMS[1:])],
)
def test_public_files(compiled_backend, get_public_data, name, min_count, expected_count, other_algorithms):
    sequences = load_test_sequences(get_public_data(f"sequences/{name}.txt"))
    patterns = mine_patterns(sequences, algorithm="prefixspan", min_count=min_count)
    assert len(patterns) == expected_count
    for algorithm in other_algorithms:
        assert mine_patterns(sequences, algorithm=algorithm, min_count=min_count).frame.equals(patterns.frame)


def test_gsp_counts_its_candidates():
    """The join and prune example of Srikant and Agrawal: two candidates of four items, of which one is pruned."""
    sequences = load_test_sequences(parse_sequences("12 3", "12 4", "1 34", "13 5", "2 34", "2 3 5"))
    levels = mine_patterns(sequences, algorithm="gsp", min_count=1).levels
    assert [tuple(level) for level in levels[:2]] == [(5, 0, 5, 5), (35, 0, 35, 10)]
    assert levels[2].frequent == 6
    assert tuple(levels[3]) == (2, 1, 1, 0)


def test_pattern_as_long_as_a_long_sequence(compiled_backend):
    patterns = mine_patterns(load_test_sequences([["tea"] * 5_000] * 2), algorithm="prefixspan", min_count=2)
    assert patterns.frame["size"].to_list() == list(range(1, 5_001))


def test_verify_detects_a_wrong_miner(backend, monkeypatch):
    def mine_only_pairs(database, min_count, max_length, job):
        return algorithms.mine_spade(database, min_count, 2, job)

    monkeypatch.setattr(algorithms, "mine_freespan", mine_only_pairs)
    with pytest.raises(RuntimeError, match="different patterns"):
        mine_patterns(load_test_sequences(PEI_EXAMPLE), algorithm="freespan", min_count=2, verify=True)


def test_support_is_exact_and_counts_empty_sequences(backend):
    sequences = load_test_sequences([["tea", "jam"]] * 7 + [[]] * 93)
    assert mine_patterns(sequences, min_support=0.07).to_table([], Job())["support"].to_list() == [0.07] * 3
    no_patterns = mine_patterns(sequences, min_support=0.08, kind="closed")
    assert no_patterns.to_table(["reorder"], Job()).is_empty()
    assert "7/100" in no_patterns.notes[0]


def test_automatic_min_count_is_that_of_the_5000th_pair(compiled_backend, get_public_data):
    patterns = mine_patterns(load_test_sequences(get_public_data("retail/online_retail.parquet")))
    pair_counts = patterns.frame.filter(size=2)["count"]
    assert (pair_counts > patterns.min_count).sum() < 5_000 <= len(pair_counts)
    assert patterns.max_length == patterns.frame["size"].max() == 3


def test_automatic_min_count_on_tiny_data(backend):
    counts = mine_counts(load_test_sequences([["a", "b"], ["a", "b"], ["c"]]))
    assert counts == {(("a",),): 2, (("b",),): 2, (("a",), ("b",)): 2}


@for_each_algorithm
def test_over_budget_error_suggests_settings_that_fit(compiled_backend, algorithm):
    sequences = load_test_sequences([*EXPLOSIVE_SEQUENCES, ["item 1"]])
    with pytest.raises(OverBudgetError, match=r"--min-count 4, --max-length 2") as error:
        mine_patterns(sequences, Job(memory=10**6), algorithm=algorithm, min_count=2)
    assert error.value.ways_out[0][0] == "support 100% = 4"
    for _, options in error.value.ways_out:
        assert len(mine_patterns(sequences, Job(memory=10**6), algorithm=algorithm, **{"min_count": 2, **options}))


def test_explosion_is_refused_long_before_a_large_budget_is_spent(compiled_backend):
    sequences = load_test_sequences([list(range(80))] * 2)
    with pytest.raises(OverBudgetError):
        mine_patterns(sequences, Job(memory=10**13), algorithm="prefixspan", min_count=2)


@given(oracle.small_databases, oracle.gap_options)
def test_run_within_the_budget_is_not_refused(compiled_backend, database, gaps):
    expected_count = len(oracle.find_frequent_patterns(database, 1, **gaps))
    job = Job(memory=(expected_count + 1) * PATTERN_BYTES, threads=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(algorithms, "_INITIAL_CAPACITY", 2)
        patterns = mine_patterns(load_database(database), job, algorithm="prefixspan", min_count=1, **gaps)
    assert len(patterns) == expected_count


@for_each_algorithm
def test_cancelling_stops_an_exponential_run(compiled_backend, algorithm):
    reports = []

    def cancel_when_mining(progress):
        reports.append(progress)
        if progress.description.lower().startswith(algorithm):
            job.cancel()

    job = Job(on_progress=cancel_when_mining)
    with pytest.raises(CancelledError):
        mine_patterns(load_test_sequences(EXPLOSIVE_SEQUENCES), job, algorithm=algorithm, min_count=2)
    assert 0 <= reports[-1].fraction <= 1


def test_auto_uses_prefixspan_with_the_compiled_backend(compiled_backend):
    patterns = mine_patterns(load_test_sequences(PEI_EXAMPLE), min_count=2, verify=True)
    assert (patterns.algorithm, patterns.verified_by, len(patterns)) == ("prefixspan", "spade", 53)


def test_auto_uses_spade_with_the_fallback_backend(fallback_backend):
    patterns = mine_patterns(load_test_sequences(PEI_EXAMPLE), min_count=2, verify=True, kind="closed", max_length=3)
    assert (patterns.algorithm, patterns.verified_by) == ("spade", "gsp")


@pytest.mark.parametrize(
    ("copy_count", "options", "expected_wait"),
    [
        (1, {"min_count": 2}, False),
        (10, {"min_count": 20}, True),
        (1_000, {}, False),
        (1_000, {"max_length": 4}, True),
        (1_000, {"min_count": 2_000, "max_length": 2}, False),
        (1_000, {"min_count": 2_000, "max_length": 3}, True),
    ],
)
def test_auto_waits_for_the_compiler_only_if_spade_could_be_slow(compiler_waits, copy_count, options, expected_wait):
    sequences = load_test_sequences(PEI_EXAMPLE * copy_count)
    patterns = mine_patterns(sequences, **options)
    assert bool(compiler_waits) == expected_wait
    assert patterns.algorithm == "spade"
    assert get_counts(patterns) == mine_counts(sequences, algorithm="gsp", **options)


def test_auto_waits_for_the_compiler_on_large_data_at_the_automatic_thresholds(compiler_waits, monkeypatch):
    monkeypatch.setattr(algorithms, "_MAX_SHALLOW_FALLBACK_POSITIONS", 10)
    assert len(mine_patterns(load_test_sequences(PEI_EXAMPLE))) == 49
    assert compiler_waits
