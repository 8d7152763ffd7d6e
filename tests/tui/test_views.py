import re


async def test_the_best_rules_need_no_support(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.submit_text("vbest")
        assert "support none" in ui.unwrapped_text and "100 rules" in ui.text
        assert "Spaghetti" in ui.selected_row and "Pasta sauce" in ui.selected_row
        await ui.press_keys("enter")
        assert "source lines ✓" in ui.text
        await ui.press_keys("escape")
        await ui.submit_text("slift")
        assert "top 100 by lift" in ui.text


async def test_a_contrast_shows_a_bar_for_each_group(open_app, receipts):
    async with open_app(receipts, (80, 24)) as ui:
        await ui.submit_text("vcontrast")
        await ui.submit_text("store")
        assert "Delivery fee" in ui.selected_row and "Online 90.1% ━" in ui.unwrapped_text
        await ui.press_keys("enter")
        assert re.search(r"Online [\d,]+ [\d,]+ 90.1%", ui.unwrapped_text)


async def test_an_outcome_shows_the_classes_before_and_after(open_app, sample_directory):
    async with open_app(sample_directory / "weather.csv") as ui:
        for answer in ("voutcome", "Play", "Yes"):
            await ui.submit_text(answer)
        assert "Yes 40.0% → 100%" in ui.unwrapped_text


async def test_suggestions_follow_the_basket_as_it_is_typed(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.submit_text("vsugg")
        await ui.submit_text("spagh")
        assert "Spaghetti → Pasta sauce" in ui.unwrapped_text
        await ui.press_keys("enter")
        assert "hypothesis" in ui.text


async def test_a_view_that_fails_leaves_the_last_one(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=5) as ui:
        await ui.press_keys("w")
        assert "customer" in ui.unwrapped_text and "4 Rules" in ui.text and "2 rules" in ui.text


async def test_a_sequence_file_opens_on_its_patterns(open_app, write_file):
    async with open_app(write_file("1 -1 2 -1 -2\n1 -1 3 -1 2 -1 -2\n2 -1 1 -1 -2\n", "visits.txt"), min_count=2) as ui:
        assert "4 What next" in ui.text
        await ui.submit_text("vsequences")
        assert "3 sequences" in ui.text and "1 → 2 2" in ui.unwrapped_text


async def test_a_support_is_adopted_from_the_sweep(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=5) as ui:
        await ui.press_keys("p", "G")
        count = ui.selected_row.split()[2]
        await ui.press_keys("l", "l")
        assert "By confidence" in ui.text and "By lift" in ui.text
        await ui.press_keys("l", "G", "enter")
        assert int(count) < 5 and f"% = {count}" in ui.text
