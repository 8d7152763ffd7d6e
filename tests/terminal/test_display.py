"""What reaches the terminal: colours, characters, widths and bytes."""

import ast
import re
import shutil
import subprocess
from pathlib import Path

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.segment import Segment
from rich.style import Style

import basketui
from basketui.tui.driver.terminal import FrameBuffer
from basketui.tui.theme import convert_to_ascii
from tests.terminal.conftest import BASKETUI
from tests.terminal.pseudo_terminal import ENTER

TOUR = [
    ("j", " 2 of 870 "),
    ("a", "1 kept"),
    (ENTER, "recounted"),
    ("w", "customer"),
    ("qp", "[Ss]weep"),
    ("l", "[Ss]catter"),
    ("q3x", "ECLAT"),
    ("q1", "layout"),
    ("4?", "Help"),
    ("qs", "Sort by"),
]


def run_tour(terminal):
    """Visit each screen, and return the set of SGR parameters that were sent."""
    terminal.wait_for(" 1 of 870 ")
    for keys, text in TOUR:
        terminal.press_keys(keys, text)
        terminal.wait_for_silence(0.05)
    terminal.send_keys("\x03")
    assert terminal.wait_for_exit() == 130
    return {number for code in re.findall(rb"\x1b\[([\d;]*)m", terminal.received) for number in code.split(b";")}


def test_only_the_terminals_own_colours_on_its_own_background(start_terminal, shop):
    """Black, white and yellow would vanish on a dark or on a light background."""
    codes = run_tour(start_terminal(*shop, environment={"COLORTERM": "truecolor"}))
    assert b"36" in codes
    assert codes <= set(b" 0 1 2 4 7 31 32 34 35 36".split(b" "))


def test_ascii_and_no_colour(start_terminal, shop):
    terminal = start_terminal(*shop, "--ascii", environment={"NO_COLOR": "1"})
    assert run_tour(terminal) <= set(b" 0 1 2 4 7".split(b" "))
    assert terminal.received.isascii()


@pytest.fixture
def latin1_environment(tmp_path):
    """The variables that select a Latin-1 locale. It is compiled here, because few machines have one installed."""
    if not shutil.which("localedef"):
        pytest.skip("needs glibc's localedef")
    characters = "".join(f"<U{code:04X}> /x{code:02x}\n" for code in range(256))
    (tmp_path / "charmap").write_text(
        f"<code_set_name> ISO-8859-1\n<escape_char> /\nCHARMAP\n{characters}END CHARMAP\n"
    )
    (tmp_path / "definition").write_text("LC_CTYPE\nEND LC_CTYPE\n")
    command = ["localedef", "--force", "-f", tmp_path / "charmap", "-i", tmp_path / "definition", tmp_path / "latin1"]
    subprocess.run(command, capture_output=True)  # It exits with 1 for the categories that are not defined.
    return {"LOCPATH": tmp_path, "LC_ALL": None, "LC_CTYPE": "latin1"}


@pytest.mark.parametrize("locale_name", ["C", "POSIX"])
def test_the_default_locale_gets_utf8(start_terminal, shop, locale_name):
    start_terminal(*shop, environment={"LC_ALL": locale_name}).wait_for(r"┃ ▶ +product \d\d +→ product")


def test_a_locale_without_unicode_gets_ascii_and_may_type_any_byte(start_terminal, shop, latin1_environment):
    terminal = start_terminal(*shop, environment=latin1_environment)
    terminal.wait_for(r"\| > +product \d\d +> product")
    terminal.send_keys(b"\xe9j")
    terminal.wait_for(" 2 of 870 ")
    assert terminal.received.isascii()


def test_every_glyph_that_is_drawn_has_an_ascii_fallback():
    package = Path(basketui.__file__).parent
    glyphs = set()
    # The excluded files have non-ASCII characters only in regular expressions.
    for path in {*package.rglob("*.py")} - {*package.glob("data/**/*.py"), package / "tui/driver/terminal.py"}:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        glyphs |= {glyph for glyph in "".join(texts) if not glyph.isascii() and glyph.isprintable()}
    assert len(glyphs) > 40
    assert {glyph for glyph in glyphs if "?" in convert_to_ascii(glyph)} == set()
    assert convert_to_ascii("crème 牛奶 👩‍🌾.") == "creme ???? ??."


def test_awkward_names_keep_the_columns_in_tmux_and_can_be_copied(start_tmux, tmp_path):
    names = ["牛奶", "🍞 loaf", "❤️ cake", "👩‍🌾 farm", "q\u0303 tea", "[/b]\x1b[2J"]
    (path := tmp_path / "wide.csv").write_text(f"{','.join(names)}\n" * 3)
    options = ["--layout=baskets", "--min-count=1", "--max-length=2", "--algorithm=apriori"]
    window = start_tmux("env", "LANG=C.UTF-8", *BASKETUI, path, *options)
    window.wait_for(" 1 of 30 ")
    window.send_keys("z")
    window.wait_for(r"(^┃.*→.*100.*┃\n){30}")
    assert r"[/b]\x1b[2J" in window.text
    window.send_keys("y")
    window.wait_for("Copied")
    assert sum(name in window.run_command("show-buffer") for name in [*names, r"[/b]\x1b[2J"]) == 2

    # Cut at the column of the arrows, tmux itself says what stands there.
    first = next(line for line in window.text.splitlines() if re.match(r"┃[ ▶]+\[/b\].*→", line))
    column = first.index("→")
    window.run_command("copy-mode")
    moves = [("top-line",), ("start-of-line",), ("begin-selection",), ("rectangle-on",)]
    for move in moves:
        window.run_command("send-keys", "-X", *move)
    window.run_command("send-keys", "-X", "-N", column + 1, "cursor-right")
    window.run_command("send-keys", "-X", "-N", 35, "cursor-down")
    window.run_command("send-keys", "-X", "copy-selection")
    rows = [row for row in window.run_command("show-buffer").splitlines() if "→" in row]
    assert len(rows) == 30 and all(row.endswith("→") for row in rows)


STYLES = [Style(), Style(bold=True), Style(color="cyan", reverse=True)]
SEGMENT_LISTS = st.lists(
    st.builds(Segment, st.text("ab ─é牛🍞", max_size=5), st.sampled_from(STYLES), st.none()), max_size=5
)


@given(st.lists(st.tuples(st.integers(0, 2), SEGMENT_LISTS), max_size=12))
def test_painting_the_changes_gives_the_same_picture_as_plain_printing(writes):
    def get_cells(screen):
        return [[screen.buffer[y][x] for x in range(60)] for y in range(3)]

    frame_buffer = FrameBuffer(60, 3)
    painted = pyte.Screen(60, 3)
    printed = pyte.Screen(60, 3)
    for y, segments in writes:
        line = Segment.adjust_line_length(segments, 60, Style())
        frame_buffer.write_segments(0, y, line)
        pyte.Stream(painted).feed(frame_buffer.encode_changes())
        pyte.Stream(printed).feed(f"\x1b[{y + 1}H" + "".join(style.render(text) for text, style, _ in line))
        assert get_cells(painted) == get_cells(printed)
        assert frame_buffer.encode_changes() == ""
