"""Maps the distinct values of the source to items. Names are cleaned once per value, not once per line."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from basketui.data.lines import NO_ITEM, LineReader, LoadReport, abbreviate_names
from basketui.data.product_table import ProductTable
from basketui.data.table import NAME_LENGTH_LIMIT
from basketui.data.values import UNIT_SEPARATOR, fold_case, normalize_text, select_most_common, unify_spellings
from basketui.errors import InputError
from basketui.formatting import find_close_matches, format_quantity, join_words
from basketui.options.reading import ReadOptions

_EXCLUDED = "excluded"
_NO_CATEGORY = "no category"
_IS_KEPT = pl.col("drop_reason").is_null()


@dataclass(frozen=True)
class ItemCleaner:
    reader: LineReader
    product_table: ProductTable | None
    parent_level: str | None  # the category column above the one that is mined
    report: LoadReport

    @property
    def options(self) -> ReadOptions:
        return self.reader.plan.options

    def clean_values(self, values: pl.DataFrame, label_counts: pl.DataFrame | None) -> pl.DataFrame:
        """Add to each value its `product`, and its item's `key` and `name` or else a `drop_reason`.

        `values` has each distinct `value` with its `code` and `line_count`. `label_counts` is as in `ScannedLines`.
        """
        plan = self.reader.plan
        spellings = plan.spell_values(values["value"], values["line_count"], self.report)
        categories: list[pl.Series] = []
        if self.reader.category_columns:
            parts = spellings.str.split_exact(UNIT_SEPARATOR, len(self.reader.category_columns))
            spellings, *categories = parts.struct.unnest().get_columns()
        max_length = int(spellings.str.len_chars().fill_null(0).to_numpy().max(initial=0))
        NAME_LENGTH_LIMIT.check_count(max_length, plan.table.name)
        products = self._clean_names(spellings, values["line_count"])
        has_product = products.is_not_null()
        if merged_count := spellings.filter(has_product).n_unique() - products.drop_nulls().n_unique():
            self.report.notes.append(f"{format_quantity(merged_count, 'spelling')} merged (case, spaces).")
        values = self._add_product_names(values.with_columns(product=products), label_counts)
        drop_reason = pl.when(~has_product).then(pl.lit(NO_ITEM))
        values = values.with_columns(key="product", name="product_name", drop_reason=drop_reason)
        if self.options.level:
            values = self._replace_with_categories(values, self.options.level, categories)
        if self.options.without:
            values = self._exclude_items(values)
        return values.with_columns(pl.when(_IS_KEPT).then(pl.col("key", "name")))

    def _clean_names(self, spellings: pl.Series, line_counts: pl.Series) -> pl.Series:
        missing_values = self.reader.plan.missing_values
        if self.options.keep_missing:
            missing_values = ()
        elif self.reader.plan.table.format == "arff":
            missing_values += ("?",)
        if self.options.exact_names:
            return spellings.set(spellings.str.strip_chars().is_in(["", *missing_values]).fill_null(False), None)
        return unify_spellings(spellings, line_counts, missing_values)

    def _add_product_names(self, values: pl.DataFrame, label_counts: pl.DataFrame | None) -> pl.DataFrame:
        """Add `product_name`: the product's label, followed by its key if another product has the same label."""
        products = values.group_by("product").agg(pl.col("line_count").sum()).drop_nulls()
        if self.product_table:
            unmatched = products.filter(self.product_table.find_rows(products["product"]).is_null())
            if line_count := int(unmatched["line_count"].sum()):
                counts = f"{format_quantity(line_count, 'line')}, {format_quantity(unmatched.height, 'item')}"
                self.report.notes.append(f"No match in {self.product_table.name}: {counts}.")
        if label_counts is not None:
            labels = self._choose_labels(label_counts.join(values.select("code", "product"), on="code"))
        elif self.product_table and (label_column := self.options.label):
            labels = products.select("product", label=self.product_table.look_up(products["product"], label_column))
        else:
            return values.with_columns(product_name="product")
        names = products.join(labels, on="product", how="left")
        names = names.select("product", product_name=pl.coalesce("label", "product"))
        if not self.options.level and (shared_count := names["product_name"].is_duplicated().sum()):
            self.report.notes.append(f"{shared_count:,} items share a description, and show their code.")
        name = pl.col("product_name")
        distinct_name = pl.when(name.is_duplicated()).then(pl.format("{} ({})", name, "product")).otherwise(name)
        while names["product_name"].is_duplicated().any():
            names = names.with_columns(product_name=distinct_name)
        return values.join(names, on="product", how="left", maintain_order="left")

    def _choose_labels(self, label_counts: pl.DataFrame) -> pl.DataFrame:
        """Return each `product` with its most common `label`."""
        labels = label_counts.drop_nulls("product")
        labels = labels.with_columns(label=self._clean_names(labels["label"], labels["weight"]))
        if not self.options.level:
            has_several = labels.drop_nulls().group_by("product").agg(pl.col("label").n_unique() > 1)["label"]
            if item_count := int(has_several.sum()):
                self.report.notes.append(f"Most common description shown for {format_quantity(item_count, 'item')}.")
        return select_most_common(labels, "product", "label")

    def _replace_with_categories(self, values: pl.DataFrame, level: str, categories: list[pl.Series]) -> pl.DataFrame:
        """Make each product's category its item. A line without one adds no item, but its basket still counts.

        `categories` are the level and its parent for each value. It is empty if they are in the product table.
        """
        if categories:
            categories = [self._clean_names(column, values["line_count"]) for column in categories]
        elif table := self.product_table:
            columns = filter(None, (level, self.parent_level))
            categories = [table.look_up(values["product"], column) for column in columns]
            if conflict_count := table.count_conflicts(level):
                items = format_quantity(conflict_count, "item")
                self.report.warnings.append(f"{table.name} gives {items} a second {level}. The first is used.")
        values = values.with_columns(key=pl.when(_IS_KEPT).then(categories[0]))
        if self.parent_level:
            values = self._check_parents(values.with_columns(parent=categories[1]))
        has_no_category = _IS_KEPT & pl.col("key").is_null()
        if line_count := int(values.filter(has_no_category)["line_count"].sum()):
            self.report.notes.append(f"{format_quantity(line_count, 'line')} with no {level}.")
        drop_reason = pl.when(has_no_category).then(pl.lit(_NO_CATEGORY)).otherwise("drop_reason")
        return values.with_columns(name="key", drop_reason=drop_reason)

    def _check_parents(self, values: pl.DataFrame) -> pl.DataFrame:
        """Report the categories that have several parents, and split them under --keep-apart."""
        has_several = pl.col("key").is_not_null() & (pl.col("parent").drop_nulls().n_unique().over("key") > 1)
        if names := values.filter(has_several)["key"].unique().sort().to_list():
            outcome = "Kept apart" if self.options.keep_apart else "Merged; --keep-apart separates them"
            examples = abbreviate_names(names, limit=3)
            self.report.notes.append(f"Under more than one {self.parent_level}: {examples}. {outcome}.")
        qualified_key = pl.when(has_several & self.options.keep_apart).then(pl.format("{} ({})", "key", "parent"))
        return values.with_columns(key=pl.coalesce(qualified_key, "key"))

    def _exclude_items(self, values: pl.DataFrame) -> pl.DataFrame:
        """Apply --without. It matches a key or a name exactly, or failing that in any case."""
        spellings = values.select("key", "name", "product", "product_name").get_columns()
        folded_spellings = [fold_case(normalize_text(column)) for column in spellings]
        is_excluded = pl.repeat(False, values.height, eager=True)
        for item in self.options.without:
            folded_item = fold_case(normalize_text(pl.Series([item])))[0]
            masks = [column == item for column in spellings] + [column == folded_item for column in folded_spellings]
            if matching_masks := [mask for mask in masks if mask.any()]:
                is_excluded |= matching_masks[0].fill_null(False)
                continue
            similar = find_close_matches(item, values["name"].drop_nulls().unique().sort())
            message = f'There is no item "{item}" to exclude.{format_suggestions(similar)}'
            if not self.options.where and not self.options.level:
                raise InputError(message, option="without")
            self.report.warnings.append(message)
        if line_count := int(values["line_count"].filter(is_excluded).sum()):
            names = abbreviate_names(self.options.without)
            self.report.notes.append(f"Excluded: {names} ({format_quantity(line_count, 'line')}).")
        return values.with_columns(drop_reason=pl.when(is_excluded).then(pl.lit(_EXCLUDED)).otherwise("drop_reason"))


def format_suggestions(item_names: Sequence[str]) -> str:
    """Return a sentence to append to an error message, or "" if there are no suggestions."""
    quoted_names = [f'"{name}"' for name in item_names]
    return f" Try {join_words(quoted_names, 'or')}." if item_names else ""
