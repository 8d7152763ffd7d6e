"""Public files, against their published counts."""

import polars as pl
import pytest

from basketui.errors import InputError
from basketui.job import Job
from tests.data.sample_files import load_with_options


@pytest.mark.parametrize(
    ("name", "options", "layout", "basket_count", "item_count"),
    [
        ("retail/groceries.csv", {}, "baskets", 9_835, 169),
        ("retail/BreadBasket_DMS.csv", {}, "long", 9_465, 94),
        ("retail/Groceries_dataset.csv", {}, "long", 14_963, 167),
        ("retail/Market_Basket_Optimisation.csv", {}, "baskets", 7_501, 119),
        ("retail/supermarket.arff", {}, "onehot", 4_627, None),
        ("fimi/mushroom.dat", {}, "baskets", 8_124, 119),
        ("fimi/retail.dat", {}, "baskets", 88_162, 16_470),
        ("tables/adult.csv", {}, "table", 32_561, None),
        ("tables/mushrooms.csv", {}, "table", 8_124, None),
        ("tables/titanic_train.csv", {}, "table", 891, None),
        ("wild/basket_analysis.csv", {}, "onehot", 999, 16),
        ("wild/basket_items.csv", {}, "list", 5, 6),
        ("wild/grocery_basket_str.csv", {}, "list", 9_835, 169),
        ("wild/Retail_Transactions_pylist.csv", {}, "list", 4_999, 81),
        ("wild/groceries - groceries.csv", {}, "baskets", 9_835, 169),
        ("wild/GroceryStoreDataSet.csv", {}, "baskets", 20, 11),
        ("wild/mercado_accents.csv", {}, "baskets", 10, 5),
        ("wild/mercado.csv", {}, "table", 10, None),
        ("wild/mercado.csv", {"true_value": "sim"}, "onehot", 10, 7),
        ("wild/dataset_group.csv", {}, "long", 1_139, 38),
        ("wild/data_transaksi.xlsx", {}, "long", 7, 6),
        ("wild/GoodsOrder.csv", {"encoding": "gbk"}, "long", 9_835, 169),
    ],
)
def test_public_file_opens(get_public_data, name, options, layout, basket_count, item_count):
    baskets = load_with_options(get_public_data(name), **options)
    assert (baskets.source.read_options.layout, len(baskets)) == (layout, basket_count)
    assert item_count is None or len(baskets.item_names) == item_count
    assert baskets.source.report.warnings == []


def test_non_utf8_text_error_names_the_encoding_option(get_public_data):
    with pytest.raises(InputError, match=r"not UTF-8.*--encoding"):
        load_with_options(get_public_data("wild/GoodsOrder.csv"))


def recount_pair(baskets, *keys):
    """Count the baskets with both items, with the first, and with the second, from the source."""
    ids = [baskets.find_item_id(key) for key in keys]
    pairs = baskets.source.read_basket_items(ids, Job())
    assert [pairs.filter(item=item).height for item in ids] == baskets.item_counts[ids].tolist()
    return pairs["basket"].is_duplicated().sum() // 2, *baskets.item_counts[ids]


def test_online_retail(get_public_data):
    baskets = load_with_options(get_public_data("retail/online_retail.parquet"))
    assert (len(baskets), len(baskets.item_names)) == (20_728, 3_829)
    assert recount_pair(baskets, "22386", "85099B") == (825, 1_218, 2_092)
    assert baskets.item_names[baskets.find_item_id("85099B")] == "JUMBO BAG RED RETROSPOT"


def test_online_retail_with_no_header(get_public_data, write_file):
    lines = pl.read_parquet(get_public_data("retail/online_retail.parquet")).head(30_000)
    with_header = load_with_options(lines)
    without_header = load_with_options(write_file(lines.write_csv(include_header=False)))
    assert without_header.items.equals(with_header.items)
    assert without_header.source.read_customers(Job()).to_list() == with_header.source.read_customers(Job()).to_list()


def test_complete_journey_by_category(get_public_data):
    products = get_public_data("retail/journey_products.parquet")
    baskets = load_with_options(
        get_public_data("retail/journey_transactions.parquet"), items=products, level="product_category"
    )
    assert len(baskets) == 155_518
    assert recount_pair(baskets, "PASTA SAUCE", "DRY NOODLES/PASTA") == (3_527, 6_454, 7_822)
