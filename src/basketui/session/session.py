"""The session: it turns the user's intents into background jobs, and publishes its state as immutable snapshots."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from basketui.commands.base import View
from basketui.commands.frequent_patterns import FINDINGS_VIEW, ITEMSETS_VIEW, RULES_VIEW, SEQUENCE_RULES_VIEW
from basketui.commands.info import INFO_COMMAND
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.groups import APPLICATION_THRESHOLDS
from basketui.options.settings import Settings
from basketui.session.dataset_loader import DatasetLoader, LoadedDataset, create_default_settings
from basketui.session.exports import verify_lattice
from basketui.session.query_state import Bookmark, History, QueryState, apply_options, is_rules_view
from basketui.session.snapshot import Notice, SessionSnapshot
from basketui.session.threshold_controls import THRESHOLD_CONTROLS, list_threshold_names
from basketui.session.workers import BackgroundLookup, Callback, Component, WorkerContext, WorkerGroup
lazy from basketui.commands.pipeline import apply_cluster_option
lazy from basketui.data.baskets import Baskets
lazy from basketui.mining.miner import compile_mining_kernels
lazy from basketui.results import Entry
lazy from basketui.store.store import Store

DEFAULT_HOLDOUT = "25%"
_LEVEL_DEPENDENT_OPTIONS = ("min_support", "min_count", "max_length", "filter", "marked", "sort")


class Session:
    """Every method runs on the UI thread. An intent that is not possible raises a BasketuiError for the user.

    The intents for the cursor, the lattice and the marks are methods of `rows`, `lattice` and `triage`.

    Args:
        call_soon: Runs a function on the UI thread. It is called from other threads.
        on_change: Called when `snapshot` changes, possibly in the middle of an intent: it should schedule a redraw.
        on_crash: Receives any exception of a job that is not a BasketuiError.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        call_soon: Callback[Callable[[], object]],
        on_change: Callable[[], object],
        on_crash: Callback[BaseException],
    ) -> None:
        context = WorkerContext(call_soon, on_change, self.notify_user, self.show_error, on_crash, self._create_job)
        self.workers = WorkerGroup(context)
        self.task_worker = self.workers.create_worker()  # for a job that the user waits for, such as an export
        self.prompt_worker = self.workers.create_worker()  # for finding the choices of a dialog that is about to open
        self._loader = DatasetLoader(self.workers, settings)
        self._query = QueryState(self.workers, self._loader, self._finish_listing)
        self.rows, self.lattice, self.triage = self._query.rows, self._query.lattice, self._query.triage
        self._history = History()
        self._screen_workers = WorkerGroup(context, self.workers)
        self._compiler: BackgroundLookup[None, None] = self.workers.create_lookup(lambda *_: compile_mining_kernels())
        self._notice = Component[Notice | None](self.workers, None)
        self._is_default_view = False  # true from opening a source on its default view until the rows are listed

    @property
    def snapshot(self) -> SessionSnapshot:
        workers = (self.prompt_worker, self.task_worker, self._loader.worker, self._query.worker, self.rows.worker)
        progress = next((worker.status.progress for worker in workers if worker.status.progress), None)
        return SessionSnapshot(
            dataset=self._loader.state,
            summary=self._loader.summary.state,
            query=self._query.state,
            rows=self.rows.state,
            lattice=self.lattice.state,
            triage=self.triage.state,
            notice=self._notice.state,
            loading=self._loader.worker.status,
            mining=self._query.worker.status,
            listing=self.rows.worker.status,
            task=self.task_worker.status,
            prompt=self.prompt_worker.status,
            saving=self._loader.store_worker.status,
            progress=progress or self._screen_workers.progress,
        )

    def start(self, baskets: Baskets | None = None) -> None:
        """Show `baskets`, or else open the source of the initial settings, if they have one."""
        settings = self._query.state.settings
        if baskets is not None:
            self._show_dataset(LoadedDataset(apply_cluster_option(baskets, settings.miner.cluster), settings))
        elif settings.source:
            self._loader.open_dataset(settings, self._show_dataset)

    def close(self) -> None:
        """Cancel every job without waiting for it, but wait until the settings and pending marks are saved."""
        self._save_settings()
        self.workers.close()

    def get_store(self) -> Store:
        return self._loader.store

    def create_worker_group(self) -> WorkerGroup:
        """Return a group for the jobs of one screen. Their progress appears in the snapshot."""
        return WorkerGroup(self.workers.context, self._screen_workers)

    def set_visible_content(self, *, overview: bool, preview: bool, lattice: bool) -> None:
        """Declare which of the expensive parts of the snapshot are on screen. The others are not computed."""
        self._loader.summary.set_visible(overview, preview)
        self.lattice.set_visible(lattice)

    def notify_user(self, text: str) -> None:
        if text:
            self._notice.state = Notice(text)

    def show_error(self, error: BaseException | str) -> None:
        self._notice.state = Notice(str(error), is_error=True)

    def clear_notice(self) -> None:
        self._notice.state = None

    def _create_job(self) -> Job:
        resources = self._query.state.settings.resources
        return Job(resources.memory, resources.threads)

    # Loading

    def open_source(self, source: str) -> None:
        """Open another source. The initial options apply to it only if no source was tried before."""
        self._save_settings()
        dataset = self._loader.state
        settings = create_default_settings(source, self._query.state.settings)
        if dataset.baskets is None and not dataset.error:
            settings = replace(dataset.requested_settings, source=source)
        self._loader.open_dataset(settings, self._show_dataset)

    def reset_settings(self) -> None:
        """Load the source as if it had never been opened. Marks and confirmed roles stay."""
        current = self._query.state.settings
        self._loader.reload_dataset(create_default_settings(current.source, current), self._show_dataset)

    def reload(self, *, confirm_roles: bool = False, **read_options: object) -> None:
        """Load the requested source again with `read_options` changed. If that fails, the open baskets stay."""
        settings = INFO_COMMAND.update_settings(self._loader.state.requested_settings, **read_options)
        is_open = self._loader.state.baskets is not None and settings.source == self._query.state.settings.source

        def show_dataset(loaded: LoadedDataset) -> None:
            show = self._show_reloaded_dataset if is_open else self._show_dataset
            show(loaded)
            if confirm_roles and settings.source not in (None, "-"):
                self.confirm_roles()

        load = self._loader.reload_dataset if is_open else self._loader.open_dataset
        load(settings, show_dataset)

    def descend_to_products(self, rule: Entry, label: str) -> None:
        """List the product rules below a category `rule`, under a filter that is shown as `label`."""
        bookmark = self._query.create_bookmark()

        def show_products(loaded: LoadedDataset) -> None:
            self._query.set_filter_label(loaded.product_options["filter"], label)
            self._show_reloaded_dataset(loaded)
            self._history.bookmarks.append(bookmark)

        self._loader.reload_dataset(INFO_COMMAND.update_settings(bookmark.settings, level=None), show_products, rule)

    def confirm_roles(self) -> None:
        """Save the column roles of the open baskets, to be used whenever their source is opened."""
        baskets = self._loader.state.require_baskets()
        self._loader.store_worker.submit(
            lambda _: self.get_store().save_roles(baskets),
            lambda _: self.notify_user("These roles are remembered for this file."),
        )

    def _show_dataset(self, loaded: LoadedDataset) -> None:
        settings, view = loaded.settings, loaded.saved_view
        self._is_default_view = view is None and settings.thresholds is APPLICATION_THRESHOLDS
        if view is None and loaded.baskets.source.read_options.layout == "spmf":
            view = SEQUENCE_RULES_VIEW
            settings = view.command.update_settings(settings, no_reorders=True)
        view = view or (FINDINGS_VIEW if self._is_default_view else RULES_VIEW)
        settings = view.command.update_settings(settings, **view.fixed_options)
        self._history = History()
        self.rows.columns_by_view_title = dict(loaded.saved_columns)
        self._query.go_to_bookmark(Bookmark(loaded.baskets, settings, view))
        warnings = loaded.baskets.source.report.warnings
        if write_error := self.get_store().write_error:
            self.show_error(write_error)
        elif warnings or loaded.notes:
            self._notice.state = Notice(" ".join([*warnings, *loaded.notes]), is_error=bool(warnings))

    def _show_reloaded_dataset(self, loaded: LoadedDataset) -> None:
        """Keep the query and the cursor's row, but reset the options that depend on the level if it has changed."""
        current = self._query.create_bookmark()
        view = RULES_VIEW if loaded.product_options else current.view
        settings = replace(current.settings, reading=loaded.settings.reading)
        self._history.bookmarks.clear()
        if settings.reading.level != current.settings.reading.level:
            self._history = History()
            options = {**dict.fromkeys(_LEVEL_DEPENDENT_OPTIONS), **loaded.product_options}
            settings = view.command.update_settings(settings, **options)
        row_id = current.translate_row_id(loaded.baskets) if self.rows.is_following else None
        self._query.go_to_bookmark(Bookmark(loaded.baskets, settings, view, row_id))

    # The query

    def update_options(self, **options: Any) -> None:
        """Change options of the current view."""
        query = self._query.state
        if "kind" in options and is_rules_view(query.view):
            self.switch_view(ITEMSETS_VIEW, **options)
            return
        if options.get("min_support") or options.get("min_count"):
            # The automatic maximum length stays, or one step down in support could exceed the memory budget.
            options = {"max_length": query.thresholds.max_length, **options}
        self._query.run_query(apply_options(query.settings, query.view, options), query.view)

    def step_threshold(self, name: str, direction: int) -> None:
        """Move the threshold `name` of `THRESHOLD_CONTROLS` to its next stop in `direction` (+1 or -1)."""
        query = self._query.state
        if name not in list_threshold_names(query.view):
            raise InputError(f"{query.view.title} has no {name} threshold.")
        is_awaiting_automatic_support = query.run is None and query.thresholds.is_automatic and not query.error
        if not is_awaiting_automatic_support:
            total = self.snapshot.support_total
            self.update_options(**THRESHOLD_CONTROLS[name].get_step_options(query.thresholds, total, direction))

    def apply_suggested_settings(self, options: Mapping[str, object]) -> None:
        """Apply `options` to the query that failed, not to the one that was restored in its place."""
        self._query.restore_failed_query()
        self.update_options(**options)

    def toggle_holdout(self) -> None:
        if not is_rules_view(self._query.state.view):
            raise InputError("Hold-out validation is for findings and rules. f shows those.")
        enable = self._query.state.settings.holdout.holdout is None
        self.update_options(holdout=DEFAULT_HOLDOUT if enable else None, holds=None, sort=None)
        if enable:
            hint = "H sets another fraction, or a date."
            self.notify_user(f"Mining without the last {DEFAULT_HOLDOUT} of the baskets, to test on them. {hint}")

    def verify_results(self) -> None:
        listing = self.snapshot.require_complete_listing()
        if listing.run.lattice is None:
            raise InputError(f"{listing.view.title} has one algorithm only. f shows the rules, which have three.")
        self.task_worker.submit(lambda job: verify_lattice(listing, job), self.notify_user)

    def get_view_settings(self, view: View) -> Settings:
        """Return the settings that `view` would open with."""
        return self._history.get_view_settings(view, self._query.state.view, self._query.state.settings)

    def switch_view(self, view: View, *, add_to_history: bool = False, **options: object) -> None:
        """Show `view` with `options` changed. With `add_to_history`, `go_back` returns to the current view."""
        settings = apply_options(self.get_view_settings(view), view, options)
        if add_to_history:
            self._history.bookmarks.append(self._query.create_bookmark())
            self.rows.stop_following()
        self._history.save_view_settings(self._query.state.view, self._query.state.settings)
        self._is_default_view = False
        self._query.run_query(settings, view)

    def go_back(self) -> bool:
        """Stop a job, dismiss an error, return to a bookmark, or clear the filter. Return False if none applies."""
        query, dataset = self._query.state, self._loader.state
        if self.task_worker.status.is_busy or self.prompt_worker.status.is_busy:
            self.task_worker.cancel()
            self.prompt_worker.cancel()
            self.notify_user("Stopped.")
        elif self._loader.worker.status.is_busy or (dataset.error and dataset.baskets is not None):
            self._loader.cancel_loading(query.settings)
        elif self._query.worker.status.is_busy or self.rows.worker.status.progress:
            self._query.abort_query(InputError("Stopped before it was complete. Change a threshold to start again."))
        elif query.error and self.rows.state.listing and self.rows.state.listing.row_count:
            self._query.dismiss_error()
        elif self._history.bookmarks:
            self._query.go_to_bookmark(self._history.bookmarks.pop())
        elif query.settings.selection.filter or query.settings.selection.marked:
            self.update_options(filter=None, marked=None)
        else:
            return False
        return True

    # The list of rows

    def expand_family(self) -> None:
        self.rows.set_family_expanded(True)
        self._query.list_rows()

    def collapse_family(self) -> None:
        self.rows.set_family_expanded(False)
        self._query.list_rows()

    def show_row_in_lattice(self) -> None:
        entry = self.rows.require_cursor_entry()
        listing = self.rows.state.listing
        is_sequence = listing is not None and listing.view.command is SEQUENCE_RULES_VIEW.command
        self.lattice.go_to_row(entry, is_sequence)

    def _finish_listing(self) -> None:
        """Fall back from empty default findings to all rules, or start the work that would have delayed the rows."""
        was_default_view = self._is_default_view
        self._is_default_view = False
        listing = self.rows.state.listing
        if listing is None or self.rows.state.error:
            return
        if was_default_view and listing.view is FINDINGS_VIEW and not listing.row_count:
            self.switch_view(RULES_VIEW)
            self.notify_user("No rule stands out from chance and basket size, so these are all the rules.")
        elif not self._query.worker.status.is_busy:
            self.lattice.compute_flags()
            self._loader.summary.request_fees()
            self._compiler.request(None)  # once, so that the first low threshold does not wait for the kernels
            if was_default_view or not self._loader.store_worker.status.is_busy:
                self._save_settings()

    def _save_settings(self) -> None:
        listing = self.rows.state.listing
        if listing is None or self._history.bookmarks:  # restored without its bookmark, a jump could not be undone
            return
        view = listing.view if listing.view.command.has_lattice else FINDINGS_VIEW  # a targeted search is not repeated
        settings = listing.settings if view is listing.view else self.get_view_settings(view)
        self._loader.save_settings(settings, view, self.rows.columns_by_view_title)
