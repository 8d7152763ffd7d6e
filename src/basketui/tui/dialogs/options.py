"""Dialogs that edit options from their declarations, and that choose a view and the items or groups that it needs."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from basketui.commands.base import View
from basketui.commands.info import INFO_COMMAND
from basketui.commands.registry import VIEWS
from basketui.commands.targeted_queries import CONTRAST_VIEW, OUTCOME_VIEW, RECOMMEND_VIEW
from basketui.errors import AmbiguousError, InputError
from basketui.job import Job
from basketui.options.groups import MinerOptions, RecommendOptions, ResourceOptions, SelectionOptions, Thresholds
from basketui.options.reading import ReadOptions
from basketui.options.roles import ROLE_NAMES, ROLES
from basketui.options.types import COLUMN_TYPE, FLAG_TYPE, Option, format_flag
from basketui.session.dataset_loader import build_role_options
from basketui.session.threshold_controls import THRESHOLD_CONTROLS
from basketui.tui.dialogs.dialog import Choice, Dialog, DialogHost, create_menu, filter_choices
from basketui.tui.dialogs.files import create_path_dialog
from basketui.tui.panes.data import format_option_value
from basketui.tui.panes.thresholds import format_threshold
lazy from basketui.data.baskets import Baskets
lazy from basketui.results import Entry
lazy from basketui.validation.breakdown import list_breakdown_choices

_GROUPS_EDITED_ELSEWHERE = (ReadOptions, Thresholds, MinerOptions, SelectionOptions, RecommendOptions)
_OPTIONS_EDITED_ELSEWHERE = ("verify", "algorithm")
_DEPENDENT_READ_OPTIONS = frozendict(layout=ROLE_NAMES, items=("level",))  # They are reset when the key changes.
_MAX_CHOICES = 200


def open_threshold_prompt(host: DialogHost, name: str) -> None:
    if (control := THRESHOLD_CONTROLS.get(name)) is None:  # It is the row of the mining algorithm.
        edit_option(host, "algorithm")
        return

    def set_threshold(text: str) -> None:
        try:
            host.session.update_options(**control.parse_input(text))
        except InputError as error:  # Its message names a command-line flag.
            raise InputError(f'The {name} cannot be "{text}". {control.help}') from error

    help_text = f"{control.help} It is now {format_threshold(host.session.snapshot, name)}."
    host.open_screen(Dialog(name.capitalize(), help=help_text, on_submit=set_threshold))


def edit_option(host: DialogHost, name: str) -> None:
    """Toggle a flag at once, and ask for the value of any other read option or option of the current view."""
    snapshot = host.session.snapshot
    is_read_option = name in ReadOptions.get_options()
    command = INFO_COMMAND if is_read_option else snapshot.query.view.command
    option = command.options[name]
    settings = snapshot.dataset.requested_settings if is_read_option else snapshot.query.settings
    value = command.get_non_defaults(settings).get(name)

    def set_value(new_value: object) -> None:
        options: dict[str, Any] = {**dict.fromkeys(_DEPENDENT_READ_OPTIONS.get(name, ())), name: new_value}
        apply_options = host.session.reload if is_read_option else host.session.update_options
        apply_options(**options)

    def submit_text(text: str) -> None:
        try:
            if option.is_repeatable:
                set_value(shlex.split(text) or None)
            else:
                set_value((text if name == "separator" else text.strip()) or None)
        except ValueError as error:
            raise InputError(str(error)) from error

    title = format_flag(name).lstrip("-")
    allowed_values = option.value_type.choices
    if option.value_type is COLUMN_TYPE and (baskets := snapshot.dataset.baskets) is not None:
        allowed_values = tuple(baskets.source.levels or baskets.source.columns)
    if option.value_type is FLAG_TYPE:
        set_value(not value)
    elif name == "items":
        remove_choices = [Choice("No product table", partial(set_value, None))] if value else []
        host.open_screen(create_path_dialog("Product table", set_value, remove_choices, option.help))
    elif allowed_values:
        choices = [Choice(allowed, partial(set_value, allowed)) for allowed in allowed_values]
        if option.default is None:
            choices.append(Choice("not set", partial(set_value, None)))
        index = allowed_values.index(value) if value in allowed_values else 0
        host.open_screen(create_menu(title, choices, option.help, index))
    else:
        text = shlex.join(value) if isinstance(value, list) else str(value or "")
        list_help = " Separate values with spaces." if option.is_repeatable else ""
        help_text = f"{option.help}{list_help} Leave it empty for the default."
        host.open_screen(Dialog(title, text=text, help=help_text, on_submit=submit_text, select_text=True))


def open_view_options_menu(host: DialogHost) -> None:
    def get_choices(text: str) -> list[Choice]:
        query = host.session.snapshot.query
        groups = query.view.command.options_by_group.items()
        choices = []
        for group, options in sorted(groups, key=lambda pair: pair[0] is ResourceOptions):
            values = query.settings.get_group(group).get_values()
            for name, option in options.items():
                if group in _GROUPS_EDITED_ELSEWHERE or name in (*query.view.fixed_options, *_OPTIONS_EDITED_ELSEWHERE):
                    continue
                label = format_flag(name).lstrip("-")
                value = _format_current_value(option, values[name])
                is_flag = option.value_type is FLAG_TYPE
                choices.append(Choice(label, partial(edit_option, host, name), option.help, value, is_flag))
        return filter_choices(choices, text)

    def describe_hidden_rows() -> str:
        listing = host.session.snapshot.rows.listing
        hidden_counts = listing.selected.hidden_counts if listing is not None else ()
        reasons = "; ".join(f"{count:,} {reason}" for count, reason in hidden_counts if count)
        return f"Hidden: {reasons}." if reasons else "Nothing is hidden."

    host.open_screen(Dialog("Filters and options", get_choices=get_choices, help=describe_hidden_rows))


def _format_current_value(option: Option, value: object) -> str:
    if option.value_type is FLAG_TYPE:
        return "on" if value else "off"
    if option.is_repeatable or value is None:
        return format_option_value(value)
    return option.value_type.format_value(value)


def open_role_menu(host: DialogHost, read_options: ReadOptions, column: str) -> None:
    def assign_role(role_name: str | None, append: bool = False) -> None:
        host.session.reload(**build_role_options(read_options, column, role_name, append=append))

    choices = [Choice(role.name, partial(assign_role, role.name), role.description) for role in ROLES]
    for role in ROLES:
        other_columns = [name for name in read_options.get_role_columns(role.name) if name != column]
        if role.is_repeatable and other_columns:
            detail = f"Together with {' and '.join(other_columns)}"
            choices.append(Choice(f"{role.name}, in part", partial(assign_role, role.name, append=True), detail))
    choices.append(Choice("no role", partial(assign_role, None)))
    current_roles = read_options.find_column_roles(column)
    index = ROLE_NAMES.index(current_roles[0]) if current_roles else 0
    host.open_screen(create_menu(f"The role of {column}", choices, initial_index=index))


def open_ambiguity_menu(
    host: DialogHost, error: AmbiguousError, on_select: Callable[[Mapping[str, object]], object]
) -> None:
    choices = [Choice(description, partial(on_select, options)) for description, options in error.choices.items()]
    host.open_screen(create_menu("How should this be read?", choices, str(error)))


def open_view_menu(host: DialogHost, show_view: Callable[..., None]) -> None:
    baskets = host.session.snapshot.dataset.require_baskets()
    ask_outcome = partial(_open_outcome_menu, host, baskets, show_view)
    prompts_by_view: dict[View, Callable[[], object]] = {
        CONTRAST_VIEW: partial(_open_group_prompt, host, baskets, lambda by: show_view(CONTRAST_VIEW, by=by)),
        OUTCOME_VIEW: partial(_open_group_prompt, host, baskets, ask_outcome),
        RECOMMEND_VIEW: partial(_open_basket_prompt, host, baskets, show_view),
    }
    views = list(VIEWS.values())
    choices = [Choice(view.title, prompts_by_view.get(view, partial(show_view, view)), view.help) for view in views]
    host.open_screen(create_menu("Views", choices, initial_index=views.index(host.session.snapshot.query.view)))


def _open_group_prompt(host: DialogHost, baskets: Baskets, on_select: Callable[[str], object]) -> None:
    def list_columns(job: Job) -> list[str]:
        source = baskets.source
        names = list_breakdown_choices(baskets, job)
        return [name for name in names if name in source.columns and name != source.read_options.customer]

    def open_prompt(columns: list[str]) -> None:
        choices = [Choice(name, partial(on_select, name), completion=name) for name in columns]
        help_text = "A column with one value a basket, or SQL such as Country = 'France'."
        get_choices = partial(filter_choices, choices)
        host.open_screen(Dialog("Group the baskets by", get_choices=get_choices, on_submit=on_select, help=help_text))

    host.session.prompt_worker.submit(list_columns, open_prompt)


def _open_outcome_menu(host: DialogHost, baskets: Baskets, show_view: Callable[..., None], by: str) -> None:
    def count_classes(job: Job) -> list[tuple[str, int]]:
        values = baskets.source.read_basket_values(by, job).drop_nulls()
        return values.alias("class").value_counts(sort=True).head(_MAX_CHOICES).rows()

    def open_menu(class_counts: list[tuple[str, int]]) -> None:
        choices = [
            Choice(name, partial(show_view, OUTCOME_VIEW, by=by, class_weight=f"{name}=1"), value=f"{count:,}")
            for name, count in class_counts
        ]
        help_text = "It gets weight 1, and the others 0. H sets any weights."
        host.open_screen(create_menu("Which outcome?", choices, help_text))

    host.session.prompt_worker.submit(count_classes, open_menu)


def _open_basket_prompt(host: DialogHost, baskets: Baskets, show_view: Callable[..., None]) -> None:
    def show_suggestions(items: Sequence[int]) -> None:
        show_view(RECOMMEND_VIEW, have=baskets.get_item_names(items))

    names = host.session.get_view_settings(RECOMMEND_VIEW).recommend.have
    items = [baskets.item_names.index(name) for name in names if name in baskets.item_names]
    _open_itemset_prompt(host, "What is in the basket?", baskets, show_suggestions, items, on_change=show_suggestions)


def open_rule_prompt(host: DialogHost, baskets: Baskets, on_submit: Callable[[Entry], object]) -> None:
    """Ask for an antecedent and then a consequent, frequent or not."""

    def ask_consequent(antecedent: Sequence[int]) -> None:
        def submit_rule(consequent: Sequence[int]) -> None:
            on_submit((tuple(sorted(antecedent)), tuple(sorted(consequent))))

        title = f"If {' + '.join(baskets.get_item_names(antecedent))}, then"
        _open_itemset_prompt(host, title, baskets, submit_rule, excluded_items=antecedent)

    _open_itemset_prompt(host, "Check a rule. If", baskets, ask_consequent)


def _open_itemset_prompt(
    host: DialogHost,
    title: str,
    baskets: Baskets,
    on_submit: Callable[[Sequence[int]], object],
    items: Sequence[int] = (),
    excluded_items: Sequence[int] = (),
    on_change: Callable[[Sequence[int]], object] = lambda items: None,
) -> None:
    """Ask for one item after another, in addition to `items`, until Enter is pressed with nothing typed."""
    reopen = partial(
        _open_itemset_prompt, host, title, baskets, on_submit, excluded_items=excluded_items, on_change=on_change
    )

    def add_item(item: int) -> None:
        on_change([*items, item])
        reopen([*items, item])

    commands = [Choice("Done", partial(on_submit, items)), Choice("Start again", reopen)] if items else []
    help_text = " + ".join(baskets.get_item_names(items)) or "Type part of a name or a code."
    host.open_screen(create_item_dialog(title, baskets, add_item, [*items, *excluded_items], commands, help_text))


def create_item_dialog(
    title: str,
    baskets: Baskets,
    on_select: Callable[[int], object],
    excluded_items: Sequence[int] = (),
    initial_choices: Sequence[Choice] = (),
    help_text: str = "",
) -> Dialog:
    """Offer the most frequent items whose name or key matches. `initial_choices` come first until text is typed."""
    items_by_count = (-baskets.item_counts.astype(int)).argsort(kind="stable").tolist()
    candidates = [item for item in items_by_count if item not in excluded_items]
    names = [name.casefold() for name in baskets.item_names]
    keys = [key.casefold() for key in baskets.item_keys]

    def get_choices(text: str) -> list[Choice]:
        text = text.strip().casefold()
        matches = candidates
        for word in text.split():
            matches = [item for item in matches if word in names[item] or word in keys[item]]
        choices = [] if text else list(initial_choices)
        for item in sorted(matches, key=lambda item: text not in (names[item], keys[item]))[:_MAX_CHOICES]:
            key = baskets.item_keys[item] if keys[item] != names[item] else ""
            count = f"{baskets.item_counts[item]:,}"
            choices.append(Choice(baskets.item_names[item], partial(on_select, item), key, count))
        return choices

    # With no match, `find_item_id` raises an error that suggests similar names.
    return Dialog(title, get_choices=get_choices, on_submit=baskets.find_item_id, help=help_text)
