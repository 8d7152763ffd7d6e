import os
import socket
import subprocess
import sys
import time
from itertools import pairwise

import numpy as np
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

pytest.importorskip("distributed")

import basketui
from basketui.cluster import client, loader
from basketui.cluster.client import ClusterClient
from basketui.cluster.loader import attach_cluster, load_on_cluster
from basketui.cluster.partitions import PartitionedLines
from basketui.data.loader import load_source
from basketui.errors import CancelledError, InputError, OverBudgetError
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.mining.inspection import explain_count, find_neighbors
from basketui.mining.thresholds import resolve_thresholds
from basketui.options.groups import Thresholds
from basketui.options.reading import ReadOptions
from tests import oracle
from tests.mining.helpers import load_lists, mine_with_apriori, to_count_dict

ROLES = {"basket": "receipt", "item": "code", "label": "name", "quantity": "quantity"}
READ_OPTIONS = ReadOptions().with_options(**ROLES)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    cluster = ClusterClient.connect_shared("local", Job())
    cluster.wait_for_workers(Job())
    yield cluster
    cluster.close()


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(loader, "_CHUNK_ROWS", 700)
    monkeypatch.setattr(loader, "_PARTITION_LINES", 800)


def generate_lines(has_text_ids=True):
    """Receipts with returns, repeats, missing ids and several spellings."""
    rng = np.random.default_rng(5)
    receipts = np.repeat(rng.permutation(400), rng.integers(1, 10, 400))
    items = (rng.random(len(receipts)) ** 2 * 25).astype(int)

    def vary_spelling(word):
        return rng.choice([word, word.upper(), f" {word}", "NA", None], p=[0.8, 0.1, 0.06, 0.02, 0.02])

    def format_id(receipt):
        if has_text_ids:
            return vary_spelling(f"r{receipt}")
        return receipt if rng.random() > 0.02 else None

    columns = {
        "receipt": [format_id(receipt) for receipt in receipts.tolist()],
        "code": [vary_spelling(f"c{item}") for item in items],
        "name": [vary_spelling(f"product {item // 2}") for item in items],
        "quantity": rng.choice([1, 2, -1], len(items), p=[0.7, 0.2, 0.1]),
    }
    return pl.DataFrame(columns)


