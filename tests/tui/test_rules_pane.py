import csv
import shlex
import threading

import polars as pl
import pytest
from click.testing import CliRunner
from textual.events import Key

from basketui.cli.main import program
from basketui.commands.frequent_patterns import RulesCommand
from basketui.job import Job


@pytest.mark.parametrize("size", [(120, 40), (80, 24)])
async def test_real_receipts_open_on_named_findings_that_recount(open_app, get_public_data, size):
    async with open_app(get_public_data("retail/online_retail.parquet"), size) as ui:
        assert "4 Findings" in ui.text and "0.57% = 118" in ui.text and "≤ 3 items" in ui.text
        await ui.press_keys("j")
        assert (
            "825 of the 1,218 baskets with JUMBO BAG PINK POLKADOT also contain JUMBO BAG RED RETROSPOT"
            in ui.unwrapped_text
        )
        await ui.press_keys("enter")
        assert "recounted from the source lines ✓" in ui.text
        assert "(825 / 1,218) / (2,092 / 20,728)" in ui.text


async def test_given_thresholds_open_on_all_rules_with_the_published_count(open_app, get_public_data):
    async with open_app(get_public_data("retail/groceries.csv"), min_support=0.001, min_confidence=0.5) as ui:
        assert "5,668 rules · 13,492 itemsets" in ui.text
        assert ui.selected_row.startswith("▶ Instant food products, soda → hamburger meat 12 63.2% 19.00")
        await ui.press_keys(*"]" * 6)
        assert "410 rules" in ui.text
        await ui.press_keys("H")
        await ui.submit_text("non-redundant")
        await ui.press_keys("escape")
        assert "392 rules" in ui.text and "18 redundant" in ui.text


async def test_data_with_no_findings_opens_on_all_rules(open_app, ten_baskets):
    async with open_app(ten_baskets) as ui:
        assert "4 Rules" in ui.text and "No rule stands out" in ui.text


async def test_an_explicit_lift_of_zero_shows_items_that_avoid_each_other(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=4, min_lift=0) as ui:
        await ui.press_keys("G")
        assert "4 of the 7 baskets" in ui.unwrapped_text and "avoid each other" in ui.unwrapped_text


async def test_the_cursor_stays_on_its_rule_when_the_list_changes(open_app, receipts):
    async with open_app(receipts, min_count=50) as ui:
        await ui.submit_text("/if:spaghetti then:sauce length=2")
        await ui.press_keys("j", "k")
        for keys in (["escape"], ["s", *"count", "enter"], ["r"], ["+"], ["-", "-"], ["]"], ["f"]):
            await ui.press_keys(*keys)
            assert "Spaghetti → Pasta sauce 924" in ui.selected_row, keys


async def test_sorting_goes_both_ways(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=3) as ui:
        await ui.submit_text("scount")
        assert "by count ▼" in ui.text and " 5 " in ui.selected_row
        await ui.press_keys("r")
        assert "by count ▲" in ui.text and " 3 " in ui.selected_row


async def test_the_filter_applies_while_it_is_typed_and_escape_takes_it_back(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=3, max_length=2) as ui:
        assert "6 rules" in ui.text
        await ui.type_text("/then:bread")
        assert "2 rules" in ui.text
        await ui.submit_text(" lift>high")
        assert 'not "high"' in ui.unwrapped_text and "2 rules" in ui.text
        await ui.press_keys("escape")
        assert "6 rules" in ui.text


async def test_columns_can_be_chosen(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=5) as ui:
        await ui.submit_text("Cjaccard")
        await ui.press_keys("escape")
        assert "Jaccard" in ui.text and "0.71" in ui.selected_row


async def test_no_rules_names_the_threshold_and_one_key_fixes_it(open_app, write_file):
    async with open_app(write_file("tea,jam\n" * 3 + "tea\njam\noil\n"), min_count=2, min_confidence=0.9) as ui:
        assert "0 rules" in ui.text and "! Use confidence 75%" in ui.unwrapped_text
        await ui.press_keys("!")
        assert "2 rules" in ui.text


@pytest.mark.parametrize("typed", ["30%", "0.3", "3", "0,3"])
async def test_support_is_typed_as_a_fraction_or_a_count(open_app, ten_baskets, typed):
    async with open_app(ten_baskets, min_count=1) as ui:
        await ui.press_keys("2", "enter")
        await ui.submit_text(typed)
        assert "% = 3" in ui.text and "11 itemsets" in ui.text


async def test_a_bad_threshold_is_refused_in_the_prompt(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=3) as ui:
        await ui.press_keys("2", "enter")
        await ui.submit_text("1.5")
        assert "(1% or 0.01) or a count (100)" in ui.unwrapped_text and "11 itemsets" in ui.text


@pytest.fixture
def mining_gate(monkeypatch):
    """A semaphore that each mining run must acquire before it returns. It starts at 1, and counts the runs."""

    class MiningGate(threading.Semaphore):
        run_count = 0

    gate = MiningGate(1)
    mine = RulesCommand.mine_rows

    def mine_and_wait(command, baskets, settings, job):
        gate.run_count += 1
        result = mine(command, baskets, settings, job)
        assert gate.acquire(timeout=60)
        return result

    monkeypatch.setattr(RulesCommand, "mine_rows", mine_and_wait)
    yield gate
    gate.release(10)


