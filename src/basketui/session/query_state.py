"""The current and earlier queries, and the flow that answers one: mine, show the lattice, and list the rows."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace

from basketui.commands.base import View
from basketui.commands.frequent_patterns import FINDINGS_VIEW, RULES_VIEW, RulesCommand
from basketui.errors import BasketuiError
from basketui.job import Job
from basketui.options.settings import Settings
from basketui.session.dataset_loader import DatasetLoader
from basketui.session.lattice import LatticeNavigator
from basketui.session.row_list import RowList
from basketui.session.snapshot import LazyBaskets, QuerySnapshot, RowId
from basketui.session.triage import Triage
from basketui.session.workers import Component, WorkerGroup
lazy from basketui.data.baskets import Baskets
lazy from basketui.results import MinedResults
lazy from basketui.rules.filters import parse_filter
lazy from basketui.session.result_cache import MiningRun, ResultCache

_DEFER_LATTICE_ROW_COUNT = 200_000  # from this many rows on, the lattice leaves the CPU to them until they are sorted
_MAX_NOTES_IN_NOTICE = 2


def apply_options(settings: Settings, view: View, options: Mapping[str, object]) -> Settings:
    """Return `settings` with `options` set. Raises InputError for an invalid value, or a filter that does not parse."""
    settings = view.command.update_settings(settings, **options)
    if options.get("filter"):
        parse_filter(str(options["filter"]))
    return settings


def is_rules_view(view: View) -> bool:
    """Whether `view` is Findings or Rules, which list the same mined rules."""
    return isinstance(view.command, RulesCommand)


@dataclass(frozen=True)
class Bookmark:
    baskets: LazyBaskets
    settings: Settings
    view: View
    cursor_row_id: RowId | None = None

    def translate_row_id(self, baskets: Baskets) -> RowId | None:
        """Return `cursor_row_id` with the item ids of `baskets`, or None if one of its items is absent there."""
        if self.cursor_row_id is None:
            return None
        kind, entry = self.cursor_row_id
        new_ids = {key: item for item, key in enumerate(baskets.item_keys)}
        try:
            return kind, tuple(tuple(sorted(new_ids[self.baskets.item_keys[item]] for item in part)) for part in entry)
        except KeyError:
            return None


class History:
    """What the user navigated away from: bookmarks to go back to, and the settings of views that are not shown."""

    def __init__(self) -> None:
        self.bookmarks: list[Bookmark] = []
        self._by_view: dict[View, Settings] = {}
        self._by_threshold_group: dict[str, Settings] = {}

    def save_view_settings(self, view: View, settings: Settings) -> None:
        self._by_view[view] = settings
        self._by_threshold_group[view.threshold_group] = settings

    def get_view_settings(self, view: View, current_view: View, current: Settings) -> Settings:
        """Return the settings that `view` opens with, coming from `current_view` with its `current` settings.

        Mining options belong to a threshold group and the selection to a view, but Findings and Rules share a filter.
        """
        if view.threshold_group == current_view.threshold_group:
            settings = current
        else:
            settings = self._by_threshold_group.get(view.threshold_group) or view.create_settings()
        selection = (current if view is current_view else self._by_view.get(view, Settings())).selection
        if is_rules_view(view) and is_rules_view(current_view):
            selection = replace(selection, filter=current.selection.filter, marked=current.selection.marked)
        selection = replace(selection, collection=current.selection.collection)
        settings = replace(
            settings, source=current.source, reading=current.reading, resources=current.resources, selection=selection
        )
        return view.command.update_settings(settings, **view.fixed_options)


class QueryState(Component[QuerySnapshot]):
    """Keeps its `rows`, `lattice` and `triage` up to date. `on_listed` is called whenever a listing job ends."""

    def __init__(self, workers: WorkerGroup, loader: DatasetLoader, on_listed: Callable[[], object]) -> None:
        super().__init__(workers, QuerySnapshot(loader.state.requested_settings, RULES_VIEW, FINDINGS_VIEW))
        self.worker = workers.create_worker(is_low_priority=True)
        self.rows = RowList(workers)
        self.lattice = LatticeNavigator(workers)
        self.triage = Triage(workers, loader, self.rows, self._show_marks)
        self._loader = loader
        self._on_listed = on_listed
        self._cache: ResultCache | None = None
        self._mining_key: Hashable = None  # the key of the rows that are mined or being mined
        self._deferred_lattice: MinedResults | None = None
        self._failed_query = self.state

    def go_to_bookmark(self, bookmark: Bookmark) -> None:
        if bookmark.baskets is not self._loader.state.baskets:
            self._mining_key = self._deferred_lattice = None
            self.state = replace(self.state, run=None)
            self.rows.clear_listing()
            self.lattice.set_lattice(None)
        self._loader.set_dataset(bookmark.settings, bookmark.baskets)
        self.run_query(bookmark.settings, bookmark.view, bookmark.cursor_row_id)

    def create_bookmark(self) -> Bookmark:
        baskets = self._loader.state.require_baskets()
        return Bookmark(baskets, self.state.settings, self.state.view, self.rows.state.cursor_row_id)

    def set_filter_label(self, filter_text: str, label: str) -> None:
        self.state = replace(self.state, filter_labels=frozendict({filter_text: label}))

    def run_query(self, settings: Settings, view: View, cursor_row_id: RowId | None = None) -> None:
        """Change the query. It is mined only if it needs other rows than those that are mined or being mined."""
        if view is not self.state.view and not (is_rules_view(view) and is_rules_view(self.state.view)):
            self.rows.stop_following()
        last_rules_view = view if is_rules_view(view) else self.state.last_rules_view
        self.state = replace(self.state, settings=settings, view=view, last_rules_view=last_rules_view, error=None)
        self.rows.target_row_id = cursor_row_id or self.rows.target_row_id
        baskets = self._loader.state.baskets
        if baskets is None:
            self._loader.request_options(settings)
            return
        key = view.command.get_mining_key(settings)
        if key == self._mining_key:
            self.list_rows()
            return

        def mine_rows(job: Job) -> MiningRun:
            if self._cache is None or self._cache.baskets is not baskets:
                self._cache = ResultCache(baskets)
            return self._cache.run_view(view, settings, job)

        self._mining_key = key
        self.rows.worker.cancel()
        self.worker.submit(mine_rows, self._receive_run, on_partial=self._receive_run, on_error=self.abort_query)

    def list_rows(self) -> None:
        """Filter and sort the mined rows again, if they are of the kind that the view lists."""
        run, settings, view = self.state.run, self.state.settings, self.state.view
        if run is None or run.view.command.mining_groups != view.command.mining_groups:
            return
        if self.worker.status.is_busy and run.is_complete:  # meanwhile, the old rows can be sorted and filtered
            settings = replace(run.settings, selection=settings.selection, pruning=settings.pruning)
            view = view if is_rules_view(view) else run.view
        self.triage.select_scope(run, settings)
        self.rows.list_rows(view, settings, run, self._finish_listing)

    def abort_query(self, error: BasketuiError) -> None:
        """Stop the query's jobs, show `error`, and roll back to the last complete listing if there is one."""
        self.worker.cancel()
        self.rows.worker.cancel()
        self._failed_query = self.state
        self._mining_key = self._deferred_lattice = None
        self.state = replace(self.state, error=error)
        listing = self.rows.state.listing
        if listing and listing.run.is_complete:
            self._mining_key = listing.view.command.get_mining_key(listing.settings)
            self.state = replace(self.state, settings=listing.settings, view=listing.view, run=listing.run)
            self.triage.select_scope(listing.run, listing.settings)
            self.lattice.set_lattice(listing.run.lattice or self.lattice.state.results)
            self.lattice.compute_flags()
            if not listing.is_sorted:  # its sort was cancelled, so only a window of its rows can be shown
                self.list_rows()

    def dismiss_error(self) -> None:
        self.state = replace(self.state, error=None)

    def restore_failed_query(self) -> None:
        """Undo the rollback of `abort_query`, if its error is still shown."""
        if self.state.error:
            self.state = replace(self.state, settings=self._failed_query.settings, view=self._failed_query.view)

    def _receive_run(self, run: MiningRun) -> None:
        """Show a final or partial result. A miner publishes lattice levels, and a search its best rows so far."""
        self._deferred_lattice = run.lattice
        row_count = len(run.result.results)
        if not run.is_complete or row_count < _DEFER_LATTICE_ROW_COUNT:
            self._show_deferred_lattice()
        if row_count and run.view.threshold_group != RULES_VIEW.threshold_group:
            old_notes = self.state.run.result.notes if self.state.run else ()
            notes = [note for note in run.result.notes if note not in old_notes]
            if len(notes) > _MAX_NOTES_IN_NOTICE:
                notes[_MAX_NOTES_IN_NOTICE:] = ["More is in the Data pane's Report."]
            self._context.notify_user(" ".join(notes))
        if run.is_complete or run.lattice is None:
            self.state = replace(self.state, run=run)
            self.list_rows()

    def _show_marks(self) -> None:
        if self.state.settings.selection.marked or self.rows.target_row_id:
            self.list_rows()

    def _show_deferred_lattice(self) -> None:
        if self._deferred_lattice is not None:
            self.lattice.set_lattice(self._deferred_lattice)
            self._deferred_lattice = None

    def _finish_listing(self) -> None:
        self._show_deferred_lattice()
        listing = self.rows.state.listing
        if listing and not self.rows.state.error:  # marking a row of the previous listing may have changed the scope
            self.triage.select_scope(listing.run, listing.settings)
        self._on_listed()
