"""Dialogs that filter, sort, mark and annotate the listed rows."""

import time
from collections.abc import Callable
from functools import partial

from basketui.commands.targeted_queries import TOP_VIEW
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.formatting import format_quantity, join_words
from basketui.results import Entry
from basketui.session.listing import Listing
from basketui.store.store import CollectionInfo
from basketui.tui.dialogs.dialog import Choice, Dialog, DialogHost, create_menu, filter_choices
from basketui.tui.panes.base import MARK_ADJECTIVES, format_entry, format_item_option


def _require_listing(host: DialogHost) -> Listing:
    listing = host.session.snapshot.rows.listing
    if listing is None:
        raise InputError("There is no list yet.")
    return listing


def open_filter_prompt(host: DialogHost) -> None:
    old_filter = host.session.snapshot.query.settings.selection.filter or ""

    def set_filter(text: str) -> None:
        host.session.update_options(filter=text.strip() or None)

    dialog = Dialog(
        "Filter",
        text=f"{old_filter} ".lstrip(),
        help='For example: milk if:bread then:"whole milk" -coffee lift>2 conf>=50%',
        on_change=set_filter,
        on_submit=set_filter,
        on_cancel=partial(set_filter, old_filter),
    )
    host.open_screen(dialog)


def open_sort_menu(host: DialogHost) -> None:
    session = host.session
    listing = _require_listing(host)
    current_name = listing.sort_measure.name

    def sort_by(name: str) -> None:
        if listing.view is TOP_VIEW and name in ("lift", "leverage") and name != listing.settings.top.by:
            session.update_options(by=name, sort=None, reverse=None)  # The top k by another measure are other rules.
        else:
            is_reversed = session.snapshot.query.settings.selection.reverse
            session.update_options(sort=name, reverse=name == current_name and not is_reversed)

    measures = listing.results.measures
    choices = [Choice(name, partial(sort_by, name), measure.help) for name, measure in measures.items()]
    help_text = "Choosing the current measure reverses the order."
    host.open_screen(create_menu("Sort by", choices, help_text, list(measures).index(current_name)))


def open_columns_menu(host: DialogHost) -> None:
    measures = _require_listing(host).results.measures

    def get_choices(text: str) -> list[Choice]:
        choices = []
        for name, measure in measures.items():
            status = "shown" if name in host.session.snapshot.rows.columns else ""
            toggle_column = partial(host.session.rows.toggle_column, name)
            choices.append(Choice(name, toggle_column, measure.help, status, keeps_dialog_open=True))
        return filter_choices(choices, text)

    help_text = "Enter shows or hides a column. Those that do not fit give way to the item names."
    host.open_screen(Dialog("Columns", get_choices=get_choices, help=help_text))


def open_note_prompt(host: DialogHost, baskets: Baskets, entry: Entry, row_kind: str | None) -> None:
    listing = host.session.triage.require_markable(baskets)
    annotation = host.session.snapshot.triage.annotations.get(entry)
    old_note = annotation.note if annotation else ""
    save_note = partial(host.session.triage.set_note, baskets, entry, kind=row_kind or listing.results.kind)
    host.open_screen(Dialog("Note", text=old_note, help=format_entry(baskets, entry), on_submit=save_note))


def open_exclusion_menu(host: DialogHost, baskets: Baskets, entry: Entry, on_excluded: Callable[[], object]) -> None:
    session = host.session
    fees = session.snapshot.summary.likely_fees

    def exclude_items(*items: int) -> None:
        already_excluded = session.snapshot.query.settings.reading.without
        session.reload(without=[*already_excluded, *(format_item_option(baskets, item) for item in items)])
        names = join_words(baskets.get_item_names(items))
        session.notify_user(f"Excluded: {names}. The Items section of the Data pane includes them again.")
        on_excluded()

    items = sorted({item for part in entry for item in part}, key=lambda item: item not in fees)
    choices = [Choice(baskets.item_names[item], partial(exclude_items, item), fees.get(item, "")) for item in items]
    if len(fees) > 1:
        fee_names = join_words(baskets.get_item_names(fees))
        choices.append(Choice(f"All {len(fees)} likely fees", partial(exclude_items, *fees), fee_names))
    host.open_screen(create_menu("Exclude which item?", choices, "The number of baskets does not change."))


def open_bulk_mark_menu(host: DialogHost, entry: Entry) -> None:
    listing = _require_listing(host)
    row_count = len(listing.selected.results)
    all_rows = format_quantity(row_count, listing.view.row_noun)
    if "family_size" in listing.results.frame:
        all_rows = "1 family" if row_count == 1 else f"{row_count:,} families"
    targets: dict[str, Entry | None] = {"this family": entry} if "family" in listing.results.frame else {}
    targets[f"all {all_rows} in the list"] = None
    mark_rows = partial(host.session.triage.mark_listed_rows, listing=listing)
    choices = [
        Choice(f"{mark or 'clear'} {description}", partial(mark_rows, mark, family_of))
        for description, family_of in targets.items()
        for mark in (*MARK_ADJECTIVES, None)
    ]
    host.open_screen(create_menu("Mark many", choices))


def open_marks_menu(host: DialogHost) -> None:
    session = host.session

    def fetch_collections(
        baskets: Baskets | None, open_menu: Callable[[DialogHost, list[CollectionInfo]], None]
    ) -> None:
        store = session.get_store()
        session.prompt_worker.submit(lambda job: store.list_collections(baskets), partial(open_menu, host))

    def choose_collection() -> None:
        fetch_collections(session.snapshot.dataset.require_baskets(), _open_collection_menu)

    filters: dict[str, str | None] = {adjective: mark for mark, adjective in MARK_ADJECTIVES.items()}
    filters |= {"unmarked": "none", "marked": "any", "all": None}
    choices = [
        Choice(f"Show {label} rows", partial(session.update_options, marked=filters[label])) for label in filters
    ]
    choices.append(Choice("Collection…", choose_collection, "Switch to another, or start one"))
    choose_import = partial(fetch_collections, None, _open_import_menu)
    choices.append(Choice("Carry marks over…", choose_import, "From another file, such as last week's"))
    help_text = f"Marks go into the collection {session.snapshot.triage.collection_name}."
    host.open_screen(create_menu("Marks", choices, help_text))


def _describe_collection(info: CollectionInfo) -> str:
    date = time.strftime("%Y-%m-%d", time.localtime(info.modified_at))
    return f"{format_quantity(info.annotation_count, 'mark')}, {date}, {info.source_name}"


def _open_collection_menu(host: DialogHost, collections: list[CollectionInfo]) -> None:
    def create_choice(name: str, detail: str) -> Choice:
        return Choice(name, partial(host.session.update_options, collection=name), detail)

    def get_choices(text: str) -> list[Choice]:
        choices = filter_choices([create_choice(info.name, _describe_collection(info)) for info in collections], text)
        if text.strip() not in ("", *(info.name for info in collections)):
            choices.append(create_choice(text.strip(), "A new collection"))
        return choices

    host.open_screen(Dialog("Collection", get_choices=get_choices, help="Type a new name to start one."))


def _open_import_menu(host: DialogHost, collections: list[CollectionInfo]) -> None:
    if not collections:
        raise InputError("There are no marks to carry over yet.")
    import_marks = host.session.triage.import_marks
    choices = [Choice(info.name, partial(import_marks, info), _describe_collection(info)) for info in collections]
    host.open_screen(create_menu("Carry marks over from", choices, "Marks that are already here stay as they are."))