async def test_only_loosening_past_what_was_mined_starts_a_miner(open_app, ten_baskets, mining_gate):
    async with open_app(ten_baskets, min_count=2) as ui:
        await ui.press_keys("+", "+", "-", "]", "[", "{", "<", ">", "f", "r")
        assert mining_gate.run_count == 1


async def test_rows_are_stale_while_mining_and_a_late_result_is_dropped(open_app, ten_baskets, mining_gate):
    async with open_app(ten_baskets, min_count=3) as ui:
        await ui.send_keys("-")
        await ui.wait_until(lambda: mining_gate.run_count == 2 and "stale" in ui.text)
        await ui.send_keys("e")
        await ui.wait_until(lambda: "incomplete" in ui.text)
        await ui.send_keys("+", "+", "+")
        mining_gate.release(2)
        await ui.wait_until_idle()
        assert "% = 5" in ui.text and "2 rules · 4 itemsets" in ui.text and "stale" not in ui.text


async def test_stopping_goes_back_to_the_last_good_result(open_app, ten_baskets, mining_gate):
    async with open_app(ten_baskets, min_count=3) as ui:
        await ui.send_keys("-")
        await ui.wait_until(lambda: mining_gate.run_count == 2)
        await ui.press_keys("escape")
        assert "Stopped" in ui.text and "% = 3" in ui.text and "11 itemsets" in ui.text


async def test_a_run_over_the_memory_budget_keeps_the_last_result_and_suggests_settings(open_app, write_file):
    basket = ",".join(f"item {number}" for number in range(40))
    async with open_app(write_file(f"{basket}\n" * 2 + "tea,jam\n" * 3), min_count=3, memory="200MB") as ui:
        await ui.press_keys("-")
        assert "memory budget" in ui.unwrapped_text and "last good result" in ui.unwrapped_text and "2 rules" in ui.text
        await ui.press_keys("!")
        await ui.submit_text("maximal")
        assert "4 Itemsets" in ui.text and "2 itemsets" in ui.text


async def test_export_writes_every_row_and_asks_before_replacing(open_app, ten_baskets, tmp_path):
    async with open_app(ten_baskets, (80, 10), min_count=3, max_length=2) as ui:
        await ui.press_keys("e", "enter")
        await ui.submit_text("out.csv")
        assert len(list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))) == 6
        await ui.submit_text("/tea")
        await ui.press_keys("e", "enter")
        await ui.submit_text("out.csv")
        assert "exists" in ui.text and (tmp_path / "out.csv").read_text().count("\n") == 7
        await ui.submit_text("replace")
        assert (tmp_path / "out.csv").read_text().count("\n") == 3


@pytest.mark.parametrize("keys", ["", "b/-milk\n", "f]]sconv\n", "t", "w", "vsequ\n", "vitem\n", "vcontr\nstore\n"])
async def test_the_copied_command_prints_the_list(open_app, receipts, keys):
    async with open_app(receipts) as ui:
        await ui.press_keys(*("enter" if key == "\n" else key for key in keys), "Y")
        listing = ui.snapshot.rows.listing
        listed_rows = listing.get_rows(0, listing.row_count).to_table([], Job())
        output = CliRunner().invoke(program, shlex.split(ui.app.clipboard)[1:], standalone_mode=False)
    count_column = next(name for name in listed_rows.columns if name.startswith("count"))
    assert (
        len(listed_rows)
        and pl.read_csv(output.stdout_bytes)[count_column].to_list() == listed_rows[count_column].to_list()
    )


async def test_a_family_opens_and_closes(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.submit_text("/yogurt")
        before = ui.snapshot.rows.listing.row_count
        assert "▸" in ui.selected_row
        await ui.press_keys("l", "j")
        assert "╰" in ui.selected_row and "yogurt" in ui.selected_row and ui.snapshot.rows.listing.row_count > before
        await ui.press_keys("h")
        assert "▸" in ui.selected_row and ui.snapshot.rows.listing.row_count == before


async def test_the_palette_runs_an_action_by_name(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=3) as ui:
        await ui.submit_text(":raise support")
        assert "% = 4" in ui.text


async def test_the_footer_shows_the_keys_of_the_view_that_a_dialog_opened(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.submit_text("vwhat next")
        await ui.press_keys("g")
        assert "R reorders" in ui.lines[-1]
        await ui.press_keys("w", "s", "escape")
        assert "R reorders" not in ui.lines[-1]


async def test_escape_and_the_next_key_may_arrive_together(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=3) as ui:
        await ui.press_keys("s")
        ui.app.post_message(Key("alt+r", "r"))
        await ui.send_keys()
        await ui.wait_until_idle()
        assert "by lift ▲" in ui.text and "Sort by" not in ui.text


async def test_keys_typed_ahead_move_in_a_pane_that_was_never_drawn(open_app, ten_baskets):
    async with open_app(ten_baskets, (80, 24), min_count=3) as ui:
        await ui.submit_text("2jjj")
        await ui.submit_text("2")
        assert "≤ 2 items" in ui.text


async def test_an_unmoved_cursor_stays_at_the_top_and_one_key_resets_the_settings(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.press_keys("f", "+", "]")
        assert "┛" in ui.text and " 1 of " in ui.lines[-2]
        await ui.press_keys("Z")
        assert "27 findings · 21,696 rules" in ui.text


async def test_the_scatter_plot_draws_rules_on_its_limits(open_app, write_file):
    async with open_app(write_file("tea,jam\n" * 3 + "oil\n"), min_count=2) as ui:
        await ui.press_keys("p", "l")
        assert "·" in "".join(ui.lines[2:-5])
