import threading

from basketui.mining.trie import ItemsetTrie


async def go_to_itemset(ui, item, *added_items):
    await ui.submit_text(f"3/{item}")
    for name in added_items:
        await ui.press_keys("l")
        while f"▶ + {name}" not in ui.selected_row:
            await ui.press_keys("j")


async def test_levels_edges_and_border_have_the_published_counts(open_app, get_public_data):
    async with open_app(
        get_public_data("retail/groceries.csv"), (160, 50), min_support=0.01, algorithm="apriori"
    ) as ui:
        await go_to_itemset(ui, "citrus fruit", "root vegetables")
        for expected in ("1 item: 88", "2 items: 213 of 3,828", "3 items: 32 of 576", "668 joined, 92 pruned"):
            assert expected in ui.text
        for expected in ("citrus fruit + root vegetables: 174", "+ other vegetables 102◆", "+ whole milk 90 < 99"):
            assert expected in ui.unwrapped_text
        assert "root vegetables 1,072●─" in ui.unwrapped_text and "is infrequent" in ui.unwrapped_text


async def test_closed_and_maximal_sets_are_marked(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=3) as ui:
        await go_to_itemset(ui, "butter")
        assert "butter: 5 of 10, 50.0%, frequent" in ui.unwrapped_text  # always with bread
        await ui.press_keys("l")
        assert "bread + butter: 5 of 10, 50.0%, closed" in ui.unwrapped_text
        await ui.press_keys("l")
        assert "bread + butter + milk: 3 of 10, 30.0%, closed and maximal" in ui.unwrapped_text
        await ui.press_keys("h", "m", "m")
        assert "only maximal" in ui.text and ui.snapshot.lattice.view.node_count == 2


async def test_a_pruned_set_names_its_infrequent_subset(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=3) as ui:
        await go_to_itemset(ui, "bread", "eggs")
        assert "pruned: {eggs} is infrequent" in ui.unwrapped_text


async def test_the_selected_set_moves_to_the_border_when_support_rises(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=3) as ui:
        await go_to_itemset(ui, "milk", "bread")
        await ui.press_keys("a", "+", "+")
        assert "bread + milk: 4 of 10, 40.0%, 4 < 5" in ui.unwrapped_text


async def test_one_key_goes_between_an_itemset_its_rules_and_its_baskets(open_app, ten_baskets):
    async with open_app(ten_baskets, (80, 24), min_count=3) as ui:
        await go_to_itemset(ui, "tea", "milk")
        await ui.press_keys("b")
        assert "3 / 10" in ui.text and "✓" in ui.text
        await ui.press_keys("escape", "r")
        assert "2 rules" in ui.text
        await ui.press_keys("escape")
        assert "3 Lattice" in ui.text
        await ui.submit_text("4/butter -milk")
        await ui.press_keys("i")
        assert "3 Lattice" in ui.text and "bread + butter: 5 of 10" in ui.unwrapped_text


async def test_each_algorithm_explains_its_count(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=3) as ui:
        await go_to_itemset(ui, "tea", "milk")
        await ui.press_keys("x")
        assert (
            "7 {milk}" in ui.unwrapped_text and "3 tea ∩ milk 5, 6, 9" in ui.unwrapped_text and "FP-Growth" in ui.text
        )
        await ui.press_keys("q", "V")
        assert "agree" in ui.text and "11 itemsets" in ui.unwrapped_text


async def test_a_run_that_is_stopped_part_way_is_incomplete(open_app, ten_baskets, monkeypatch):
    was_stopped = threading.Event()
    build_trie = ItemsetTrie.from_levels

    def pause_after_two_levels(baskets, levels, *arguments):
        if len(levels) > 2:
            assert was_stopped.wait(60)
        return build_trie(baskets, levels, *arguments)

    monkeypatch.setattr(ItemsetTrie, "from_levels", staticmethod(pause_after_two_levels))
    async with open_app(ten_baskets, wait_until_idle=False, min_count=3, algorithm="apriori") as ui:
        await ui.wait_until(lambda: "filling in" in ui.text and "2 items: 5" in ui.text)
        await ui.press_keys("escape", "3", "e")
        was_stopped.set()
        assert "3 Lattice  incomplete" in ui.text and "The list is incomplete" in ui.text
        assert "5●" not in ui.text and "3◆" not in ui.text


async def test_a_support_that_no_item_reaches_leaves_only_the_border(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=9) as ui:
        await ui.press_keys("3", "l", "h", "m", "m", "m")
        assert "bread: 7 of 10, 70.0%, 7 < 9" in ui.unwrapped_text
