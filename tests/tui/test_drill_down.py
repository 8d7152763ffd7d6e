import csv
import re

from basketui.tui.screens.drill_down import DrillDownScreen


async def test_every_cell_opens_its_baskets_and_each_basket_its_receipt(open_app, ten_baskets, tmp_path):
    async with open_app(ten_baskets, (80, 24), min_count=5) as ui:
        await ui.submit_text("/if:bread")
        await ui.press_keys("enter")
        assert "If ▶ 5 2 not If 0 3" in ui.unwrapped_text and "(5 / 7) / (5 / 10) = 1.43" in ui.unwrapped_text
        await ui.press_keys("l", "j")
        assert "Counterexamples" in ui.text and ui.selected_row == "▶ 10 2 bread, eggs"
        await ui.press_keys("enter")
        assert "Receipt 10" in ui.text and "● line 27 bread line 28 eggs" in ui.unwrapped_text
        await ui.press_keys("escape", "e")
        await ui.submit_text("cell.csv")
    assert {row["basket"] for row in csv.DictReader((tmp_path / "cell.csv").read_text().splitlines())} == {"3", "10"}


async def test_keys_typed_before_the_recount_ends_move_in_its_list(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=5) as ui:
        await ui.press_keys("enter", "j", "j")
        expected = ui.selected_row
        await ui.press_keys("escape")
        await ui.send_keys("enter", "j", "j")
        await ui.wait_until_idle()
        assert ui.selected_row == expected


async def test_an_infrequent_rule_can_be_typed_and_checked(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=5) as ui:
        await ui.send_keys(*"cbrea", "enter", *"milk", "enter", "enter", *"tea", "enter", "enter")
        await ui.wait_until_idle()
        assert "bread + milk → tea" in ui.text and "confidence 1 / 4 = 25.0%" in ui.unwrapped_text


async def test_a_count_that_the_source_does_not_confirm_is_flagged(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=5) as ui:
        rows = ui.snapshot.rows
        baskets = rows.listing.results.baskets
        ui.app.push_screen(DrillDownScreen(ui.app.session, baskets, rows.cursor_entry, can_mark=True, mined_count=4))
        await ui.wait_until_idle()
        assert "other counts than were mined" in ui.text


async def test_the_evidence_exposes_the_planted_weak_rules(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.submit_text("/saffron cups")
        assert "! 2 customers" in ui.selected_row
        await ui.press_keys("escape")
        await ui.submit_text("/strawberries cream")
        await ui.press_keys("enter", "t")
        assert "verdict fails" in ui.unwrapped_text
        await ui.press_keys("escape")
        assert "held out" not in ui.text
        await ui.press_keys("t")
        assert "fails" in ui.selected_row
        await ui.press_keys("t", "escape")
        await ui.submit_text("/sandwich smoothie")
        await ui.press_keys("enter", "w")
        assert "top two" in ui.text and "over time" in ui.text
        await ui.press_keys("s")
        assert "significant: Fisher's p" in ui.unwrapped_text
        await ui.press_keys("b")
        await ui.submit_text("store")
        lifts = dict(re.findall(r"(Station|Riverside) .*% +([\d.]+)", ui.text))
        assert float(lifts["Station"]) > 2 * float(lifts["Riverside"])


async def test_a_redundant_rule_names_the_simpler_one(open_app, sample_directory):
    async with open_app(sample_directory / "weather.csv", min_count=2) as ui:
        await ui.submit_text("/if:Cold if:Raining then:No")
        await ui.press_keys("enter", "s")
        assert "yes: Humidity=Raining → Play=No has confidence 100%" in ui.unwrapped_text
        await ui.press_keys("enter")
        assert "● Humidity Raining" in ui.unwrapped_text


async def test_what_next_goes_down_to_a_visits_receipt(open_app, receipts):
    async with open_app(receipts, (80, 24)) as ui:
        await ui.press_keys("w")
        await ui.submit_text("/if:beans then:filters size=2")
        await ui.press_keys("enter")
        assert "Coffee beans → Coffee filters" in ui.text and "source lines ✓" in ui.text
        await ui.press_keys("enter")
        assert "●1" in ui.selected_row and "Coffee beans" in ui.selected_row
        await ui.press_keys("enter")
        assert "Receipt" in ui.text and "Coffee beans" in ui.selected_row


async def test_a_source_that_has_changed_gets_no_tick(open_app, ten_baskets, write_file):
    async with open_app(write_file(ten_baskets.read_text()), min_count=5) as ui:
        write_file(ten_baskets.read_text() + "11,bread\n")
        await ui.press_keys("enter")
        assert "has changed" in ui.unwrapped_text and "✓" not in ui.text
        await ui.press_keys("escape", "1", "R")
        assert "11 baskets" in ui.text


async def test_a_receipt_names_items_from_a_product_table(open_app, write_file):
    products = write_file("code,description\n101,green tea\n102,plum jam\n", "products.csv")
    lines = write_file("order,code\n1,101\n1,102\n2,101\n2,102\n3,101\n")
    async with open_app(lines, (80, 24), items=products, min_count=2) as ui:
        await ui.press_keys("enter", "enter")
        assert "green tea 101" in ui.selected_row
