"""The Data pane: a summary of the dataset and, while it has the focus, sections that show how the source was read."""

from enum import StrEnum

from basketui.errors import AmbiguousError
from basketui.formatting import format_percent, format_quantity
from basketui.options.reading import ReadOptions
from basketui.options.roles import ROLE_NAMES
from basketui.options.types import format_flag
from basketui.session.snapshot import SourcePreview
from basketui.tui.keymap import create_bindings
from basketui.tui.panes.base import PaneMessage, SnapshotPane, format_item_option, format_key_hint, format_tabs
from basketui.tui.theme import ACCENT, BOLD, ERROR, MUTED, PLAIN, STRONG, WARNING
from basketui.tui.widgets.table import Cell, Column, LineView, TextLabel, draw_bar, draw_column_chart, measure_columns
from basketui.tui.widgets.text import Line, Span, join_columns, justify_line, wrap_text
lazy from basketui.commands.info import describe_inferred_options
lazy from basketui.data.baskets import Baskets

_OPTION_NAMES = tuple(name for name in ReadOptions.get_options() if name not in ROLE_NAMES)
_SUMMARY_OPTION_NAMES = ("basket", "item", "level", "where", "without", "layout")
_MAX_COLUMN_WIDTH = 24


class Section(StrEnum):
    COLUMNS = "Columns"
    REPORT = "Report"
    ITEMS = "Items"
    SIZES = "Sizes"
    PREVIEW = "Preview"
    OPTIONS = "Options"


def format_option_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return " + ".join(value)
    return "on" if value is True else str(value or "")


