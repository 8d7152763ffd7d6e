"""Loading a source in the background, with the settings that it was last used with, and summarizing it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

lazy import numpy as np

from basketui.commands.base import View
from basketui.commands.registry import VIEWS
from basketui.errors import BasketuiError, InputError
from basketui.job import Job
from basketui.options.groups import APPLICATION_THRESHOLDS, Thresholds
from basketui.options.reading import ReadOptions
from basketui.options.roles import NO_COLUMN, ROLES
from basketui.options.settings import Settings
from basketui.session.snapshot import DatasetOverview, DatasetSnapshot, LazyBaskets, SourcePreview, SummarySnapshot
from basketui.session.workers import Callback, Component, WorkerGroup
lazy from basketui.commands.pipeline import load_baskets
lazy from basketui.data.baskets import Baskets
lazy from basketui.data.loader import preview_source
lazy from basketui.mining.basket_index import get_basket_index
lazy from basketui.mining.thresholds import resolve_thresholds
lazy from basketui.results import Entry
lazy from basketui.rules.filters import format_exact_term
lazy from basketui.store.store import Store
lazy from basketui.validation.concentration import find_likely_fees

_SIZE_BIN_STARTS = (0, 1, 2, 3, 4, 5, 6, 8, 11, 16, 21, 31, 51, 101, 201, 501, 1001)
_PRODUCT_PAIR_COUNT = 50  # below a category rule, the minimum count admits about this many pairs of products
_MAX_PRODUCT_COUNT_RATIO = 10  # between the most frequent of those pairs and the minimum count
_MIN_PRODUCT_COUNT = 3


@dataclass(frozen=True)
class LoadedDataset:
    baskets: LazyBaskets
    settings: Settings
    notes: Sequence[str] = ()
    saved_view: View | None = None
    saved_columns: Mapping[str, list[str]] = frozendict()  # measure names by view title
    product_options: Mapping[str, Any] = frozendict()  # those that list the product rules below a category rule


def create_default_settings(source: str | None, current: Settings) -> Settings:
    """Return the settings of a start with no options, but with the memory and thread limits of `current`."""
    return Settings(source, thresholds=APPLICATION_THRESHOLDS, resources=current.resources)


class DatasetLoader(Component[DatasetSnapshot]):
    """The open baskets stay until `set_dataset` replaces them, so a failed load loses nothing."""

    def __init__(self, workers: WorkerGroup, settings: Settings) -> None:
        super().__init__(workers, DatasetSnapshot(settings))
        self.worker = workers.create_worker()
        self.store_worker = workers.create_worker(is_queued=True)
        self.summary = DatasetSummary(workers, self)

    @cached_property
    def store(self) -> Store:
        return Store.open_default()

    def set_dataset(self, settings: Settings, baskets: Baskets | None, error: BasketuiError | None = None) -> None:
        self.state = DatasetSnapshot(settings, baskets, error)
        self.summary.update_state()

    def request_options(self, settings: Settings) -> None:
        """Keep the options that are changed before any baskets are open, for the next attempt to load."""
        requested = self.state.requested_settings
        self.set_dataset(replace(settings, source=requested.source, reading=requested.reading), None, self.state.error)

    def open_dataset(self, settings: Settings, on_loaded: Callback[LoadedDataset]) -> None:
        """Load the source of `settings`, with its saved settings where they apply."""
        self.set_dataset(settings, self.state.baskets)
        self.worker.submit(lambda job: self._restore_dataset(settings, job), on_loaded, on_error=self._record_error)

    def reload_dataset(self, settings: Settings, on_loaded: Callback[LoadedDataset], rule: Entry | None = None) -> None:
        """Load the open source with exactly `settings`. A category `rule` sets the result's `product_options`."""
        old_baskets = self.state.require_baskets()
        self.set_dataset(settings, old_baskets)
        source = self.state.source

        def load_again(job: Job) -> LoadedDataset:
            baskets, notes = load_baskets(source, settings.reading, job, self.store, settings.miner.cluster)
            options = _build_product_options(rule, old_baskets, baskets, job) if rule else {}
            return LoadedDataset(baskets, settings, notes, product_options=options)

        self.worker.submit(load_again, on_loaded, on_error=self._record_error)

    def cancel_loading(self, current: Settings) -> None:
        self.worker.cancel()
        if self.state.baskets is None:
            self._record_error(InputError("Loading was stopped. R reads it again."))
        else:
            self.set_dataset(current, self.state.baskets)

    def save_settings(self, settings: Settings, view: View, columns: Mapping[str, list[str]]) -> None:
        """Save what `open_dataset` restores. An error is ignored: it was shown when the source was opened."""
        baskets = self.state.require_baskets()
        state = {"view": view.title, "columns": dict(columns)}
        self.store_worker.submit(lambda _: self.store.save_settings(settings, baskets, state), on_error=lambda _: None)

    def _record_error(self, error: BasketuiError) -> None:
        self.state = replace(self.state, error=error)

    def _restore_dataset(self, settings: Settings, job: Job) -> LoadedDataset:
        """Load with the saved settings if no option is given, or with the saved read options if none of those is."""
        source, cluster = settings.source, settings.miner.cluster
        saved = self.store.load_settings(source) if source and not settings.reading.get_non_defaults() else None
        if saved:
            restored, state = saved
            has_given_thresholds = settings.thresholds is not APPLICATION_THRESHOLDS  # even if they are equal
            if has_given_thresholds or settings != create_default_settings(source, settings):
                restored, state = replace(settings, reading=restored.reading), {}
            restored = replace(restored, source=source, resources=settings.resources)
            with suppress(InputError):  # the path may now be a different file
                baskets, notes = load_baskets(source, restored.reading, job, self.store, cluster)
                if restored != settings:
                    notes = ["The settings are as you left them.", *notes]
                saved_view = VIEWS.get(state.get("view", ""))
                return LoadedDataset(baskets, restored, notes, saved_view, state.get("columns", {}))
        baskets, notes = load_baskets(source, settings.reading, job, self.store, cluster)
        return LoadedDataset(baskets, settings, notes)


