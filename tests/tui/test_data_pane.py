import pytest

import basketui

SALES = "order,code,kind,qty\n1,a,x,1\n1,b,y,1\n2,a,x,1\n2,b,y,-1\n3,c,x,2\n3,b,y,1\n3,a,x,1\n"


async def test_with_no_file_the_picker_completes_a_name(open_app, write_file):
    write_file("tea,jam\ntea,jam\noil\n", "week 12.csv")
    async with open_app(None) as ui:
        await ui.submit_text("week")
        assert "3 baskets of 3 items" in ui.text
    async with open_app(None) as ui:
        assert "week 12.csv recent" in ui.unwrapped_text


@pytest.mark.parametrize(("name", "content"), [("gone.csv", None), ("empty.csv", b""), ("bad.parquet", b"PAR1 no")])
async def test_a_file_that_cannot_be_read_loses_nothing(open_app, ten_baskets, write_file, name, content):
    if content is not None:
        write_file(content, name)
    async with open_app(ten_baskets, min_count=5) as ui:
        await ui.submit_text(f"ao{name}")
        assert name in ui.unwrapped_text and "keep the baskets that are open" in ui.unwrapped_text
        await ui.press_keys("escape", "escape")
        assert "10 baskets of 6 items" in ui.text and "1 kept" in ui.text


async def test_a_wrong_column_is_corrected_in_the_pane_and_remembered(open_app, write_file):
    async with open_app(write_file(SALES), (80, 24), item="sku", basket="order") as ui:
        assert 'no column "sku"' in ui.unwrapped_text
        await ui.press_keys("j", "j", "enter")
        await ui.submit_text("item")
        assert "3 baskets of 2 items" in ui.text
    async with open_app(write_file(SALES), min_count=1) as ui:
        assert "3 baskets of 2 items" in ui.text


async def test_an_encoding_is_given_in_the_pane(open_app, write_file):
    async with open_app(write_file("café,pão\ncafé,pão\nchá\n".encode("latin-1"))) as ui:
        assert "encoding" in ui.unwrapped_text
        await ui.press_keys("enter")
        await ui.submit_text("latin-1")
        assert "café → pão" in ui.unwrapped_text


async def test_the_report_counts_what_was_dropped(open_app, write_file):
    async with open_app(write_file(SALES), item="code") as ui:
        await ui.press_keys("1", "l")
        assert "1 line dropped: quantity of zero or less" in ui.unwrapped_text


async def test_an_item_is_excluded_and_included_again(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.press_keys("1", "l", "l")
        assert "Delivery fee ! fee?" in ui.selected_row
        await ui.press_keys("x")
        assert "20,000 baskets of 269 items" in ui.text and "excluded" in ui.selected_row
        await ui.press_keys("x")
        assert "20,000 baskets of 270 items" in ui.text


async def test_one_key_changes_level_and_one_goes_down_to_the_products(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.press_keys("L")
        assert "category in receipts" in ui.text and "Pasta and rice → Sauces" in ui.selected_row
        await ui.press_keys("d")
        assert "Spaghetti → Pasta sauce 924" in ui.selected_row and "20,000 baskets of 270 items" in ui.text
        assert "under Pasta and rice → Sauces" in ui.text
        await ui.press_keys("enter", "enter", "q", "q", "escape")
        assert "Pasta and rice → Sauces" in ui.selected_row


async def test_baskets_from_python_can_be_read_again(open_app):
    baskets = basketui.load([["tea", "jam", "fee"], ["tea", "jam", "fee"], ["oil"]])
    async with open_app(None, baskets=baskets, min_count=2) as ui:
        await ui.submit_text("/fee")
        await ui.submit_text("Xfee")
        await ui.press_keys("escape")
        assert "3 baskets of 3 items" in ui.text and "2 rules" in ui.text