class DataPane(SnapshotPane):
    BINDINGS = create_bindings("Data pane")
    HELP = (
        "How the file was read. Columns shows each column's role, with the guesses marked. Report lists every line "
        "that was dropped and every name that was merged. Options has the layout, the encoding, a product table, the "
        "level and a condition on lines. Nothing is lost if a change fails: the last good baskets stay."
    )

    class OptionSelected(PaneMessage[str]):
        """The user wants to change the read option with this name."""

    class ColumnSelected(PaneMessage[tuple[ReadOptions, str]]):
        """The user wants to change a role. The value is the options in effect and the column's name."""

    class AmbiguitySelected(PaneMessage[AmbiguousError]):
        """The user wants to choose one of the error's ways to read the source."""

    class PreviewSelected(PaneMessage[SourcePreview]):
        """The user wants to see the preview at full width."""

    class ItemSelected(PaneMessage[int]):
        """The user wants to see the item with this id in the lattice."""

    class ExcludedItemsChanged(PaneMessage[list[str]]):
        """The value is the new `without` option."""

    def __init__(self) -> None:
        self._overview = LineView("overview")
        self._banner = TextLabel(id="banner")
        self.section = Section.COLUMNS
        super().__init__(above=[self._overview, self._banner], id="data")

    @property
    def _read_options(self) -> ReadOptions:
        """The options with inferred values filled in, or the requested ones while they load or after they failed."""
        dataset = self.snapshot.dataset
        if dataset.baskets is None or dataset.error or self.snapshot.loading.is_busy:
            return dataset.requested_settings.reading
        return dataset.baskets.source.read_options

    def get_inputs(self) -> object:
        return self.snapshot.dataset, self.snapshot.summary, self.snapshot.loading, self.snapshot.query, self.section

    def redraw_content(self) -> None:
        dataset = self.snapshot.dataset
        shows_sections = self.is_active and (dataset.baskets is not None or bool(dataset.requested_settings.source))
        is_wide = self.screen.has_class("-wide")
        self.table.display = shows_sections
        self._overview.display = not (shows_sections and dataset.error)
        self._overview.show_lines(self._draw_sidebar if shows_sections and is_wide else self._draw_overview)
        banner = []
        if shows_sections:
            banner = [*self._describe_error(), format_tabs(list(Section), self.section), []]
            self._fill_table()
        self._banner.show_paragraphs(banner)
        self.redraw_pane("1 Data", top_right=self._describe_warnings())

    def _describe_error(self) -> list[Line]:
        if (error := self.snapshot.dataset.error) is None:
            return []
        has_choices = isinstance(error, AmbiguousError) and error.choices
        hints = format_key_hint("enter", "choose" if has_choices else "change")
        hints += format_key_hint("o", "open another file")
        if self.snapshot.dataset.baskets is not None:
            hints += format_key_hint("esc", "keep the baskets that are open")
        return [[Span(str(error), ERROR)], hints, []]

    def _describe_warnings(self) -> Line:
        baskets = self.snapshot.dataset.baskets
        if baskets is not None and baskets.source.report.warnings:
            return [Span(f"! {format_quantity(len(baskets.source.report.warnings), 'warning')}", WARNING)]
        fees = self.snapshot.summary.likely_fees
        return [Span(format_quantity(len(fees), "likely fee"), MUTED)] if fees else []

    def _draw_sidebar(self, width: int, height: int) -> list[Line]:
        return join_columns(self._draw_overview(width - 3, height), width - 3, [[]] * height, separator=" │ ")

    def _draw_overview(self, width: int, height: int) -> list[Line]:
        dataset = self.snapshot.dataset
        baskets = dataset.baskets
        if baskets is None and not dataset.requested_settings.source:
            return [format_key_hint("o", "Open a file")]
        if dataset.error:
            return wrap_text(str(dataset.error), width, ERROR)
        if baskets is None or self.snapshot.loading.is_busy:
            description, fraction = self.snapshot.loading.progress or ("Reading", None)
            return [[Span(f"{description}…", ACCENT)], draw_bar(fraction or 0, width)]
        report = baskets.source.report
        overview = self.snapshot.summary.overview
        basket_count = Span(format_quantity(len(baskets), "basket"), BOLD)
        lines = [
            [basket_count, Span(" of "), Span(format_quantity(baskets.items.height, "item"), BOLD)],
            [Span(f"{format_quantity(report.line_count, 'line')}, {sum(report.dropped.values()):,} dropped", MUTED)],
        ]
        if overview:
            (histogram,) = draw_column_chart([count for _, count in overview.size_histogram], height=1)
            lines.append([Span("size ", MUTED), *histogram, Span(f" median {overview.median_size:g}", MUTED)])
        option_values = baskets.source.read_options.get_values()
        for name in _SUMMARY_OPTION_NAMES:
            if value := format_option_value(option_values[name]):
                lines.append([Span(f"{name:<8}", MUTED), Span(value)])
        for rank, item in enumerate(overview.items_by_count[:8] if overview else ()):
            label = [Span(f"{'' if rank else 'top':<8}", MUTED), Span(baskets.item_names[item])]
            support = format_percent(baskets.item_counts[item] / len(baskets))
            lines.append(justify_line(label, [Span(support, MUTED)], width))
        return lines

    def _fill_table(self) -> None:
        baskets = self.snapshot.dataset.baskets
        summary = self.snapshot.summary
        match self.section:
            case Section.COLUMNS if summary.preview:
                self._list_columns(summary.preview)
            case Section.REPORT:
                self.table.set_text(self._wrap_report)
            case Section.ITEMS if baskets is not None and summary.overview:
                self._list_items(baskets, summary.overview.max_item_count)
            case Section.SIZES if summary.overview:
                self._list_sizes(dict(summary.overview.size_histogram))
            case Section.PREVIEW if summary.preview:
                titles, rows = summary.preview
                columns = measure_columns(titles[:30], rows, _MAX_COLUMN_WIDTH)
                self.table.set_rows(columns, len(rows), rows.__getitem__)
            case Section.OPTIONS:
                self._list_options()
            case _:
                self.table.set_message(summary.preview_error)

    def _format_setting(self, text: str, option_names: list[str]) -> Line:
        """Return `text`, with a remark if any of the options was inferred."""
        baskets = self.snapshot.dataset.baskets
        is_inferred = text and baskets is not None and not baskets.source.inferred_options.isdisjoint(option_names)
        return [Span(text, STRONG), Span(" (guessed)" if is_inferred else "", MUTED)]

    def _list_columns(self, preview: SourcePreview) -> None:
        def get_row(index: int) -> list[Cell]:
            name = preview.column_names[index]
            roles = self._read_options.find_column_roles(name)
            values = list(dict.fromkeys(row[index] for row in preview.rows if row[index]))[:12]
            return [name, self._format_setting(", ".join(roles), roles), [Span(", ".join(values), MUTED)]]

        (measured,) = measure_columns(["Column"], [[name] for name in preview.column_names], _MAX_COLUMN_WIDTH)
        columns = [Column("Column", measured.width), Column("Role", 18), Column("Values", stretch=1)]
        self.table.set_rows(columns, len(preview.column_names), get_row)

    def _wrap_report(self, width: int) -> list[Line]:
        baskets = self.snapshot.dataset.baskets
        if baskets is None:
            return []
        report = baskets.source.report
        fees = self.snapshot.summary.likely_fees
        warnings = [*report.warnings, *(f"{baskets.item_names[item]} looks like a fee: {fees[item]}" for item in fees)]
        notes = [*(report.notes or ["Nothing was dropped or merged."]), *describe_inferred_options(baskets)]
        if run := self.snapshot.query.run:
            notes += run.result.notes
        lines: list[Line] = []
        for bullet, style, paragraphs in (("!", WARNING, warnings), ("·", PLAIN, notes)):
            for paragraph in paragraphs:
                lines += join_columns([[Span(bullet, style)]], 1, wrap_text(paragraph, width - 2, style), " ")
        return lines

    def _get_listed_items(self) -> list[int]:
        """Return the item ids by count, after the likely fees, which are the usual items to exclude."""
        summary = self.snapshot.summary
        items = summary.overview.items_by_count if summary.overview else ()
        return [*summary.likely_fees, *(item for item in items if item not in summary.likely_fees)]

    def _list_items(self, baskets: Baskets, max_count: int) -> None:
        excluded_names = self._read_options.without
        items = self._get_listed_items()
        fees = self.snapshot.summary.likely_fees

        def get_row(index: int) -> list[Cell]:
            if index < len(excluded_names):
                return [[Span(excluded_names[index], MUTED), Span("  excluded", WARNING)]]
            item = items[index - len(excluded_names)]
            count = int(baskets.item_counts[item])
            name = [Span(baskets.item_names[item]), Span("  ! fee?" if item in fees else "", WARNING)]
            return [name, f"{count:,}", format_percent(count / len(baskets)), draw_bar(count / max_count, 12)]

        columns = [Column("Item", 10, stretch=1), Column("Baskets", 9, True), Column("Share", 7, True), Column("", 12)]
        self.table.set_rows(columns, len(excluded_names) + len(items), get_row)

    def _list_sizes(self, counts: dict[str, int]) -> None:
        def get_row(index: int) -> list[Cell]:
            label, count = list(counts.items())[index]
            share = format_percent(count / sum(counts.values()))
            return [label, f"{count:,}", share, lambda width: draw_bar(count / max(counts.values()), width)]

        columns = [Column("Items", 11, True), Column("Baskets", 10, True), Column("Share", 7, True)]
        self.table.set_rows([*columns, Column("", stretch=1)], len(counts), get_row)

    def _list_options(self) -> None:
        values = self._read_options.get_non_defaults()
        options = ReadOptions.get_options()

        def get_row(index: int) -> list[Cell]:
            name = _OPTION_NAMES[index]
            value = self._format_setting(format_option_value(values.get(name)), [name])
            return [format_flag(name).lstrip("-"), value, [Span(options[name].help, MUTED)]]

        self.table.set_rows([Column("", 15), Column("", 18), Column("", stretch=1)], len(_OPTION_NAMES), get_row)

    def select_option(self, name: str) -> None:
        """Move the cursor to the read option `name`. A role is changed in the Columns section."""
        is_role = name not in _OPTION_NAMES
        self.section = Section.COLUMNS if is_role else Section.OPTIONS
        self.table.cursor_index = 0 if is_role else _OPTION_NAMES.index(name)

    def _get_selected_item(self) -> int | None:
        index = self.table.cursor_index - len(self._read_options.without)
        items = self._get_listed_items()
        return items[index] if 0 <= index < len(items) else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "toggle_item" or self.section is Section.ITEMS

    def action_change_section(self, step: int) -> None:
        sections = list(Section)
        self.section = sections[(sections.index(self.section) + step) % len(sections)]
        self.table.cursor_index = 0
        self.refresh_bindings()

    def action_select_row(self) -> None:
        error = self.snapshot.dataset.error
        preview = self.snapshot.summary.preview
        index = self.table.cursor_index
        if self.section is Section.OPTIONS:
            self.screen.post_message(self.OptionSelected(_OPTION_NAMES[index]))
        elif isinstance(error, AmbiguousError) and error.choices and index == 0:
            self.screen.post_message(self.AmbiguitySelected(error))
        elif self.section is Section.COLUMNS and preview and index < len(preview.column_names):
            self.screen.post_message(self.ColumnSelected((self._read_options, preview.column_names[index])))
        elif self.section is Section.PREVIEW and preview:
            self.screen.post_message(self.PreviewSelected(preview))
        elif self.section is Section.ITEMS and (item := self._get_selected_item()) is not None:
            self.screen.post_message(self.ItemSelected(item))

    def action_toggle_item(self) -> None:
        dataset = self.snapshot.dataset
        excluded_names = list(dataset.requested_settings.reading.without)
        if self.table.cursor_index < len(excluded_names):
            del excluded_names[self.table.cursor_index]
        elif (item := self._get_selected_item()) is not None:
            excluded_names.append(format_item_option(dataset.require_baskets(), item))
        self.screen.post_message(self.ExcludedItemsChanged(excluded_names))
