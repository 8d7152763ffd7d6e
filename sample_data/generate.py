"""A seeded generator of synthetic supermarket receipts, at any size.

python -m sample_data.generate sample_data/receipts.parquet
python -m sample_data.generate big.parquet --baskets 10000000 --items 50000 --size 10
"""

import argparse
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy import pyarrow.parquet as pq

from sample_data.planted import FEE, FLAVOURS, PLANTED, STORE_WEIGHTS

BASKET_COUNT = 20_000
ITEM_COUNT = 270
SEED = 2
MEAN_BASKET_SIZE = 6.5
BASKETS_PER_CHUNK = 200_000
START_TIME = datetime(2025, 1, 1)
OPENING_HOUR = 8
HOUR_WEIGHTS = np.array([2, 4, 5, 6, 10, 9, 6, 6, 7, 11, 12, 8, 4, 2]) / 92
STATION_STORE = list(STORE_WEIGHTS).index("Station")
ONLINE_STORE = list(STORE_WEIGHTS).index("Online")
NO_CUSTOMER = -1

type Mask = NDArray[np.bool_]


def build_catalogue(item_count: int = ITEM_COUNT, seed: int = SEED) -> pl.DataFrame:
    """Return the products, each with its `weight`: its fraction of all lines.

    Beyond the named products of catalogue.txt, numbered variants of them are added.
    """
    rng = np.random.default_rng([seed, 0])
    columns = ["department", "category", "weight", "price", "product"]
    named_products = (
        pl.read_csv(Path(__file__).with_name("catalogue.txt"), separator="|", has_header=False, new_columns=columns)
        .with_columns(pl.col("product").str.split(", "))
        .explode("product")
        .with_columns(zipf=1 / pl.int_range(1, pl.len() + 1).over("category"))
        .with_columns(weight=pl.col("weight") * pl.col("zipf") / pl.col("zipf").sum().over("category"))
    )
    variant_indices = np.arange(max(0, item_count - named_products.height))
    goods = named_products.filter(pl.col("product") != FEE)
    variants = goods[rng.integers(goods.height, size=len(variant_indices))].with_columns(
        product=pl.format("{} no. {}", "product", pl.Series(variant_indices + 2)),
        weight=pl.Series(25 / (variant_indices + 400.0)),
    )
    planted_names = {FEE, *FLAVOURS, *(name for rule in PLANTED for name in (*rule.antecedent, rule.consequent))}
    if item_count < len(planted_names):
        raise ValueError(f"item_count is {item_count}, but the planted rules need {len(planted_names)} items.")
    priority = pl.col("product").is_in(planted_names) * 100 + pl.col("weight")
    price = (pl.col("price") * pl.Series(rng.lognormal(0, 0.25, item_count)) * 10).round() / 10 + 0.09
    return (
        pl.concat([named_products, variants])
        .filter(priority.rank("ordinal", descending=True) <= item_count)
        .select(
            pl.format("P{}", pl.int_range(pl.len()) + 10_001).alias("product_code"),
            pl.col("product").alias("product_name"),
            "category",
            "department",
            price.round(2),
            pl.col("weight") / pl.col("weight").sum(),
        )
    )


