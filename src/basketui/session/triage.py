"""Marks and notes. Edits are written in order on a background thread, and are shown only once they are saved."""

from collections import Counter
from collections.abc import Callable

from basketui.errors import InputError
from basketui.formatting import format_quantity
from basketui.job import Job
from basketui.options.settings import Settings
from basketui.session.dataset_loader import DatasetLoader
from basketui.session.row_list import RowList
from basketui.session.snapshot import TriageSnapshot
from basketui.session.workers import Callback, Component, WorkerGroup
lazy from basketui.data.baskets import Baskets
lazy from basketui.results import Entry
lazy from basketui.session.listing import Listing
lazy from basketui.session.result_cache import MiningRun
lazy from basketui.store.store import MAX_MARKS_PER_EDIT, CollectionInfo, MarkCollection, RevertedEdit


class Triage(Component[TriageSnapshot]):
    """Edits the marks on the rows of `rows`. `on_saved` is called whenever the marks have been read again.

    Other rows may be listed while a dialog is open, so a dialog passes the `kind` or `listing` that it was opened on.
    """

    def __init__(
        self, workers: WorkerGroup, loader: DatasetLoader, rows: RowList, on_saved: Callable[[], None]
    ) -> None:
        super().__init__(workers, TriageSnapshot())
        self._loader = loader
        self._rows = rows
        self._on_saved = on_saved
        self._scope: tuple[Baskets, str, str | None] | None = None  # the baskets, row kind and collection name
        self._open_collections: dict[object, MarkCollection] = {}

    def select_scope(self, run: MiningRun, settings: Settings) -> None:
        """Show and edit the marks on the kind of row that `run` has, in the collection that `settings` names."""
        scope = (run.baskets, run.result.results.kind, settings.selection.collection)
        if scope != self._scope:
            self._scope = scope
            self.state = TriageSnapshot(self.state.collection_name)
            self._rows.set_triage(self.state)
            self._submit_edit(lambda *_: None)

    def require_markable(self, baskets: Baskets) -> Listing:
        """Return the listing whose rows are marked, or raise InputError if its item ids are not those of `baskets`."""
        listing = self._rows.state.listing
        if listing is None or baskets.item_keys != listing.run.baskets.item_keys:
            raise InputError("The data was reloaded. Go back to the list to mark this.")
        self.select_scope(listing.run, listing.settings)  # rows of another kind may be about to replace these
        return listing

    def mark_entry(self, baskets: Baskets, entry: Entry, mark: str | None, kind: str | None = None) -> None:
        listing = self.require_markable(baskets)
        row_kind = kind or listing.results.kind
        self._submit_edit(lambda collection, _: collection.set_marks(listing.run.baskets, row_kind, [entry], mark))

    def set_note(self, baskets: Baskets, entry: Entry, text: str, kind: str | None = None) -> None:
        listing = self.require_markable(baskets)
        row_kind = kind or listing.results.kind
        self._submit_edit(lambda collection, _: collection.set_note(listing.run.baskets, row_kind, entry, text))

    def mark_listed_rows(
        self, mark: str | None, family_of: Entry | None = None, listing: Listing | None = None
    ) -> None:
        """Mark every listed row, or the family of one, including the findings that are folded into them."""
        baskets = listing.run.baskets if listing else self._loader.state.require_baskets()
        current_listing = self.require_markable(baskets)

        def write_marks(collection: MarkCollection, job: Job) -> str:
            rows = (listing or current_listing).unfold_families(None if family_of is None else [family_of], job)
            if len(rows) > MAX_MARKS_PER_EDIT:
                raise InputError(f"At most {MAX_MARKS_PER_EDIT:,} rows can be marked at once. Filter them first.")
            collection.set_marks(current_listing.run.baskets, rows.kind, rows.to_entries(), mark)
            return f"{f'Marked {mark}' if mark else 'Cleared'}: {format_quantity(len(rows), rows.kind)}. u undoes it."

        self._submit_edit(write_marks, self._context.notify_user)

    def import_marks(self, source: CollectionInfo) -> None:
        self._submit_edit(
            lambda collection, _: collection.carry_from(source),
            lambda count: self._context.notify_user(f"Carried over {format_quantity(count, 'mark')}. u undoes it."),
        )

    def undo_marks(self, *, redo: bool = False) -> None:
        """Undo or redo the last edit. If it is of one row, the cursor goes to that row."""

        def show_edit(edit: RevertedEdit | None) -> None:
            if edit is None:
                self._context.notify_user(f"There is nothing to {'redo' if redo else 'undo'}.")
                return
            if len(edit.entries) == 1 and edit.kind == self.state.row_kind:
                self._rows.target_row_id = (edit.kind, edit.entries[0])
            self._context.notify_user(f"{'Redone' if redo else 'Undone'}: {edit.description}.")

        self._submit_edit(lambda collection, _: collection.redo() if redo else collection.undo(), show_edit)

    def _submit_edit[Result](
        self, edit: Callable[[MarkCollection, Job], Result], on_result: Callback[Result] = lambda _: None
    ) -> None:
        if (scope := self._scope) is None:
            return
        baskets, kind, collection_name = scope

        def apply_edit(job: Job) -> tuple[Result, TriageSnapshot]:
            key = (baskets, collection_name)
            if key not in self._open_collections:  # it stays open across kinds of row, with its undo history
                self._open_collections = {key: self._loader.store.open_collection(baskets, collection_name)}
            collection = self._open_collections[key]
            result = edit(collection, job)
            annotations = frozendict(collection.read_annotations(baskets, kind))
            marks = frozendict({entry: annotation.mark for entry, annotation in annotations.items() if annotation.mark})
            mark_counts = frozendict(Counter(marks.values()))
            other_mark_count = collection.count_annotations() - len(annotations)
            return result, TriageSnapshot(collection.name, kind, annotations, marks, mark_counts, other_mark_count)

        def show_saved(saved: tuple[Result, TriageSnapshot]) -> None:
            if scope == self._scope:
                result, self.state = saved
                self._rows.set_triage(self.state)
                on_result(result)
                self._on_saved()

        self._loader.store_worker.submit(apply_edit, show_saved)
