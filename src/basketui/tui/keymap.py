"""Every key binding. The `Binding`s, the footer, the help screen, the palette and docs/keys.md derive from `KEYMAP`."""

from typing import Any, NamedTuple

from textual.binding import Binding, BindingType
from textual.screen import Screen

_KEY_LABELS = frozendict(up="↑", down="↓", left="←", right="→", escape="esc", pageup="pgup", pagedown="pgdn")


class Key(NamedTuple):
    names: str  # Printable characters or Textual's key names, separated by spaces.
    action: str
    help: str
    hint: str = ""  # The label in the footer. Keys with the same hint are shown together.
    is_immediate: bool = False  # The action does not depend on the cursor's row, so it does not wait for pending rows.

    @property
    def labels(self) -> list[str]:
        return [_KEY_LABELS.get(name, name) for name in self.names.split()]


# From the most specific scope to the most general, which is the order of the footer and the help screen.
KEYMAP: dict[str, tuple[Key, ...]] = {
    "Rules pane": (
        Key("enter", "screen.drill_into_row", "Check the row against its receipts", "receipts"),
        Key("R", "screen.toggle_option('no_reorders')", "Show or hide reorders in sequences", "reorders"),
        Key("/", "screen.edit_filter", "Filter as you type", "filter", is_immediate=True),
        Key("s", "screen.choose_sort", "Sort by a measure", "sort"),
        Key("r", "screen.toggle_option('reverse')", "Reverse the sort order"),
        Key("C", "screen.choose_columns", "Choose the columns"),
        Key("l right", "screen.expand_family", "Expand a finding's family"),
        Key("h left", "screen.collapse_family", "Collapse a finding's family"),
        Key("b", "screen.toggle_option('complements')", "Show only findings between different item groups, or all"),
        Key("H", "screen.edit_view_options", "What is hidden and why, and the options of the view"),
        Key("i", "screen.show_row_in_lattice", "Show the row in the lattice"),
        Key("d", "screen.descend_to_products", "Go from a category rule to its product rules"),
        Key("N", "screen.edit_previous_note", "Write a note on the previous row, such as the one just marked"),
        Key("A", "screen.mark_many_rows", "Mark the whole family, or all filtered rows"),
        Key("m", "screen.manage_marks", "Filter by mark, choose a collection, or carry marks over"),
    ),
    "Lattice pane": (
        Key("h left", "screen.change_lattice_level(-1)", "Go to its subsets", "subsets, supersets"),
        Key("l right", "screen.change_lattice_level(1)", "Go to its supersets", "subsets, supersets"),
        Key("r", "screen.show_node_rules", "Show its rules", "rules"),
        Key("enter b", "screen.drill_into_node", "Show its baskets", "baskets"),
        Key("a", "screen.show_whole_level", "List the whole level", "whole level"),
        Key("/", "screen.find_lattice_item", "Go to an item", "find"),
        Key("m", "screen.cycle_itemset_kind", "List all, only closed or only maximal sets", "closed, maximal"),
        Key("x", "screen.explain_count", "Show how each algorithm counts it", "how counted"),
    ),
    "Thresholds pane": (
        Key("h left", "step_value(-1)", "Lower the threshold", "step"),
        Key("l right", "step_value(1)", "Raise the threshold", "step"),
        Key("enter", "edit_value", "Type a value", "type"),
        Key("a", "screen.reset_thresholds", "Go back to the automatic thresholds", "automatic"),
    ),
    "Data pane": (
        Key("h left", "change_section(-1)", "Previous section", "section"),
        Key("l right", "change_section(1)", "Next section", "section"),
        Key("enter", "select_row", "Change the role or option, or open the row", "change"),
        Key("x", "toggle_item", "Exclude the item, or include it again", "exclude"),
        Key("a", "screen.confirm_roles", "Confirm the roles, and remember them for this file", "confirm roles"),
        Key("R", "screen.reload_source", "Reload the file"),
    ),
    "Drill-down": (
        Key("enter", "open_receipt", "Open the receipt", "receipt"),
        Key("h left", "change_cell(-1)", "Previous cell of the table", "cell"),
        Key("l right", "change_cell(1)", "Next cell of the table", "cell"),
        Key("c", "show_section('Counts')", "The counts and formulas"),
        Key("w", "show_section('Who')", "The customers and periods behind the rule"),
        Key("t", "show_section('Holds')", "Hold-out validation of the rule"),
        Key("b", "choose_breakdown", "Split by a column, or by hour, weekday or month"),
        Key("s", "show_section('Significance')", "Significance, intervals, and any simpler rule"),
        Key("e", "export_baskets", "Export these baskets", "export"),
    ),
    "Drill-down of a sequence": (
        Key("enter", "open_timeline", "Open the timeline", "timeline"),
        Key("h left", "change_group(-1)", "Those with the whole pattern, or without its last step", "with, without"),
        Key("l right", "change_group(1)", "The same", "with, without"),
    ),
    "Timeline": (Key("enter", "open_visit_receipt", "Open the visit's receipt", "receipt"),),
    "Plots": (
        Key("h left", "change_plot(-1)", "Previous plot", "plot"),
        Key("l right tab", "change_plot(1)", "Next plot", "plot"),
        Key("enter", "select_plot_row", "Adopt the support, or check the rule", "adopt, check"),
    ),
    "Marks": (
        Key("a", "screen.mark_row('keep')", "Keep", "keep"),
        Key("x", "screen.mark_row('reject')", "Reject", "reject"),
        Key("*", "screen.mark_row('flag')", "Flag"),
        Key("0 delete", "screen.mark_row(None)", "Clear the mark"),
        Key("n", "screen.edit_note", "Write a note"),
        Key("u", "screen.undo_marks(False)", "Undo the last mark or note"),
        Key("U", "screen.undo_marks(True)", "Redo it"),
    ),
    "The selected row": (
        Key("y", "screen.copy_row", "Copy the row"),
        Key("X", "screen.exclude_item", "Exclude one of its items from the data"),
    ),
    "Wide tables": (
        Key("h left", "scroll_columns(-1)", "Scroll left", "columns"),
        Key("l right", "scroll_columns(1)", "Scroll right", "columns"),
    ),
    "Any list": (
        Key("j down", "move_by_rows(1)", "Down", is_immediate=True),
        Key("k up", "move_by_rows(-1)", "Up", is_immediate=True),
        Key("space pagedown", "move_by_pages(1)", "Down a page", is_immediate=True),
        Key("B pageup", "move_by_pages(-1)", "Up a page", is_immediate=True),
        Key("g home", "move_to_first", "First row", is_immediate=True),
        Key("G end", "move_to_last", "Last row", is_immediate=True),
    ),
    "Main screen": (
        Key("-", "step_threshold('support', -1)", "Lower support", "support", is_immediate=True),
        Key("+ =", "step_threshold('support', 1)", "Raise support", "support", is_immediate=True),
        Key("f", "toggle_findings", "Switch between Findings and All rules", "findings, all"),
        Key("v", "choose_view", "Choose another view: top-k rules, contrast, suggestions, ...", "views"),
        Key("e", "export_rows", "Export", "export"),
        Key("1", "focus_pane('data')", "Data pane", is_immediate=True),
        Key("2", "focus_pane('thresholds')", "Thresholds pane", is_immediate=True),
        Key("3", "focus_pane('lattice')", "Lattice pane", is_immediate=True),
        Key("4", "focus_pane('results')", "Rules pane", is_immediate=True),
        Key("tab", "cycle_panes(1)", "Next pane", is_immediate=True),
        Key("shift+tab", "cycle_panes(-1)", "Previous pane", is_immediate=True),
        Key("z", "toggle_zoom", "Zoom the pane in or out", is_immediate=True),
        Key("[", "step_threshold('confidence', -1)", "Lower confidence", is_immediate=True),
        Key("]", "step_threshold('confidence', 1)", "Raise confidence", is_immediate=True),
        Key("{", "step_threshold('lift', -1)", "Lower lift", is_immediate=True),
        Key("}", "step_threshold('lift', 1)", "Raise lift", is_immediate=True),
        Key("<", "step_threshold('length', -1)", "Allow fewer items", is_immediate=True),
        Key(">", "step_threshold('length', 1)", "Allow more items", is_immediate=True),
        Key("!", "apply_suggested_settings", "Apply the suggested settings"),
        Key("w", "toggle_sequence_rules", "What customers buy next, and back"),
        Key("c", "check_typed_rule", "Type any rule and check it"),
        Key("t", "toggle_holdout", "Turn hold-out validation on or off"),
        Key("L", "cycle_category_level", "Mine the next category level"),
        Key("p", "show_plots", "Plots: support sweep, scatter, confidence against lift"),
        Key("V", "verify_results", "Verify with a second algorithm"),
        Key("o", "open_file", "Open a file"),
        Key("Z", "reset_settings", "Reset the thresholds, filters and reading options. Marks stay"),
        Key("Y", "copy_command", "Copy the command that reproduces this list"),
    ),
    "Every screen": (
        Key("escape backspace", "go_back", "Stop the job, clear the filter, or go back", is_immediate=True),
        Key(":", "app.open_palette", "Search all actions"),
        Key("?", "app.open_help", "Help", is_immediate=True),
        Key("q", "close_screen", "Quit, or close a screen that is on top", is_immediate=True),
    ),
    "Prompts and menus": (
        Key("enter", "submit_dialog", "Accept"),
        Key("escape", "cancel_dialog", "Close"),
        Key("down ctrl+n", "move_by_choices(1)", "Next choice"),
        Key("up ctrl+p shift+tab", "move_by_choices(-1)", "Previous choice"),
        Key("pagedown", "move_by_choices(10)", "Ten choices down"),
        Key("pageup", "move_by_choices(-10)", "Ten choices up"),
        Key("tab", "complete_text", "Complete the text"),
    ),
    "Always": (
        Key("ctrl+c", "app.interrupt_process", "Quit at once", is_immediate=True),
        Key("ctrl+z", "app.save_and_suspend", "Suspend", is_immediate=True),
        Key("ctrl+l", "app.repaint_screen", "Repaint the whole screen", is_immediate=True),
    ),
}
IMMEDIATE_ACTIONS = frozenset(key.action for keys in KEYMAP.values() for key in keys if key.is_immediate)


def create_bindings(*scopes: str, priority: bool = False) -> list[BindingType]:
    """Return the `BINDINGS` of a widget or screen that has the keys of `scopes`. A binding's id is its action."""
    return [
        Binding(key.names.replace(" ", ","), key.action, key.help, priority=priority, id=key.action)
        for scope in scopes
        for key in KEYMAP[scope]
    ]


def list_active_keys(screen: Screen[Any]) -> list[tuple[str, Key]]:
    """Return the scope and the entry of each key that applies on `screen` with its current focus."""
    binding_ids = {active.binding.id for active in screen.active_bindings.values()}
    return [(scope, key) for scope, keys in KEYMAP.items() for key in keys if key.action in binding_ids]


def format_key_reference() -> str:
    """Return the text of docs/keys.md."""
    lines = ["# Keys", "", "`?` lists the keys that apply where you are, and `:` searches them by name."]
    for scope, keys in KEYMAP.items():
        lines += ["", f"## {scope}", "", "| Key | Action |", "|---|---|"]
        lines += [f"| `{'` `'.join(key.labels)}` | {key.help} |" for key in keys]
    return "\n".join(lines)


if __name__ == "__main__":
    print(format_key_reference())
