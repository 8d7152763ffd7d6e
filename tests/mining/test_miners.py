"""Every miner against brute force, against each other, and against published counts."""

import random
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import basketui
from basketui.errors import CancelledError, InputError
from basketui.jit import loader
from basketui.job import Job
from basketui.mining import apriori, depth_first, miner
from basketui.mining.basket_index import get_basket_index
from basketui.options.groups import MinerOptions, Thresholds
from tests import oracle
from tests.mining.helpers import load_lists

pytestmark = pytest.mark.usefixtures("compiled_backend")

ALGORITHMS = ("apriori", "eclat", "fpgrowth")
KINDS = ("frequent", "closed", "maximal")
FIND_EXPECTED = {"closed": oracle.find_closed, "maximal": oracle.find_maximal}
max_lengths = st.sampled_from([None, 1, 2, 3, 4])


def mine_baskets(baskets, algorithm="auto", kind="frequent", verify=False, job=None, **options):
    thresholds = Thresholds().with_options(**options)
    return miner.mine_itemsets(baskets, thresholds, kind, MinerOptions(algorithm, verify), job or Job())


def list_rows(itemsets):
    return [(frozenset(items), count) for items, count, *_ in itemsets.to_table([], Job()).rows()]


def generate_baskets(seed, basket_count, item_count, max_size):
    """Skewed baskets, many of them noisy copies of a few, so that there are long itemsets and perfect extensions."""
    rng = random.Random(seed)

    def draw_items():
        return {f"i{int(item_count * rng.random() ** 2)}" for _ in range(rng.randint(0, max_size))}

    patterns = [draw_items() for _ in range(6)]
    return load_lists(
        draw_items() | (rng.choice(patterns) if rng.random() < 0.4 else set()) for _ in range(basket_count)
    )


@given(oracle.small_baskets, st.integers(1, 5), max_lengths)
def test_miners_equal_brute_force_in_the_same_order(lists, min_count, max_length):
    baskets = load_lists(lists)
    rows, *other_rows = (
        list_rows(mine_baskets(baskets, algorithm, min_count=min_count, max_length=max_length))
        for algorithm in ALGORITHMS
    )
    assert len(rows) == len(dict(rows))
    assert dict(rows) == oracle.find_frequent(lists, min_count, max_length)
    assert other_rows == [rows, rows]


@pytest.mark.parametrize("kind", FIND_EXPECTED)
@given(oracle.small_baskets, st.integers(1, 5), max_lengths)
def test_length_limit_does_not_change_what_is_closed_or_maximal(backend, kind, lists, min_count, max_length):
    baskets = load_lists(lists)
    direct, filtered = (
        list_rows(mine_baskets(baskets, algorithm, kind, min_count=min_count, max_length=max_length))
        for algorithm in ("auto", "apriori")
    )
    expected = FIND_EXPECTED[kind](lists, min_count)
    assert dict(direct) == {itemset: count for itemset, count in expected.items() if len(itemset) <= (max_length or 99)}
    assert direct == filtered


@pytest.mark.parametrize(
    ("basket_count", "item_count", "max_size", "min_count", "max_length"),
    [(700, 24, 10, 8, None), (3000, 400, 9, 3, None), (129, 70, 12, 2, 4), (2000, 900, 40, 9, 3)],
)
@pytest.mark.parametrize("workspace_size", [100, 1 << 22])
def test_miners_agree_on_larger_data(
    monkeypatch, workspace_size, basket_count, item_count, max_size, min_count, max_length
):
    monkeypatch.setattr(depth_first, "_INITIAL_WORKSPACE_SIZE", workspace_size)
    baskets = generate_baskets(item_count, basket_count, item_count, max_size)
    thresholds = {"min_count": min_count, "max_length": max_length}
    for kind, algorithms in (("frequent", ALGORITHMS[1:]), ("closed", ["auto"]), ("maximal", ["auto"])):
        expected = mine_baskets(baskets, "apriori", kind, **thresholds).to_table([], Job())
        assert len(expected) > 200
        for algorithm in algorithms:
            actual = mine_baskets(baskets, algorithm, kind, job=Job(threads=3), **thresholds)
            assert actual.to_table([], Job()).equals(expected)


def test_item_ids_beyond_sixteen_bits():
    baskets = load_lists(
        [f"x{index}", "milk", "zest"] if index % 2 else [f"x{index}", "milk"] for index in range(70_000)
    )
    table = mine_baskets(baskets, "eclat", min_count=1).to_table([], Job())
    assert len(table) == 3 + 35_000 * 2 + 35_000 * 4
    assert table["items"][-1].to_list()[::2] == ["milk", "zest"]
    assert len(mine_baskets(baskets, "eclat", min_support="1%")) == 3


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("lists", "min_support", "itemset_count"),
    [([["tea", "jam"]] * 7 + [["oil"]] * 93, 0.07, 4), (["abcdefghijk"] * 2, 1, 2_047), ("abc", 0.5, 0)],
)
def test_thresholds_are_exact_and_length_is_unlimited(lists, min_support, itemset_count, algorithm):
    assert len(mine_baskets(load_lists(lists), algorithm, min_support=min_support)) == itemset_count