class DatasetSummary(Component[SummarySnapshot]):
    """Descriptions of the loader's data set, which are computed only when they are needed."""

    def __init__(self, workers: WorkerGroup, loader: DatasetLoader) -> None:
        super().__init__(workers, SummarySnapshot())
        self._is_overview_visible = self._is_preview_visible = False
        self._loader = loader
        self._overview = workers.create_lookup(_compute_overview, self.update_state)
        self._preview = workers.create_lookup(_read_preview, self.update_state)
        self._fees = workers.create_lookup(_find_fees, self.update_state)

    def set_visible(self, overview: bool, preview: bool) -> None:
        if (overview, preview) != (self._is_overview_visible, self._is_preview_visible):
            self._is_overview_visible, self._is_preview_visible = overview, preview
            self.update_state()

    def request_fees(self) -> None:
        self._fees.request(self._loader.state.require_baskets())

    def update_state(self) -> None:
        """Request the descriptions that are visible, and publish those that have arrived."""
        dataset = self._loader.state
        preview_key = (dataset.source, dataset.requested_settings.reading)
        if self._is_overview_visible and dataset.baskets is not None:
            self._overview.request(dataset.baskets)
        if self._is_preview_visible and dataset.source is not None:
            self._preview.request(preview_key)
        self.state = SummarySnapshot(
            overview=self._overview.get_value(dataset.baskets),
            preview=self._preview.get_value(preview_key),
            preview_error=self._preview.error,
            is_preview_pending=self._preview.is_pending,
            likely_fees=self._fees.get_value(dataset.baskets) or frozendict(),
        )


def _compute_overview(baskets: Baskets, _: Job) -> DatasetOverview:
    counts_by_size = np.bincount(baskets.sizes)
    starts = [start for start in _SIZE_BIN_STARTS if start < len(counts_by_size)]
    ends = [next_start - 1 for next_start in (*starts[1:], len(counts_by_size))]
    labels = [f"{start:,}–{end:,}" if end > start else f"{start:,}" for start, end in zip(starts, ends, strict=True)]
    histogram = tuple(zip(labels, np.add.reduceat(counts_by_size, starts).tolist(), strict=True))
    middle_ranks = [(len(baskets) + 1) // 2, len(baskets) // 2 + 1]
    return DatasetOverview(
        size_histogram=histogram if counts_by_size[0] else histogram[1:],  # size 0 only if some basket is empty
        median_size=float(np.searchsorted(counts_by_size.cumsum(), middle_ranks).mean()),
        items_by_count=tuple(np.argsort(-baskets.item_counts.astype(np.int64), kind="stable").tolist()),
        max_item_count=int(baskets.item_counts.max(initial=1)),
    )


def _read_preview(key: tuple[object, ReadOptions], _: Job) -> SourcePreview:
    frame = preview_source(*key)
    return SourcePreview(frame.columns, [["" if cell is None else str(cell) for cell in row] for row in frame.rows()])


def _find_fees(baskets: Baskets, job: Job) -> Mapping[int, str]:
    return frozendict(find_likely_fees(baskets, job))


def _build_product_options(rule: Entry, categories: Baskets, products: Baskets, job: Job) -> dict[str, Any]:
    """Return a filter for the product rules below a category `rule`, and thresholds low enough to find some."""
    antecedent, consequent = ([categories.find_category_items(item, products) for item in side] for side in rule)
    terms = [format_exact_term("if", products.get_item_names(items)) for items in antecedent]
    terms += [format_exact_term("then", products.get_item_names(items)) for items in consequent]
    top_items = sorted(consequent[0], key=lambda item: -int(products.item_counts[item]))[:_PRODUCT_PAIR_COUNT]
    index = get_basket_index(products)
    pair_counts = sorted(*index.count_extensions([item])[antecedent[0]].tolist() for item in top_items)
    top_counts = pair_counts[-_PRODUCT_PAIR_COUNT:] or [0]
    min_count = max(top_counts[0], top_counts[-1] // _MAX_PRODUCT_COUNT_RATIO, _MIN_PRODUCT_COUNT)
    length = len(antecedent) + len(consequent)
    if length > 2:  # at a count that suits these few products, there would be too many larger itemsets of all products
        min_count = max(min_count, resolve_thresholds(products, Thresholds(), job).min_count or 1)
    thresholds = {"min_count": min_count, "max_length": length, "min_confidence": 0}
    return {"filter": " ".join(terms), "sort": "leverage", **thresholds}


def build_role_options(reading: ReadOptions, column: str, role_name: str | None, *, append: bool) -> dict[str, Any]:
    """Return the read options that give `column` only the role `role_name`: beside its columns if `append`."""
    options: dict[str, Any] = {"layout": reading.layout}
    for role in ROLES:
        old_columns = reading.get_role_columns(role.name)
        columns = [name for name in old_columns if name != column]
        if role.name == role_name:
            columns = [*columns, column] if append else [column]
        elif old_columns == [column] and not role.is_required:
            columns = [NO_COLUMN]  # or inference would assign the role again
        options[role.name] = columns if role.is_repeatable else next(iter(columns), None)
    return options
