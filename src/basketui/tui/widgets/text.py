"""Lines of styled text, and functions that measure, truncate and arrange them by terminal cells.

All text on screen is a `Span`, so users' text is never parsed as markup and never contains a control character.
"""

from itertools import zip_longest
from typing import NamedTuple, Self

from rich.cells import cached_cell_len, cell_len, chop_cells, set_cell_size

from basketui.formatting import escape_control_characters
from basketui.tui.theme import MUTED, PLAIN, TextStyle


class _SpanFields(NamedTuple):
    text: str
    style: TextStyle


class Span(_SpanFields):
    """Text in one style, with its control characters escaped."""

    __slots__ = ()

    def __new__(cls, text: str, style: TextStyle = PLAIN) -> Self:
        return tuple.__new__(cls, (text if text.isprintable() else escape_control_characters(text), style))


type Line = list[Span]


def measure_line(line: Line) -> int:
    return sum([cached_cell_len(span.text) for span in line])  # A list is faster than a generator in this hot path.


def apply_style(line: Line, style: TextStyle) -> Line:
    return [Span(span.text, span.style + style) for span in line]


def truncate_text(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - 1).rstrip() + "…" if width > 0 else ""


def fit_line(line: Line, width: int, align_right: bool = False) -> Line:
    """Return `line` at exactly `width` cells: padded with spaces, or truncated with an ellipsis."""
    padding = width - measure_line(line)
    if padding == 0:
        return line
    if padding > 0:
        return [Span(" " * padding), *line] if align_right else [*line, Span(" " * padding)]
    truncated: Line = []
    for span in line if width > 0 else ():
        span_width = cached_cell_len(span.text)
        if span_width >= width:
            return [*truncated, Span(set_cell_size(span.text, width - 1) + "…", span.style)]
        truncated.append(span)
        width -= span_width
    return truncated


def justify_line(left: Line, right: Line, width: int) -> Line:
    """Put `left` and `right` at the two ends of a line of `width` cells. `left` is truncated first."""
    if not right:
        return fit_line(left, width)
    return fit_line([*fit_line(left, width - measure_line(right) - 1), Span(" "), *right], width)


def wrap_text(text: str, width: int, style: TextStyle = PLAIN, max_lines: int | None = None) -> list[Line]:
    """Break `text` at spaces. Text beyond `max_lines` is replaced by an ellipsis."""
    lines: list[str] = []
    for word in escape_control_characters(text).split(" "):
        for piece in chop_cells(word, max(width, 2)):
            if lines and cell_len(lines[-1]) + 1 + cell_len(piece) <= width:
                lines[-1] += f" {piece}"
            else:
                lines.append(piece)
    if max_lines is not None and len(lines) > max_lines:
        lines[max_lines - 1 :] = [truncate_text(" ".join(lines[max_lines - 1 :]), width)]
    return [[Span(line, style)] for line in lines]


def fit_height(lines: list[Line], height: int) -> list[Line]:
    """Return exactly `height` lines: padded with empty lines, or cut."""
    return (lines + [[]] * height)[: max(height, 0)]


def join_columns(left: list[Line], left_width: int, right: list[Line], separator: str = "  ") -> list[Line]:
    """Put two blocks of lines side by side."""
    pairs = zip_longest(left, right, fillvalue=list[Span]())
    return [[*fit_line(left_line, left_width), Span(separator, MUTED), *right_line] for left_line, right_line in pairs]