@pytest.mark.parametrize(
    ("name", "min_count", "frequent_count", "closed_count", "maximal_count"),
    [
        ("retail/groceries.csv", 10, 13_492, 13_464, 7_794),
        ("fimi/mushroom.dat", 1_625, 53_583, 1_197, 158),
        ("fimi/retail.dat", 9, 240_852, 189_077, 75_200),
        ("fimi/BMS1.dat", 36, 461_521, 64_762, 15_179),
        ("fimi/chess.dat", 1_598, 1_272_932, 369_450, 11_463),
    ],
)
def test_itemset_counts_of_public_data(get_public_data, name, min_count, frequent_count, closed_count, maximal_count):
    baskets = basketui.load(get_public_data(name))
    lattice = mine_baskets(baskets, "eclat", verify=True, min_count=min_count)
    assert (len(lattice), lattice.verified_by) == (frequent_count, "fpgrowth")
    assert lattice.compute_measures(["closed", "maximal"], Job()).sum().row(0) == (closed_count, maximal_count)
    assert len(mine_baskets(baskets, kind="closed", min_count=min_count)) == closed_count
    assert len(mine_baskets(baskets, kind="maximal", min_count=min_count)) == maximal_count


def test_chess_equals_the_output_of_spmf(get_public_data, backend):
    spmf_lines = get_public_data("fimi/chess_count2500.spmf.txt").read_text().splitlines()
    expected = {frozenset(items.split()): int(count) for items, count in (line.split("#SUP:") for line in spmf_lines)}
    lattice = mine_baskets(basketui.load(get_public_data("fimi/chess.dat")), min_count=2_500)
    assert dict(list_rows(lattice)) == expected
    assert (lattice.algorithm == "apriori") == (backend == "fallback")


@pytest.mark.parametrize("kind", KINDS)
def test_min_count_beyond_int64_gives_no_rows(backend, kind):
    assert len(basketui.find_itemsets([["tea"]], min_count="1e99", kind=kind)) == 0


@pytest.mark.parametrize("kind", KINDS)
def test_verify_uses_another_algorithm(kind):
    itemsets = mine_baskets(generate_baskets(1, 200, 20, 6), kind=kind, verify=True, min_count=4)
    assert itemsets.verified_by not in (None, itemsets.algorithm)


def test_verify_detects_a_wrong_result(monkeypatch):
    wrong_index = get_basket_index(load_lists(["ac", "ac", "b"]))
    run_apriori = miner.run_apriori
    monkeypatch.setattr(miner, "run_apriori", lambda _, *arguments: run_apriori(wrong_index, *arguments))
    with pytest.raises(RuntimeError, match="disagree"):
        mine_baskets(load_lists(["ab", "ab", "c"]), "apriori", verify=True, min_count=1)


@pytest.mark.parametrize("algorithm", ALGORITHMS[1:])
def test_partial_lattices_are_incomplete_subsets(algorithm, monkeypatch):
    monkeypatch.setattr(depth_first, "_FIRST_PARTIAL_SECONDS", 0)
    partials = []
    job = Job(on_partial=partials.append, threads=1)
    all_rows = set(list_rows(mine_baskets(generate_baskets(2, 500, 60, 8), algorithm, job=job, min_count=5)))
    assert partials
    assert all(not lattice.is_complete and set(list_rows(lattice)) <= all_rows for lattice in partials)


def test_pairs_are_published_before_waiting_for_the_compiler(monkeypatch):
    events = []
    monkeypatch.setattr(apriori, "_COMPILE_SECONDS", 0)
    monkeypatch.setattr(loader, "load_cached_kernels", lambda *_: "compiled" in events)
    monkeypatch.setattr(loader, "load_kernels", lambda *_: events.append("compiled"))
    job = Job(on_partial=lambda lattice: events.append((len(lattice), lattice.is_complete)))
    lattice = mine_baskets(load_lists(["abc", "abc"]), job=job, min_count=2)
    assert events[events.index("compiled") - 1] == (6, False)
    assert (len(lattice), lattice.algorithm) == (7, "eclat")


def test_cancellation_stops_a_kernel_that_would_run_for_years():
    # Any 20 of these 40 items are in exactly 20 baskets and exceed the length limit, so the search has no output.
    baskets = load_lists([{f"i{item}" for item in range(40) if item != missing} for missing in range(40)])
    job = Job()
    threading.Timer(0.2, job.cancel).start()
    with pytest.raises(CancelledError):
        mine_baskets(baskets, kind="maximal", job=job, min_count=20, max_length=19)


def test_rules_and_maximal_itemsets_need_no_compiler(fallback_backend, monkeypatch):
    monkeypatch.setattr("basketui.mining.lattice._INTERPRETED_TRIAL_SECONDS", 60)
    assert len(basketui.find_rules([list("abcdefghijklmn")], min_count=1)) == 14 * 2**13 - 14
    assert len(basketui.find_itemsets([[str(item) for item in range(40)]] * 2, min_count=2, kind="maximal")) == 1
    with pytest.raises(InputError, match="needs numba"):
        mine_baskets(load_lists(["ab"]), "eclat", min_count=1)


@pytest.mark.parametrize("kind", FIND_EXPECTED)
def test_dense_data_at_a_high_count_is_filtered_from_an_fp_tree(kind, monkeypatch):
    monkeypatch.setattr("basketui.mining.lattice._LCM_TRIAL_SECONDS", 0)
    lists = [["a", "b", "c"], ["a", "b", "d"], ["a", "c"], ["b", "c", "d"]]
    table = basketui.find_itemsets(lists * 5000, min_count=10_000, kind=kind, algorithm="eclat")
    actual = {frozenset(items): count // 5000 for items, count in table["items", "count"].rows()}
    assert actual == FIND_EXPECTED[kind](lists, 2)
