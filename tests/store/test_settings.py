"""Recent files, and the settings and roles that are remembered for them."""

import subprocess
import sys
from dataclasses import replace

import pytest

import basketui
from basketui.commands.registry import EXPLORE_COMMAND
from basketui.options.groups import SequenceOptions
from basketui.options.settings import Settings
from basketui.store.database import get_default_store_path
from basketui.store.store import Store

LINES = "order,product,aisle\n1,tea,drinks\n1,jam,spreads\n2,tea,drinks\n2,coffee,drinks\n"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "sales.csv").write_text(LINES)
    return tmp_path / "sales.csv"


def save_settings(path, **options):
    settings = EXPLORE_COMMAND.update_settings(Settings(str(path)), basket="order", item="product", **options)
    Store.open_default().save_settings(
        settings, basketui.load(path, basket="order", item="product"), {"view": "findings"}
    )
    return settings


def test_settings_are_restored_also_after_a_move(path):
    settings = save_settings(path, min_support="1/3", filter="tea", without=["a", "b"], unfolded=True)
    assert Store().load_settings(str(path)) == (settings, {"view": "findings"})
    moved = path.rename(path.with_name("moved.csv"))
    assert Store().load_settings(str(moved))[0] == replace(settings, source=str(moved))
    moved.write_text("other")
    assert Store().load_settings(str(moved)) is None


def test_cluster_memory_and_verify_are_not_saved(path):
    save_settings(path, cluster="local", memory="1GB", verify=True, min_count=2)
    assert EXPLORE_COMMAND.get_non_defaults(Store().load_settings(str(path))[0]) == {
        "basket": ["order"],
        "item": "product",
        "min_count": "2",
    }


def test_verify_of_sequences_is_not_saved(path):
    settings = Settings(str(path), sequences=SequenceOptions(verify=True, rules=True))
    Store.open_default().save_settings(settings, basketui.load(path, basket="order", item="product"), {})
    assert Store().load_settings(str(path))[0].sequences == SequenceOptions(rules=True)


def test_recent_files_are_newest_first_and_exist(path):
    other_paths = [path.with_name(name) for name in ("gone.csv", "sales[2].csv")]
    for source in [*other_paths, path, other_paths[1]]:
        source.write_text(LINES)
        save_settings(source)
    other_paths[0].unlink()
    assert Store().list_recent_sources() == [str(other_paths[1]), str(path)]


def test_confirmed_roles_are_used_and_thresholds_are_not(path, caplog):
    save_settings(path, min_count=2)
    Store.open_default().save_roles(basketui.load(path, basket="order", item="aisle", label=""))
    assert basketui.find_itemsets(path, min_support=0.5, max_length=1)["items"].to_list() == [["drinks"], ["spreads"]]
    assert "confirmed" in caplog.text
    assert basketui.info(path, basket="order", item="product", label="")["items"] == 3


def test_roles_are_not_forced_on_another_file_at_the_same_path(path, caplog):
    Store.open_default().save_roles(basketui.load(path, basket="order", item="aisle"))
    path.write_text("invoice,item\n1,tea\n1,jam\n2,tea\n")
    assert basketui.load(path).item_names == ["jam", "tea"]
    assert "confirmed" not in caplog.text


def test_commands_do_not_create_a_store(path):
    basketui.find_rules(path, basket="order", item="product", output=path.with_name("rules.csv"))
    assert not get_default_store_path().exists()


def test_the_store_opens_without_polars_or_numpy():
    script = (
        "import sys, basketui.cli; from basketui.store.store import Store;"
        "store = Store.open_default(); store.list_recent_sources(); store.load_settings('a');"
        "print({'polars', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