class _ChunkBuilder:
    """Builds the lines of baskets `start` to `stop`, out of `total_count` baskets that span one year."""

    def __init__(self, products: pl.DataFrame, start: int, stop: int, total_count: int, seed: int) -> None:
        self.rng = rng = np.random.default_rng([seed, 1, start])
        self.products = products
        self.start = start
        self.basket_count = basket_count = stop - start
        self.item_ids = {name: item_id for item_id, name in enumerate(products["product_name"])}

        self.days = np.arange(start, stop) * 365 // total_count
        hours = OPENING_HOUR + rng.choice(len(HOUR_WEIGHTS), basket_count, p=HOUR_WEIGHTS)
        self.minutes = np.sort((self.days * 24 + hours) * 60 + rng.integers(60, size=basket_count))

        customer_count = max(3, total_count // 5)
        self.customers = (rng.random(basket_count) ** 1.5 * customer_count).astype(np.int64)
        store_rng = np.random.default_rng([seed, 2])  # the same in every chunk
        home_stores = store_rng.choice(len(STORE_WEIGHTS), customer_count, p=list(STORE_WEIGHTS.values()))
        is_home_store = self.sample_baskets(0.8)
        other_stores = home_stores[rng.integers(customer_count, size=basket_count)]
        self.stores = np.where(is_home_store, home_stores[self.customers], other_stores)
        self.customers[self.sample_baskets(0.22) & (self.stores != ONLINE_STORE)] = NO_CUSTOMER

        self.line_codes: list[NDArray[np.int64]] = []
        """Each line as basket index × product count + item id."""
        self.basket_masks: dict[str, Mask] = {}

    def sample_baskets(self, probability: float | NDArray[np.float64]) -> Mask:
        return self.rng.random(self.basket_count) < probability

    def add_random_items(self, mean_size: float) -> None:
        """Draw items independently. Station baskets are small and often have a sandwich; online ones are large."""
        scales = np.select([self.stores == STATION_STORE, self.stores == ONLINE_STORE], [0.5, 1.9], 1.0)
        relative_sizes = self.rng.lognormal(-0.28, 0.75, self.basket_count) * scales
        sizes = np.ceil(relative_sizes * max(mean_size - 0.6, 0.1)).astype(np.int64)
        item_counts = self.rng.multinomial(sizes.sum(), self.products["weight"].to_numpy())
        self.random_items = np.repeat(np.arange(self.products.height), item_counts)
        self.rng.shuffle(self.random_items)
        self.random_baskets = np.repeat(np.arange(self.basket_count), sizes)
        self.line_codes.append(self.random_baskets * self.products.height + self.random_items)

        self.add_item("Chicken sandwich", self.sample_baskets(0.10) & (self.stores == STATION_STORE))
        self.add_item(FEE, self.sample_baskets(0.9) & (self.stores == ONLINE_STORE))
        buys_yogurt = self.sample_baskets(0.035)
        for flavour in FLAVOURS:
            self.add_item(flavour, buys_yogurt & self.sample_baskets(0.6))

    def get_basket_mask(self, name: str) -> Mask:
        """Return whether each basket contains the product `name`."""
        if name not in self.basket_masks:
            self.basket_masks[name] = np.zeros(self.basket_count, dtype=np.bool_)
            self.basket_masks[name][self.random_baskets[self.random_items == self.item_ids[name]]] = True
        return self.basket_masks[name]

    def add_item(self, name: str, basket_mask: Mask) -> None:
        self.basket_masks[name] = self.get_basket_mask(name) | basket_mask
        self.line_codes.append(np.flatnonzero(basket_mask) * self.products.height + self.item_ids[name])

    def find_next_visits(self, basket_mask: Mask) -> Mask:
        """Return the baskets whose customer's previous basket is in `basket_mask`."""
        order = np.argsort(self.customers, kind="stable")
        previous, current = order[:-1], order[1:]
        is_return = (self.customers[previous] == self.customers[current]) & (self.customers[current] != NO_CUSTOMER)
        next_visits = np.zeros(self.basket_count, dtype=np.bool_)
        next_visits[current] = basket_mask[previous] & is_return
        return next_visits

    def plant_rules(self) -> None:
        scopes = {
            "two customers": (self.customers == 0) | (self.customers == 1),
            "fades": self.sample_baskets((270 - self.days) / 40),
            "one store": self.stores == STATION_STORE,
            "summer": (self.days >= 150) & (self.days < 245),
        }
        for rule in PLANTED:
            scope = scopes.get(rule.kind, np.ones(self.basket_count, dtype=np.bool_))
            seeded = scope & self.sample_baskets(0.5 if rule.kind == "two customers" else rule.seed_fraction)
            for name in rule.antecedent:
                self.add_item(name, seeded)
            targets = np.logical_and.reduce([scope, *map(self.get_basket_mask, rule.antecedent)])
            if rule.kind == "next visit":
                targets = self.find_next_visits(targets)
            self.add_item(rule.consequent, targets & self.sample_baskets(rule.probability))

    def build_frame(self) -> pl.DataFrame:
        line_codes = pl.Series(np.concatenate(self.line_codes)).unique().sort().to_numpy()
        basket_ids, item_ids = np.divmod(line_codes, self.products.height)
        quantities = np.where(item_ids == self.item_ids[FEE], 1, self.rng.geometric(0.8, len(line_codes)))
        # A return is never a basket's first line, so that every basket keeps a purchase.
        is_return = (self.rng.random(len(line_codes)) < 0.002) & (np.diff(basket_ids, prepend=-1) == 0)
        baskets = pl.DataFrame({"minute": self.minutes, "customer": self.customers}).select(
            receipt_id=pl.int_range(pl.len()) + self.start + 100_001,
            time=(pl.lit(START_TIME) + pl.duration(minutes="minute")).cast(pl.Datetime("ms")),
            store=pl.Series(list(STORE_WEIGHTS)).gather(self.stores),
            customer_id=pl.when(pl.col("customer") != NO_CUSTOMER).then(pl.format("C{}", pl.col("customer") + 1001)),
        )
        lines = baskets[basket_ids].hstack(self.products.drop("weight")[item_ids])
        quantity_column = pl.Series("quantity", np.where(is_return, -1, quantities), dtype=pl.Int32)
        return lines.insert_column(lines.width - 1, quantity_column)


def iter_receipt_chunks(
    basket_count: int = BASKET_COUNT,
    item_count: int = ITEM_COUNT,
    seed: int = SEED,
    mean_size: float = MEAN_BASKET_SIZE,
) -> Iterator[pl.DataFrame]:
    """Yield the receipt lines in time order, in frames of bounded size. `mean_size` is approximate."""
    products = build_catalogue(item_count, seed)
    for start in range(0, basket_count, BASKETS_PER_CHUNK):
        builder = _ChunkBuilder(products, start, min(start + BASKETS_PER_CHUNK, basket_count), basket_count, seed)
        builder.add_random_items(mean_size)
        builder.plant_rules()
        yield builder.build_frame()


def receipts(
    baskets: int = BASKET_COUNT, items: int = ITEM_COUNT, seed: int = SEED, size: float = MEAN_BASKET_SIZE
) -> pl.DataFrame:
    """Return the lines of `baskets` receipts, with `items` distinct products and about `size` lines a receipt."""
    return pl.concat(iter_receipt_chunks(baskets, items, seed, size))


def write(
    path: str | Path,
    baskets: int = BASKET_COUNT,
    items: int = ITEM_COUNT,
    seed: int = SEED,
    size: float = MEAN_BASKET_SIZE,
) -> int:
    """Write what `receipts` returns to a Parquet file, one chunk at a time. Return the number of lines."""
    line_count = 0
    schema = receipts(1).to_arrow().schema
    compression_level = 19 if baskets <= BASKET_COUNT else 1
    with pq.ParquetWriter(path, schema, compression="zstd", compression_level=compression_level) as writer:
        for chunk in iter_receipt_chunks(baskets, items, seed, size):
            writer.write_table(chunk.to_arrow())
            line_count += chunk.height
    return line_count


def main() -> None:
    parser = argparse.ArgumentParser(description="Write synthetic supermarket receipts to a Parquet file.")
    parser.add_argument("path")
    parser.add_argument("--baskets", type=int, default=BASKET_COUNT)
    parser.add_argument("--items", type=int, default=ITEM_COUNT)
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--size", type=float, default=MEAN_BASKET_SIZE, help="the approximate mean basket size")
    print(f"{write(**vars(parser.parse_args())):,} lines")


if __name__ == "__main__":
    main()
