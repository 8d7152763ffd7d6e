"""The state of the list of rows: its listing, the cursor, and the page of rows around the cursor."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from basketui.commands.base import View
from basketui.errors import BasketuiError, InputError
from basketui.job import Job
from basketui.options.settings import Settings
from basketui.session.snapshot import RowId, RowListSnapshot, TriageSnapshot
from basketui.session.workers import Component, WorkerGroup
lazy from basketui.results import Entry
lazy from basketui.session.listing import Listing, Row, build_listing
lazy from basketui.session.result_cache import MiningRun

type _ListingWithPage = tuple[Listing, Mapping[int, Row]]

_BLOCK_SIZE = 50  # pages start and end at multiples of this, so that most cursor moves fetch nothing


class RowList(Component[RowListSnapshot]):
    def __init__(self, workers: WorkerGroup) -> None:
        super().__init__(workers, RowListSnapshot())
        self.worker = workers.create_worker()
        self.columns_by_view_title: dict[str, list[str]] = {}  # the measures that the user chose to show
        self.is_following = False  # whether the cursor stays on its row, or at the top, when the list changes
        self.target_row_id: RowId | None = None  # the row to put the cursor on in the next listing
        self._triage = TriageSnapshot()
        self._page_height = _BLOCK_SIZE
        self._expanded_families: list[Entry] = []
        self._page = workers.create_lookup(_build_page, self._update_details)
        self._description = workers.create_lookup(_describe_row, self._update_details)

    def move_cursor(self, position: int) -> None:
        """Move the cursor, clamped to the list. From then on it follows its row."""
        row_count = self.state.listing.row_count if self.state.listing else 0
        self.is_following = True
        self.state = replace(self.state, cursor=max(min(position, row_count - 1), 0))
        self._update_details()

    def move_cursor_to_top(self) -> None:
        self.move_cursor(0)
        self.stop_following()

    def stop_following(self) -> None:
        self.is_following = False
        self.target_row_id = None

    def set_page_height(self, height: int) -> None:
        if height != self._page_height:
            self._page_height = height
            self._update_details()

    def toggle_column(self, name: str) -> None:
        if listing := self.state.listing:
            columns = [column for column in self.state.columns if column != name]
            if name not in self.state.columns:
                columns.append(name)
            self.columns_by_view_title[listing.view.title] = columns
            self.state = replace(self.state, columns=self._select_columns(listing))
            self._update_details()

    def require_cursor_entry(self) -> Entry:
        if self.state.cursor_entry is None:
            raise InputError("No row is selected.")
        return self.state.cursor_entry

    def set_family_expanded(self, is_expanded: bool) -> None:
        """Expand or collapse the cursor's family in the next listing."""
        listing, row = self.state.listing, self.state.cursor_row
        if is_expanded:
            self._expanded_families.append(self.require_cursor_entry())
            self.target_row_id = self.state.cursor_row_id
        elif listing and row and row.family_size is not None:
            members = listing.list_family(self.state.cursor)
            self.target_row_id = (listing.results.kind, members[0])
            self._expanded_families = [entry for entry in self._expanded_families if entry not in members]

    def set_triage(self, triage: TriageSnapshot) -> None:
        self._triage = triage
        self._update_details()

    def clear_listing(self) -> None:
        self.worker.cancel()
        self.stop_following()
        self._expanded_families = []
        self.state = RowListSnapshot()

    def list_rows(self, view: View, settings: Settings, run: MiningRun, on_finished: Callable[[], object]) -> None:
        """Build a listing with its first page, so that no gap shows. Call `on_finished` once it is sorted or fails."""
        marks = self._triage.marks
        height, old_cursor = self._page_height, self.state.cursor
        expanded_families = tuple(self._expanded_families)
        row_id = self.target_row_id or (self.state.cursor_row_id if self.is_following else None)
        followed_entry = row_id[1] if row_id and row_id[0] == run.result.results.kind else None
        # If marking removes the cursor's row from a list that is filtered by mark, the next row takes its position.
        keeps_position = followed_entry is not None and bool(settings.selection.marked)
        is_cursor_placed = False

        def find_cursor(listing: Listing) -> int:
            if listing.followed_position is not None:
                return listing.followed_position
            return max(min(old_cursor, listing.row_count - 1), 0) if keeps_position else 0

        def add_page(listing: Listing, job: Job) -> _ListingWithPage:
            cursor, columns = find_cursor(listing), self._select_columns(listing)
            return listing, listing.build_page(cursor - height, cursor + height, columns, job, skip_slow_measures=True)

        def list_with_page(job: Job) -> _ListingWithPage:
            sort_job = job.with_partial_callback(lambda window: job.publish_partial(lambda: add_page(window, job)))
            listing = build_listing(view, settings, run, marks, job.with_partial_callback(None))
            return add_page(listing.order_rows(followed_entry, expanded_families, sort_job), job)

        def show_listing(result: _ListingWithPage) -> None:
            nonlocal is_cursor_placed
            listing, page = result
            self.state = replace(self.state, listing=listing, error=None, columns=self._select_columns(listing))
            if not is_cursor_placed:  # between the first window and the full order, the user may have moved it
                is_cursor_placed = True
                self.is_following = keeps_position or listing.followed_position is not None
                self.state = replace(self.state, cursor=find_cursor(listing), page=page)
            self._update_details()
            if listing.is_sorted:
                finish_listing(None)

        def finish_listing(error: BasketuiError | None) -> None:
            self.target_row_id = None
            self.state = replace(self.state, error=error)
            on_finished()

        self.worker.submit(list_with_page, show_listing, on_partial=show_listing, on_error=finish_listing)

    def _select_columns(self, listing: Listing) -> tuple[str, ...]:
        default_columns = [*listing.view.default_columns, *listing.requested_measures]
        columns = self.columns_by_view_title.get(listing.view.title, default_columns)
        names = [*columns, *listing.group_measures, "holds", listing.sort_measure.name]
        measures = listing.results.measures
        return tuple(name for name in dict.fromkeys(names) if name in measures)

    def _update_details(self) -> None:
        """Request the page, sentence and family marks for the cursor, and publish those that have arrived."""
        state = self.state
        if state.listing is None:
            return
        page = self._request_page(state.listing)
        row = page.get(state.cursor)
        if row:
            self._description.request((state.listing, state.cursor, row.family_size or 0, self._triage))
        sentence, mark_counts = (row and self._description.latest_value) or ("", frozendict())
        state = replace(state, page=page, is_page_pending=self._page.is_pending)
        self.state = replace(state, sentence=sentence, family_mark_counts=mark_counts)

    def _request_page(self, listing: Listing) -> Mapping[int, Row]:
        """Request the blocks around the cursor, and return the best rows that are available now."""
        block = self.state.cursor // _BLOCK_SIZE
        margin = math.ceil(self._page_height / _BLOCK_SIZE)
        start, stop = (block - margin) * _BLOCK_SIZE, (block + margin + 1) * _BLOCK_SIZE
        self._page.request((listing, start, stop, self.state.columns))
        old_page, new_page = self.state.page, self._page.value
        if not new_page:
            return old_page
        if self._page.worker.status.is_busy:  # the new page is partial: keep the slow measures that are already shown
            return frozendict({position: old_page.get(position, row) for position, row in new_page.items()})
        return new_page


def _build_page(key: tuple[Listing, int, int, Sequence[str]], job: Job) -> Mapping[int, Row]:
    listing, start, stop, columns = key
    return listing.build_page(start, stop, columns, job)


def _describe_row(key: tuple[Listing, int, int, TriageSnapshot], job: Job) -> tuple[str, Mapping[str, int]]:
    """Return the sentence for the row at a position, and the mark counts of the family that it heads."""
    listing, position, family_size, triage = key
    row = listing.get_rows(position, position + 1)
    sentence = row.describe_first_row(job) if len(row) else ""
    if len(row) and family_size > 1 and triage.marks and triage.row_kind == row.kind:
        return sentence, listing.count_family_marks(row.to_entries()[0], triage.marks)
    return sentence, frozendict()