def write_files(lines, directory):
    """Write three files whose boundaries split baskets. The last has a single line."""
    for index, (start, stop) in enumerate(pairwise([0, len(lines) // 3, len(lines) - 1, len(lines)])):
        lines[start:stop].write_parquet(directory / f"part-{index}.parquet")
    return str(directory)


def load_local_and_remote(source, read_options=READ_OPTIONS):
    return load_source(source, read_options, Job()), load_on_cluster(source, read_options, "local", Job())


@pytest.mark.parametrize(
    ("has_text_ids", "is_shuffled", "options"),
    [
        (True, False, {}),
        (True, True, {"max_basket_size": 2}),
        (False, False, {"where": "quantity < 2", "without": "c1"}),
        (False, True, {}),
    ],
)
def test_loading_and_mining_equal_one_machine(tmp_path, has_text_ids, is_shuffled, options):
    lines = generate_lines(has_text_ids).sample(fraction=1, shuffle=is_shuffled, seed=1)
    local, remote = load_local_and_remote(write_files(lines, tmp_path), READ_OPTIONS.with_options(**options))
    assert_frame_equal(remote.items, local.items)
    assert remote.source.report.dropped == local.source.report.dropped
    assert sorted(remote.source.report.notes) == sorted(local.source.report.notes)
    assert np.array_equal(remote.offsets, local.offsets)
    assert np.array_equal(remote.item_ids[3:-2], local.item_ids[3:-2])
    assert_frame_equal(remote.source.read_basket_items([0, 2], Job()), local.source.read_basket_items([0, 2], Job()))
    assert remote.source.read_receipt(7, Job()).locations == local.source.read_receipt(7, Job()).locations

    steps = set()
    lattice = mine_with_apriori(remote, 7, job=Job(on_progress=lambda progress: steps.add(progress.description)))
    assert "Mining the partitions" in steps
    assert_frame_equal(lattice.to_table([], Job()), mine_with_apriori(local, 7).to_table([], Job()))


@pytest.mark.parametrize("min_count", [1, 2, 4, 99])
def test_small_list_column_equals_brute_force(tmp_path, min_count):
    lists = [list(letters) for letters in ["abc", "", "ab", "abcd", "d", "ab", "ac"]]
    remote = load_on_cluster(write_files(pl.DataFrame({"items": lists}), tmp_path), ReadOptions(), "local", Job())
    assert len(remote) == len(lists)
    assert to_count_dict(mine_with_apriori(remote, min_count)) == oracle.find_frequent(lists, min_count)


def test_distributed_index_equals_the_local_one(tmp_path, monkeypatch):
    monkeypatch.setattr("basketui.mining.thresholds.AUTO_PAIR_COUNT", 20)
    local, remote = load_local_and_remote(write_files(generate_lines(), tmp_path))
    keep = np.arange(len(local)) % 5 > 1
    local, remote = local.filter_baskets(keep), remote.filter_baskets(keep)
    assert_frame_equal(remote.items, local.items)
    assert resolve_thresholds(remote, Thresholds(), Job()) == resolve_thresholds(local, Thresholds(), Job())
    assert_frame_equal(*(find_neighbors(baskets, (0, 1), 5, Job()).supersets for baskets in (remote, local)))
    assert explain_count(remote, (0, 1), 5, Job()) == explain_count(local, (0, 1), 5, Job())

    itemsets = mine_with_apriori(local, 5).to_item_lists()
    for run_query in (
        lambda index: index.count_itemsets_by_group(itemsets, local.sizes, Job()),
        lambda index: index.filter_basket_ids(index.find_basket_ids([0]), 1),
    ):
        assert np.array_equal(run_query(get_basket_index(remote)), run_query(get_basket_index(local)))
    with pytest.raises(InputError, match="one machine"):
        np.asarray(remote.item_ids)


def test_partition_over_budget_does_not_stop_a_result_that_fits():
    long_basket = [f"i{index}" for index in range(40)]
    lists = [long_basket, ["tea"], long_basket, ["tea"], ["tea"], ["tea"]]  # both long baskets go to one partition
    assert to_count_dict(mine_with_apriori(attach_cluster(load_lists(lists), "local"), 3)) == {frozenset(["tea"]): 4}
    with pytest.raises(OverBudgetError):
        mine_with_apriori(attach_cluster(load_lists([long_basket] * 4), "local"), 4)


@pytest.mark.parametrize("step", ["Reading", "Mining the partitions"])
def test_killed_worker_does_not_change_the_result(tmp_path, cluster, step):
    source = write_files(generate_lines(), tmp_path)
    workers_to_kill = [cluster.local_workers[0]]

    def kill_worker(progress):
        if progress.description == step and workers_to_kill:
            workers_to_kill.pop().kill()

    job = Job(on_progress=kill_worker)
    lattice = mine_with_apriori(load_on_cluster(source, READ_OPTIONS, "local", job), 7, job=job)
    assert not workers_to_kill
    assert to_count_dict(lattice) == to_count_dict(mine_with_apriori(load_source(source, READ_OPTIONS, Job()), 7))


def test_cancellation_frees_the_workers(cluster, tmp_path):
    def run_forever(marker, job):
        marker.touch()
        while True:
            job.raise_if_cancelled()
            time.sleep(0.01)

    def cancel_once_started(_):
        if all(marker.exists() for marker in markers):
            job.cancel()

    markers = [tmp_path / str(index) for index in range(cluster.wait_for_workers(Job()))]
    job = Job(on_progress=cancel_once_started)
    futures = [cluster.submit_task(run_forever, marker, job=job) for marker in markers]
    with pytest.raises(CancelledError):
        list(cluster.iter_results(futures, "Waiting", job))
    assert cluster.submit_task(lambda _: "free", job=Job()).result(timeout=60) == "free"


def test_only_the_scheduler_and_the_workers_listen_and_only_on_loopback(cluster):
    cluster.wait_for_workers(Job())
    expected = [cluster.dask_client.scheduler.address, *cluster.dask_client.nthreads()]
    process_ids = [os.getpid(), *(worker.pid for worker in cluster.local_workers)]
    connections = [connection for pid in process_ids for connection in psutil.Process(pid).net_connections()]
    listening = [connection.laddr for connection in connections if connection.status == "LISTEN"]
    assert sorted(f"tls://{host}:{port}" for host, port in listening) == sorted(expected)
    assert {host for host, _ in listening} == {"127.0.0.1"}


def test_bad_source_and_bad_address_are_input_errors(tmp_path, monkeypatch):
    (tmp_path / "lines.csv").write_text("tea,jam\ntea\n")
    with pytest.raises(InputError, match="reads Parquet"):
        load_on_cluster(str(tmp_path / "lines.csv"), ReadOptions(), "local", Job())
    monkeypatch.setattr(client, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:  # bound but not listening
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler"):
            ClusterClient.connect_shared(f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}", Job())


def test_dask_is_not_imported_without_the_option():
    script = "import sys, basketui; basketui.find_rules([['a', 'b']] * 2); assert 'distributed' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("find_rows", "options"),
    [
        (basketui.find_itemsets, {"kind": "closed", "min_count": 6}),
        (basketui.find_itemsets, {"measures": "maximal"}),
        (basketui.find_rules, {"holdout": "25%", "measures": "adjusted_lift,median_basket_size,holds"}),
    ],
)
def test_python_functions_accept_a_cluster(tmp_path, find_rows, options):
    source = write_files(generate_lines(), tmp_path)
    options = ROLES | options | {"algorithm": "apriori"}
    expected = find_rows(source, **options)
    assert expected.height
    assert_frame_equal(find_rows(source, cluster="local", **options), expected)


@pytest.mark.parametrize("load_data", [list, basketui.load])
def test_in_memory_data_is_mined_on_the_workers(monkeypatch, load_data):
    calls = []
    from_index = PartitionedLines.from_index
    monkeypatch.setattr(PartitionedLines, "from_index", lambda *arguments: calls.append(1) or from_index(*arguments))
    data = load_data([list("abc"), list("ab"), list("bc")] * 4)
    assert_frame_equal(basketui.find_rules(data, min_count=4, cluster="local"), basketui.find_rules(data, min_count=4))
    assert calls
