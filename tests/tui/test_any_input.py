"""For any item names and any keys, the screen keeps its size and matches the session's state."""

import random

import polars as pl
import pytest
from rich.cells import cell_len

import basketui
from basketui.commands.frequent_patterns import RULES_VIEW
from basketui.tui.keymap import KEYMAP
from sample_data.generate import receipts as synthetic

NAMES = ["a[/]b", "[red]tea", "\x1b[2Jjam", "two\nlines", "寿司と刺身", "🍕 pizza", "cafe\u0301", "x" * 300]
TOUR = "enter enter escape w s escape 3 l x q b q 2 1 l l l l enter q 4 X escape n escape p l l q c escape ? q".split()


@pytest.mark.parametrize("size", [(120, 40), (80, 24)])
async def test_names_stay_text_on_every_screen(open_app, tmp_path, size):
    rows = [(basket, name) for basket in range(12) for name in NAMES if (basket + len(name)) % 4]
    pl.DataFrame(rows, ["[b]asket\x1b", "item[/]"], orient="row").write_parquet(tmp_path / "[red]\x1b.parquet")
    async with open_app(tmp_path / "[red]\x1b.parquet", size, basket="[b]asket\x1b", item="item[/]") as ui:
        all_text = ""
        for key in TOUR:
            await ui.press_keys(key)
            assert {cell_len(line) for line in ui.lines} == {size[0]}, key
            assert all(line.isprintable() for line in ui.lines), key
            all_text += ui.text
    assert all(name in all_text for name in ("a[/]b", "[red]tea", r"\x1b[2Jjam", r"[red]\x1b.parquet", "寿司と刺身"))


@pytest.mark.parametrize("seed", range(4))
async def test_random_keys_never_crash_or_leave_a_stale_view(open_app, tmp_path, seed):
    synthetic(300, 70, seed, 3).write_parquet(tmp_path / "small.parquet")
    rng = random.Random(seed)
    keys = [key for scope in KEYMAP if scope != "Always" for key in KEYMAP[scope]]
    # Without q it cannot quit, and without / it cannot type a path outside its directory.
    key_names = [name for key in keys for name in key.names.split() if name not in ("q", "o", "/", "e")]
    key_names += ["enter", "escape", "j"] * 8
    async with open_app(tmp_path / "small.parquet", wait_until_idle=False, memory="30MB") as ui:
        for _ in range(20):
            for key in rng.choices(key_names, k=30):
                await ui.send_keys(key)
            await ui.send_keys("escape", "escape", "escape", *rng.choice(["/ea", "e", "o", "", ""]))
            if len(ui.app.screen_stack) > 1:
                await ui.send_keys("escape")
            if rng.random() < 0.3:
                await ui.pilot.resize_terminal(*rng.choice([(120, 40), (80, 24), (20, 5), (2, 1), (200, 60)]))
            await ui.wait_until_idle()
            snapshot = ui.snapshot
            listing = snapshot.rows.listing
            assert not snapshot.is_stale or snapshot.rows.error or snapshot.query.error
            if listing is not None and listing.view is RULES_VIEW and not snapshot.is_stale:
                options = {**RULES_VIEW.command.get_non_defaults(listing.settings), "marked": None, "collection": None}
                expected = basketui.find_rules(tmp_path / "small.parquet", **options)
                assert listing.row_count == expected.height or listing.settings.selection.marked
            if snapshot.dataset.error:
                ui.app.session.go_back()
