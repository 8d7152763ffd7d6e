"""The theme, the text styles that app.tcss defines, and the ASCII fallback."""

import unicodedata
from collections.abc import Sequence

from rich.cells import split_graphemes
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import Theme

from basketui.tui.driver.textual_hooks import TerminalApp

# Only the terminal's own palette is used. Black, white and yellow would be unreadable on some backgrounds.
THEME = Theme(
    name="basketui",
    ansi=True,
    primary="ansi_cyan",
    success="ansi_green",
    warning="ansi_magenta",
    error="ansi_red",
    variables={
        "ansi-background": "ansi_default",
        "ansi-foreground": "ansi_default",
        "border": "ansi_cyan",
        "border-blurred": "ansi_bright_black",
    },
)

type TextStyle = tuple[str, ...]  # Component classes of the app. Styles combine with `+`, and the later one wins.
PLAIN: TextStyle = ()
MUTED: TextStyle = ("text--muted",)
BOLD: TextStyle = ("text--bold",)
ACCENT: TextStyle = ("text--accent",)
SUCCESS: TextStyle = ("text--success",)
WARNING: TextStyle = ("text--warning",)
ERROR: TextStyle = ("text--error",)
CURSOR: TextStyle = ("text--cursor",)
STRONG = ACCENT + BOLD

_GLYPHS_BY_ASCII = frozendict({
    "+": "╭╮╰╯┌┐└┘┬┴├┤┼✓", "#": "┏┓┗┛█▇▆", "=": "━▅▄", "-": "─╸−–—▃", "|": "│┃", ".": "╌·▂", "_": "▁", "~": "…",
    ">": "▶▸→⇒≥", "<": "←≤", "^": "▲↑", "v": "▼▾↓", "o": "●", "*": "◆★", "x": "✗×", "I": "∞", "&": "∩", "V": "√",
})  # fmt: skip
_ASCII_BY_GLYPH = frozendict({glyph: plain for plain, glyphs in _GLYPHS_BY_ASCII.items() for glyph in glyphs})


def convert_to_ascii(text: str) -> str:
    """Replace each non-ASCII grapheme with ASCII characters of the same total width."""
    if text.isascii():
        return text
    return "".join(_get_ascii_fallback(text[start]) * width for start, _, width in split_graphemes(text)[0])


def _get_ascii_fallback(character: str) -> str:
    if "\u2800" <= character <= "\u28ff":  # Plots are drawn in Braille patterns.
        return "."
    fallback = _ASCII_BY_GLYPH.get(character) or unicodedata.normalize("NFD", character)[0]
    return fallback if fallback.isascii() else "?"


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(convert_to_ascii(segment.text), segment.style) for segment in segments]


class ThemedApp(TerminalApp):
    """Declares the text styles as its component classes, so that they are matched once and not for every widget."""

    CSS_PATH = "app.tcss"
    COMPONENT_CLASSES = {*MUTED, *BOLD, *ACCENT, *SUCCESS, *WARNING, *ERROR, *CURSOR}  # noqa: RUF012

    def __init__(self, ascii_only: bool) -> None:
        super().__init__()
        self._ascii_filters = [AsciiFilter()] if ascii_only else []
        self._resolved_styles: dict[TextStyle, Style] = {}
        self.register_theme(THEME)
        self.set_reactive(ThemedApp.theme, THEME.name)  # Assigning it would parse and apply all CSS a second time.
        self.stylesheet.set_variables(self.get_css_variables())

    def on_load(self) -> None:
        self.stylesheet.apply(self)  # Textual does this only after the first screen is rendered.

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii_filters]

    def resolve_style(self, style: TextStyle) -> Style:
        if style not in self._resolved_styles:
            parts = [self.get_component_styles(name).partial_rich_style for name in style]
            self._resolved_styles[style] = sum(parts, Style())
        return self._resolved_styles[style]
