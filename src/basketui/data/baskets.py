"""Baskets as integer arrays: the only form of the data that the miners see."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Int64Array, UInt32Array, compute_offsets
from basketui.data.cleaning import format_suggestions
from basketui.data.source import Source
from basketui.errors import InputError
from basketui.formatting import find_close_matches


@dataclass(frozen=True, eq=False, repr=False)
class Baskets:
    """Basket `b` contains the items `item_ids[offsets[b]:offsets[b + 1]]`, ascending and distinct.

    `items` has a row for each item id, with its `key`, its `name` and the `count` of baskets that contain it.
    Names are unique and in code point order, so ids sort as names do.
    """

    offsets: Int64Array
    item_ids: UInt32Array
    items: pl.DataFrame
    source: Source
    _derived: dict[object, object] = field(default_factory=dict, init=False)

    on_cluster: ClassVar[bool] = False
    """Whether the lines are on a cluster's workers. Then `item_ids` supports only slicing."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"<{len(self):,} baskets of {self.items.height:,} items>"

    @cached_property
    def sizes(self) -> Int64Array:
        return np.diff(self.offsets)

    @cached_property
    def item_counts(self) -> UInt32Array:
        return self.items["count"].to_numpy()

    @cached_property
    def item_names(self) -> list[str]:
        return self.items["name"].to_list()

    @cached_property
    def item_keys(self) -> list[str]:
        return self.items["key"].to_list()

    @cached_property
    def item_name_dtype(self) -> pl.Enum:
        """The type of a column of item names, whose physical codes are the item ids."""
        return pl.Enum(self.items["name"])

    @cached_property
    def item_name_expression(self) -> pl.Expr:
        """Converts item ids to names inside `list.eval`. It is cached because building it takes a pass over them."""
        return pl.element().cat.to(self.item_name_dtype)

    def get_derived[T](self, factory: Callable[[Baskets], T]) -> T:
        """Return `factory(self)`, computed on the first call and cached for the lifetime of these baskets."""
        if factory not in self._derived:
            self._derived[factory] = factory(self)
        return cast(T, self._derived[factory])

    def get_basket_items(self, basket_id: int) -> list[int]:
        item_ids: list[int] = self.item_ids[self.offsets[basket_id] : self.offsets[basket_id + 1]].tolist()
        return item_ids

    def get_item_names(self, item_ids: Iterable[int]) -> list[str]:
        return [self.item_names[item_id] for item_id in item_ids]

    def find_item_id(self, key_or_name: str) -> int:
        """Return the id of an item, or raise `InputError` with suggestions."""
        keys_and_names = (self.item_keys, self.item_names)
        for spellings in keys_and_names:
            if key_or_name in spellings:
                return spellings.index(key_or_name)
        folded = " ".join(key_or_name.casefold().split())  # loading may have merged this spelling into another
        matches = {item for names in keys_and_names for item, name in enumerate(names) if name.casefold() == folded}
        if len(matches) == 1:
            return matches.pop()
        similar = find_close_matches(key_or_name, self.item_names) or find_close_matches(key_or_name, self.item_keys)
        raise InputError(f'There is no item "{key_or_name}".{format_suggestions(similar)}')

    def find_category_items(self, category: int, finer: Baskets) -> list[int]:
        """Return the items of `finer`, the same source at a finer level, that belong to the item `category`."""
        products = self.source.index.values.filter(item=category)["product"]
        return finer.source.index.find_items(pl.col("product").is_in(products.implode()))

    def filter_baskets(self, keep: BoolArray) -> Baskets:
        """Return the baskets for which `keep` is true. Item ids are unchanged, so an item may have count 0."""
        item_ids = self.item_ids[np.repeat(keep, self.sizes)]
        item_counts = np.bincount(item_ids, minlength=self.items.height)
        return replace(
            self,
            offsets=compute_offsets(self.sizes[keep]),
            item_ids=item_ids,
            items=self.items.with_columns(count=pl.Series(item_counts, dtype=pl.UInt32)),
            source=self.source.filter_baskets(keep),
        )
