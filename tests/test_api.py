"""The Python API."""

import doctest
import inspect
import pickle
import pkgutil
import re
import shutil
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import basketui
from basketui import api
from basketui.commands.registry import COMMANDS
from tests import oracle

BASKETS = [["tea", "jam"], ["tea", "jam", "oil"], ["tea"], ["oil", "rice"], ["jam", "tea", "rice"]]
COMMAND_NAMES_BY_FUNCTION = {
    "load": "info",
    "find_itemsets": "itemsets",
    "find_rules": "rules",
    "find_findings": "findings",
    "find_sequences": "sequences",
    **{name: name for name in ("info", "check", "sweep", "top", "contrast", "recommend", "explore")},
}


def test_docstring_examples():
    assert doctest.testmod(api).failed == 0


def test_docs_example(sample_directory, tmp_path, monkeypatch):
    shutil.copy(sample_directory / "receipts.parquet", tmp_path)
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[1] / "docs/commands.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(("function_name", "command_name"), COMMAND_NAMES_BY_FUNCTION.items())
def test_keywords_are_the_commands_options(function_name, command_name):
    function = getattr(basketui, function_name)
    options = COMMANDS[command_name].options.keys()
    assert set(inspect.signature(function).parameters) - {"data", "options", "ascii"} <= options
    assert all(re.search(rf"^    {option}\b", function.__doc__, re.MULTILINE) for option in options)


def test_every_public_name_is_callable_and_listed():
    assert all(callable(getattr(basketui, name)) for name in basketui.__all__)
    assert set(basketui.__all__) <= set(dir(basketui))


def test_every_data_type_gives_the_oracle_rules(tmp_path):
    lines = pl.DataFrame(
        [(number, item) for number, basket in enumerate(BASKETS) for item in basket], ["basket", "item"], orient="row"
    )
    lines.write_parquet(tmp_path / "lines.parquet")
    sources = [
        BASKETS,
        basketui.load(BASKETS),
        lines,
        lines.lazy(),
        lines.to_arrow(),
        pd.DataFrame(lines.to_dict(as_series=False)),
    ]
    for data in [*sources, tmp_path / "lines.parquet", str(tmp_path / "*.parquet")]:
        rules = basketui.find_rules(data, min_support=0.2, min_confidence="50%", max_consequent="any")
        counts_by_rule = {(frozenset(a), frozenset(c)): tuple(counts) for a, c, *counts in rules[:, :5].rows()}
        assert counts_by_rule == oracle.find_rules(BASKETS, 1, 0.5, max_consequent=9)


def test_info_reports_counts_and_notes():
    source_info = basketui.info([["tea", "Tea ", "NULL"], [], ["jam"]])
    assert [source_info[name] for name in ("baskets", "items", "lines")] == [3, 2, 3]
    assert source_info["report"]["notes"]


def test_check_top_recommend_sweep_and_contrast(sample_directory):
    assert basketui.check(BASKETS, **{"if": ["jam", "tea"], "then": "oil"})["count", "antecedent_count"].row(0) == (
        1,
        3,
    )
    assert basketui.top(BASKETS, k=2)["consequent"].to_list() == [["tea"], ["jam"]]
    assert basketui.recommend(BASKETS, have="jam", min_count=1)["consequent"].to_list() == [["tea"], ["oil"], ["rice"]]
    assert basketui.sweep(BASKETS, min_count=1)["itemsets"][-1] == len(oracle.find_frequent(BASKETS, 1))
    treatments = basketui.contrast(
        sample_directory / "weather.csv", by="Play", class_weight={"Yes": 1, "No": 0}, min_count=2
    )
    assert treatments["items"][0].to_list() == ["Humidity=Dry", "Wind=Calm"]


def test_sequences_of_sets():
    patterns = basketui.find_sequences([[["a", "b"], ["c"]], [["a", "b"], ["d"], ["c"]]], min_count=2, kind="maximal")
    assert patterns.rows() == [([["a", "b"], ["c"]], 2, 1.0)]


def test_gap_accepts_a_timedelta():
    visits = pl.DataFrame({"who": "a", "item": ["tea", "jam"], "day": [date(2024, 1, 1), date(2024, 1, 3)]})
    baskets = basketui.load(visits, basket="day", item="item", customer="who", time="day")
    gaps = [timedelta(hours=47.5), timedelta(days=2)]
    assert [basketui.find_sequences(baskets, min_count=1, max_gap=gap).height for gap in gaps] == [2, 3]


def test_groceries_matches_published_rules(get_public_data):
    baskets = basketui.load(get_public_data("retail/groceries.csv"))
    rules = basketui.find_rules(baskets, min_support=0.001, min_confidence=0.5)
    assert rules.height == 5668
    assert rules.row(0)[:4] == (["Instant food products", "soda"], ["hamburger meat"], 12, 19)
    assert basketui.find_rules(baskets, min_support=0.001, min_confidence=0.8, non_redundant=True).height == 392


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"min_suport": 0.1}, "min_support"),
        ({"kind": "closed"}, "no option"),
        ({"min_support": 2}, "up to 1"),
        ({"without": "tea"}, "basketui.load"),
        ({"filter": pl.col("lift") > 1}, "expected text"),
        ({"sort": ["lift", "count"]}, "expected text"),
    ],
)
def test_invalid_keywords_raise_input_error(options, expected_text):
    with pytest.raises(basketui.InputError, match=expected_text):
        basketui.find_rules(basketui.load(BASKETS), **options)


def test_only_automatic_thresholds_log_a_warning(caplog):
    basketui.find_rules(BASKETS, min_count=1)
    assert not caplog.records
    basketui.find_rules(BASKETS)
    assert "automatic thresholds" in caplog.text


def test_explore_passes_paths_unread_and_tables_loaded(monkeypatch):
    calls = []
    monkeypatch.setattr(api, "run_application", lambda *arguments: calls.append(arguments))
    basketui.explore(Path("big.parquet"), min_count=5)
    basketui.explore(BASKETS)
    (settings, unread_baskets, _), (_, loaded_baskets, _) = calls
    assert (settings.source, settings.thresholds.min_count, unread_baskets) == ("big.parquet", 5, None)
    assert len(loaded_baskets) == len(BASKETS)


def test_no_submodule_shadows_a_public_name():
    assert {module.name for module in pkgutil.iter_modules(basketui.__path__)}.isdisjoint(basketui.__all__)


@pytest.mark.parametrize(
    "statement",
    [
        "from basketui import *; assert callable(find_rules) and isinstance(Baskets, type)",
        "assert set(basketui.__all__) <= set(dir(basketui)) and 'polars' not in sys.modules",
        "assert pickle.loads(pickle.dumps(basketui.find_rules)) is basketui.find_rules",
        "assert 'min_confidence' in pydoc.render_doc(basketui)",
    ],
)
def test_lazy_names_work_on_first_use(statement):
    subprocess.run([sys.executable, "-c", f"import pickle, pydoc, sys, basketui\n{statement}"], check=True)


def test_errors_keep_their_attributes_when_pickled():
    error = pickle.loads(pickle.dumps(basketui.OverBudgetError("Too large.", [("shorter", {"max_length": 2})])))
    assert (str(error), error.ways_out) == ("Too large.", [("shorter", {"max_length": 2})])
