"""The main screen: it lays out the four panes, and turns their keys and messages into calls of the session."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from textual.containers import Horizontal, Vertical
from textual.dom import DOMNode

from basketui.commands.base import View
from basketui.commands.frequent_patterns import (
    FINDINGS_VIEW,
    RULES_VIEW,
    SEQUENCE_RULES_VIEW,
    RulesCommand,
    SequencesCommand,
)
from basketui.errors import AmbiguousError, BasketuiError, InputError
from basketui.formatting import format_duration, format_quantity
from basketui.options.groups import Thresholds
from basketui.session.session import Session
from basketui.session.snapshot import SessionSnapshot
from basketui.tui.keymap import create_bindings
from basketui.tui.panes.base import Pane, SnapshotPane, format_entry, format_key_hint
from basketui.tui.panes.data import DataPane, Section
from basketui.tui.panes.lattice import LatticePane
from basketui.tui.panes.results import ResultsPane
from basketui.tui.panes.thresholds import ThresholdsPane, summarize_thresholds
from basketui.tui.screens.base import RowActionScreen
from basketui.tui.theme import ACCENT, MUTED
from basketui.tui.widgets.text import Line, Span
lazy from basketui.data.baskets import Baskets
lazy from basketui.results import Entry, Results
lazy from basketui.rules.filters import format_exact_term
lazy from basketui.rules.rules import Rules
lazy from basketui.sequences.patterns import SequenceResults
lazy from basketui.tui.dialogs import files, options, rows
lazy from basketui.tui.dialogs.dialog import Choice, create_menu
lazy from basketui.tui.screens.drill_down import DrillDownScreen
lazy from basketui.tui.screens.explanations import CountExplanationScreen, create_preview_screen
lazy from basketui.tui.screens.plots import PlotsScreen
lazy from basketui.tui.screens.sequence_drill_down import SequenceDrillDownScreen

_SIDE_WIDTH = 37


class MainScreen(RowActionScreen):
    BINDINGS = create_bindings("Main screen")

    def __init__(self, session: Session) -> None:
        self._data = DataPane()
        self._thresholds = ThresholdsPane()
        self._lattice = LatticePane(id="lattice")
        self._results = ResultsPane()
        self._panes: list[SnapshotPane] = [self._data, self._thresholds, self._lattice, self._results]
        self._side = Vertical(self._data, self._thresholds, id="side")
        self._upper = Horizontal(self._side, self._lattice, id="upper")
        super().__init__(session, self._upper, self._results)
        self._last_snapshot = session.snapshot
        self._should_return_to_lattice = False

    # Layout and drawing

    @property
    def _has_single_pane(self) -> bool:
        return not self.classes.isdisjoint(("-narrow", "-short", "-zoomed"))

    def redraw_body(self, snapshot: SessionSnapshot) -> None:
        previous, self._last_snapshot = self._last_snapshot, snapshot
        if snapshot.dataset.error and snapshot.dataset.error is not previous.dataset.error:
            self._show_load_error(snapshot.dataset.error)
        if snapshot.query is not previous.query or snapshot.lattice.results is not previous.lattice.results:
            self.refresh_bindings()
        self._arrange_panes()
        self.subheader = None if self._thresholds.display else summarize_thresholds(snapshot)
        for pane in self._panes:
            pane.show_snapshot(snapshot)

    def _arrange_panes(self) -> None:
        visible_panes = self._panes
        if self._has_single_pane:
            visible_panes = [pane for pane in self._panes if pane.is_active]
        elif self._data.is_active:
            visible_panes = [self._data, self._results]
        if visible_panes != [pane for pane in self._panes if pane.display]:
            self.refresh(layout=True, repaint=False)  # The panes' own requests would come one frame late.
        for pane in self._panes:
            pane.display = pane in visible_panes
        self._side.display = self._data.display or self._thresholds.display
        self._side.styles.width = _SIDE_WIDTH if self._lattice.display else "1fr"
        self._upper.display = self._side.display or self._lattice.display
        self.session.rows.set_page_height(self._results.outer_size.height or self.app.size.height)
        self.session.set_visible_content(
            overview=self._data.display,
            preview=self._data.is_active,
            lattice=self._lattice.display or self._thresholds.display,
        )

    def _show_load_error(self, error: BasketuiError) -> None:
        self.action_focus_pane("data")
        if error.option:
            self._data.select_option(error.option)
        if isinstance(error, AmbiguousError) and error.choices:
            options.open_ambiguity_menu(self, error, self._resolve_ambiguity)

    def describe_status(self, snapshot: SessionSnapshot) -> Line:
        listing = snapshot.rows.listing
        if listing is None or snapshot.mining.is_busy:
            return [Span("Working…", ACCENT)] if snapshot.mining.is_busy or snapshot.loading.is_busy else []
        run = listing.run
        parts = [format_quantity(len(listing.selected.results), listing.view.row_noun)]
        if listing.view is FINDINGS_VIEW:
            parts.append(format_quantity(len(run.result.results), "rule"))
        if run.lattice is not None and run.lattice.kind != listing.view.row_noun and self.has_class("-wide"):
            parts.append(format_quantity(len(run.lattice), run.lattice.kind))
        parts.append(format_duration(run.seconds) if run.is_complete else "incomplete")
        return [Span(" · ".join(parts), MUTED)]

    def get_outer_hints(self, snapshot: SessionSnapshot) -> tuple[Line, Line]:
        last_hints = format_key_hint("?", "help") + format_key_hint("q", "quit")
        if snapshot.mining.progress or snapshot.loading.progress or snapshot.task.progress:
            return format_key_hint("esc", "stop"), last_hints
        return format_key_hint("1-4", "panes") if self._has_single_pane else [], last_hints

    def is_settling(self, node: DOMNode) -> bool:
        snapshot = self.session.snapshot
        if node is self._data:
            return snapshot.summary.preview is None and snapshot.summary.is_preview_pending
        if node is self._lattice:
            return snapshot.lattice.is_settling
        return node is not self._thresholds and snapshot.is_settling

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        snapshot = self.session.snapshot
        view = snapshot.query.view
        match action:
            case "confirm_roles":
                return self._data.section is Section.COLUMNS
            case "expand_family" | "collapse_family":
                return view is FINDINGS_VIEW
            case "toggle_option":
                return parameters[0] in view.command.options
            case "descend_to_products":
                return isinstance(view.command, RulesCommand) and bool(snapshot.query.settings.reading.level)
            case "explain_count":
                return snapshot.lattice.results is None or snapshot.lattice.results.kind == "itemset"
        return True

    def require_selected_row(self) -> tuple[Baskets, Entry]:
        snapshot = self.session.snapshot
        if self._lattice.is_active:
            if snapshot.lattice.results is not None and snapshot.lattice.cursor_node:
                return snapshot.lattice.results.baskets, snapshot.lattice.cursor_node.entry
        elif snapshot.rows.listing is not None and snapshot.rows.cursor_entry:
            return snapshot.rows.listing.results.baskets, snapshot.rows.cursor_entry
        raise InputError("No row is selected.")

    # Messages from the panes

    def on_pane_cursor_moved(self, message: Pane.CursorMoved) -> None:
        pane, index = message.value
        if pane is self._results:
            self.session.rows.move_cursor(index)
        elif pane is self._lattice:
            self.session.lattice.move_cursor(index)

    def on_results_pane_moved_to_top(self) -> None:
        self.session.rows.move_cursor_to_top()

    def on_thresholds_pane_threshold_stepped(self, message: ThresholdsPane.ThresholdStepped) -> None:
        with self.report_errors():
            self.session.step_threshold(*message.value)

    def on_thresholds_pane_threshold_selected(self, message: ThresholdsPane.ThresholdSelected) -> None:
        options.open_threshold_prompt(self, message.value)

    def on_data_pane_option_selected(self, message: DataPane.OptionSelected) -> None:
        with self.report_errors():
            options.edit_option(self, message.value)

    def on_data_pane_column_selected(self, message: DataPane.ColumnSelected) -> None:
        options.open_role_menu(self, *message.value)

    def on_data_pane_ambiguity_selected(self, message: DataPane.AmbiguitySelected) -> None:
        options.open_ambiguity_menu(self, message.value, self._resolve_ambiguity)

    def on_data_pane_preview_selected(self, message: DataPane.PreviewSelected) -> None:
        self.open_screen(create_preview_screen(self.session, message.value))

    def on_data_pane_item_selected(self, message: DataPane.ItemSelected) -> None:
        self._go_to_item(message.value)

    def _go_to_item(self, item: int) -> None:
        self.session.lattice.go_to_entry(((item,),))
        self.action_focus_pane("lattice")

    def on_data_pane_excluded_items_changed(self, message: DataPane.ExcludedItemsChanged) -> None:
        with self.report_errors():
            self.session.reload(without=message.value)

    # Navigation

    def action_focus_pane(self, pane_id: str) -> None:
        self.set_focus(self.get_widget_by_id(pane_id), scroll_visible=False)
        self.request_redraw()

    def action_cycle_panes(self, step: int) -> None:
        index = next(index for index, pane in enumerate(self._panes) if pane.is_active)
        self.set_focus(self._panes[(index + step) % len(self._panes)], scroll_visible=False)

    def action_toggle_zoom(self) -> None:
        self.toggle_class("-zoomed")

    def action_go_back(self) -> None:
        if not self.session.go_back():
            self.remove_class("-zoomed")
            self.action_focus_pane("results")
        elif self._should_return_to_lattice and self._results.is_active:
            self.action_focus_pane("lattice")
        self._should_return_to_lattice = False

    def action_close_screen(self) -> None:
        self.app.exit()

    def _drill_down(self, results: Results, entry: Entry, count: int, can_mark: bool) -> None:
        if not isinstance(results, Rules) and isinstance(results, SequenceResults):  # Rules need no slow import.
            self.open_screen(SequenceDrillDownScreen(self.session, results, entry, count, can_mark))
        else:
            self.open_screen(DrillDownScreen(self.session, results, entry, can_mark, count))

    # The dataset

    def action_open_file(self) -> None:
        files.open_file_picker(self, self._open_source)

    def _open_source(self, source: str) -> None:
        self.session.open_source(source)
        self.action_focus_pane("results")

    def _resolve_ambiguity(self, read_options: Mapping[str, object]) -> None:
        self.session.reload(confirm_roles=True, **read_options)
        self.action_focus_pane("results")

    def action_confirm_roles(self) -> None:
        if self.session.snapshot.dataset.baskets is None or self.session.snapshot.dataset.error:
            raise InputError("These roles do not give baskets yet.")
        self.session.confirm_roles()

    def action_reload_source(self) -> None:
        self.session.reload()

    def action_cycle_category_level(self) -> None:
        dataset = self.session.snapshot.dataset
        levels = [None, *dataset.require_baskets().source.levels]
        if len(levels) == 1:
            options.edit_option(self, "items")
            return
        current_level = dataset.requested_settings.reading.level
        index = (levels.index(current_level) + 1) % len(levels) if current_level in levels else 0
        names = [level or "products" for level in levels]
        names[index] = f"[{names[index]}]"
        descend_hint = " d goes from a rule to its product rules." if index else ""
        self.session.notify_user(f"Level: {', '.join(names)}. L mines the next.{descend_hint}")
        self.session.reload(level=levels[index])

    def action_descend_to_products(self) -> None:
        baskets, entry = self.require_selected_row()
        self.session.descend_to_products(entry, f"under {format_entry(baskets, entry)}")

    # Views and their options

    def show_view(self, view: View, **view_options: Any) -> None:
        self.session.switch_view(view, **view_options)
        self.action_focus_pane("results")

    def action_choose_view(self) -> None:
        options.open_view_menu(self, self.show_view)

    def action_toggle_findings(self) -> None:
        self.show_view(RULES_VIEW if self.session.snapshot.query.view is FINDINGS_VIEW else FINDINGS_VIEW)

    def action_toggle_sequence_rules(self) -> None:
        query = self.session.snapshot.query
        is_sequential = isinstance(query.view.command, SequencesCommand)
        self.show_view(query.last_rules_view if is_sequential else SEQUENCE_RULES_VIEW)

    def action_step_threshold(self, name: str, direction: int) -> None:
        self.session.step_threshold(name, direction)

    def action_reset_thresholds(self) -> None:
        min_lift = 1 if self.session.snapshot.query.view.command.has_lattice else None
        self.session.update_options(**dict.fromkeys(Thresholds.get_options()) | {"min_lift": min_lift})

    def action_reset_settings(self) -> None:
        self.session.reset_settings()

    def action_apply_suggested_settings(self) -> None:
        snapshot = self.session.snapshot
        suggestions = dict(snapshot.suggested_settings)
        apply_settings = self.session.apply_suggested_settings
        if not suggestions:
            raise InputError("There are no suggested settings. This key helps when there are no rules, or too many.")
        if len(suggestions) == 1:
            apply_settings(*suggestions.values())
        else:
            choices = [Choice(label, partial(apply_settings, values)) for label, values in suggestions.items()]
            self.open_screen(create_menu("Suggested settings", choices, str(snapshot.query.error)))

    def action_edit_view_options(self) -> None:
        options.open_view_options_menu(self)

    def action_toggle_holdout(self) -> None:
        self.session.toggle_holdout()

    def action_toggle_option(self, name: str) -> None:
        query = self.session.snapshot.query
        self.session.update_options(**{name: name not in query.view.command.get_non_defaults(query.settings)})

    # The listed rows

    def action_edit_filter(self) -> None:
        rows.open_filter_prompt(self)

    def action_choose_sort(self) -> None:
        rows.open_sort_menu(self)

    def action_choose_columns(self) -> None:
        rows.open_columns_menu(self)

    def action_expand_family(self) -> None:
        self.session.expand_family()

    def action_collapse_family(self) -> None:
        self.session.collapse_family()

    def action_manage_marks(self) -> None:
        rows.open_marks_menu(self)

    def action_mark_many_rows(self) -> None:
        rows.open_bulk_mark_menu(self, self.require_selected_row()[1])

    def action_edit_previous_note(self) -> None:
        self.session.rows.move_cursor(self.session.snapshot.rows.cursor - 1)
        self.action_edit_note()

    def action_drill_into_row(self) -> None:
        _, entry = self.require_selected_row()
        listed = self.session.snapshot.rows
        assert listed.listing is not None
        self.session.rows.move_cursor(listed.cursor)  # From now on the cursor follows this row.
        row = listed.listing.get_rows(listed.cursor, listed.cursor + 1)
        self._drill_down(row, entry, row.frame["count"][0], can_mark=True)

    def action_show_row_in_lattice(self) -> None:
        self.session.show_row_in_lattice()
        self.action_focus_pane("lattice")

    def action_check_typed_rule(self) -> None:
        snapshot = self.session.snapshot
        baskets = snapshot.dataset.require_baskets()
        can_mark = snapshot.rows.listing is not None and snapshot.rows.listing.results.kind == "rule"
        create_screen = partial(DrillDownScreen, self.session, baskets, can_mark=can_mark)
        options.open_rule_prompt(self, baskets, lambda rule: self.open_screen(create_screen(rule)))

    def action_show_plots(self) -> None:
        self.open_screen(PlotsScreen(self.session, self.session.snapshot.require_complete_listing()))

    def action_verify_results(self) -> None:
        self.session.verify_results()

    def action_export_rows(self) -> None:
        files.open_export_menu(self)

    def action_copy_command(self) -> None:
        self.copy_text(self.session.snapshot.require_complete_listing().format_command_line())

    # The lattice

    def action_change_lattice_level(self, step: int) -> None:
        self.session.lattice.change_level(step)

    def action_show_whole_level(self) -> None:
        self.session.lattice.show_whole_level()

    def action_cycle_itemset_kind(self) -> None:
        self.session.lattice.cycle_kind()

    def action_find_lattice_item(self) -> None:
        if (lattice := self.session.snapshot.lattice.results) is not None:
            self.open_screen(options.create_item_dialog("Go to an item", lattice.baskets, self._go_to_item))

    def action_show_node_rules(self) -> None:
        baskets, entry = self.require_selected_row()
        names = dict.fromkeys(name for items in entry for name in baskets.get_item_names(items))
        filter_text = " ".join(format_exact_term("any", [name]) for name in names)
        view = SEQUENCE_RULES_VIEW if isinstance(self.session.snapshot.lattice.results, SequenceResults) else RULES_VIEW
        self.show_view(view, add_to_history=True, filter=filter_text, marked=None)
        self._should_return_to_lattice = True

    def action_drill_into_node(self) -> None:
        _, entry = self.require_selected_row()
        lattice = self.session.snapshot.lattice
        assert lattice.results is not None and lattice.cursor_node is not None
        self._drill_down(lattice.results, entry, lattice.cursor_node.count, can_mark=False)

    def action_explain_count(self) -> None:
        _, (itemset,) = self.require_selected_row()
        lattice = self.session.snapshot.lattice.results
        assert lattice is not None
        self.open_screen(CountExplanationScreen(self.session, lattice.baskets, itemset, lattice.min_count))
