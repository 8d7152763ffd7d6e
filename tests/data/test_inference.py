"""Header, layout and role inference on realistic files, loaded without options."""

import random
from datetime import datetime, timedelta

import polars as pl
import pytest

from basketui.errors import AmbiguousError
from basketui.options.roles import LINE_ROLE_NAMES, ROLE_NAMES, RoleOptions
from tests.data.sample_files import list_basket_names, load_with_options

ITEM_NAMES = [
    "Milk",
    "Rye bread",
    "Butter",
    "Eggs",
    "Green tea",
    "Jam, plum",
    "Olive oil",
    "Rice",
    "Beans",
    "Coffee",
    "Sugar",
    "Red apples",
    "Soap",
    "Salt",
]


def generate_shop_lines(basket_count=150):
    """Generate lines with every kind of column that an export has."""
    rng = random.Random(1)
    lines = []
    for number in range(basket_count):
        timestamp = datetime(2024, 1, 10, 8) + timedelta(minutes=197 * number)
        person = rng.randrange(70)
        store = rng.randrange(3)
        basket_cells = {
            "order": 5000 + number, "text_order": f"#{5000 + number}", "nth": number % 9 + 1,
            "when": timestamp.isoformat(" "), "day": f"{timestamp:%d/%m/%Y}", "clock": f"{timestamp:%H:%M}",
            "day_number": number // 7, "person": 17000 + person * 3, "mail": f"c{person}@example.com",
            "store": store + 1, "town": ["North", "South", "West"][store], "paid": ["cash", "card"][number % 2],
        }  # fmt: skip
        for position, item in enumerate(rng.sample(range(len(ITEM_NAMES)), rng.randint(1, 5)), 1):
            line_cells = {
                "row": len(lines) + 1, "position": position, "code": 20011 + item * 37, "sku": f"SKU-{item * 7}",
                "name": ITEM_NAMES[item], "group": "ABC"[item % 3] + "-foods", "price": 0.99 + item * 0.35,
                "whole_price": 1500 + item % 9 * 500, "quantity": rng.choice([1, 1, 1, 2, 3, 6]),
                "flag": rng.randrange(2),
            }  # fmt: skip
            lines.append(basket_cells | line_cells)
    return pl.DataFrame(lines)


SHOP_LINES = generate_shop_lines()


def assert_baskets_match_lines(baskets, lines=SHOP_LINES, name_column="name"):
    """Assert that there is one basket for each `order` of `lines`, in any order, with the items in `name_column`."""
    orders = lines.group_by("order").agg(pl.col(name_column).cast(pl.String).sort())
    assert sorted(list_basket_names(baskets)) == sorted(orders[name_column].to_list())


# Each export is header:column pairs, then the column that should name the items.
EXPORTS = {
    "online retail II": "Invoice:order|StockCode:sku|Description:name|Quantity:quantity|InvoiceDate:when|Price:price|"
        "Customer ID:person|Country:town|name",
    "instacart": "order_id:order|product_id:code|add_to_cart_order:position|reordered:flag|code",
    "instacart joined": "user_id:person|order_number:nth|order_id:order|order_dow:store|product_id:code|"
        "add_to_cart_order:position|reordered:flag|product_name:name|aisle:group|name",
    "dunnhumby": "household_key:person|BASKET_ID:order|DAY:day_number|PRODUCT_ID:code|QUANTITY:quantity|"
        "SALES_VALUE:price|STORE_ID:store|code",
    "shopify": "Name:text_order|Email:mail|Financial Status:paid|Created at:when|Lineitem quantity:quantity|"
        "Lineitem name:name|Lineitem price:price|Lineitem sku:sku|Billing City:town|name",
    "olist": "order_id:order|order_item_id:position|product_id:sku|seller_id:store|shipping_limit_date:when|"
        "price:price|sku",
    "superstore": "Row ID:row|Order ID:text_order|Order Date:day|Ship Mode:paid|Customer ID:person|Customer Name:mail|"
        "Product ID:sku|Category:group|Product Name:name|Sales:price|Quantity:quantity|name",
    "pizza": "order_details_id:row|order_id:order|pizza_id:sku|quantity:quantity|order_date:day|order_time:clock|"
        "unit_price:price|pizza_category:group|pizza_name:name|name",
    "till": "Date:day|Time:clock|Category:group|Item:name|Qty:quantity|Gross Sales:price|Transaction ID:text_order|"
        "Location:town|name",
    "line ids": "transaction_id:row|receipt_no:order|item:name|name",
    "german": "Filiale:store|Bonnummer:order|Datum:day|Pos:position|Artikelnummer:code|Bezeichnung:name|"
        "Menge:quantity|Preis:price|name",
    "french": "date:day|time:clock|ticket_number:order|article:name|Quantity:quantity|unit_price:price|name",
    "finnish": "Rivi:row|Kuitti:order|Asiakas:person|Päivä:day|Tuote:name|Määrä:quantity|Hinta:price|name",
    "finnish with codes": "Kuitti:order|Tuotekoodi:code|Tuote:name|Ryhmä:group|Hinta:price|name",
    "whole prices": "Hóa đơn:order|Giá:whole_price|Hàng:name|name",
    "greek codes only": "Απόδειξη:order|Γραμμή:position|Κωδικός:code|Ποσότητα:quantity|code",
    "item first": "Tuote:name|Kuitti:order|name",
    "customer and time": "CustomerID:person|Timestamp:when|Product:name|name",
    "only a time": "Sold at:when|Product:name|Price:price|name",
}  # fmt: skip


def make_export(style, lines=SHOP_LINES):
    *pairs, name_column = EXPORTS[style].split("|")
    return lines.select(**dict(pair.split(":") for pair in pairs)), name_column


@pytest.mark.parametrize("style", EXPORTS)
def test_export_opens_with_no_options(load_text, style):
    frame, name_column = make_export(style)
    baskets = load_text(frame.write_csv())
    assert_baskets_match_lines(baskets, SHOP_LINES, name_column)
    assert baskets.source.report.warnings == []
    reloaded = load_with_options(baskets.source.file_paths[0], **baskets.source.read_options.get_non_defaults())
    assert list_basket_names(reloaded) == list_basket_names(baskets)


@pytest.mark.parametrize("style", EXPORTS)
def test_roles_are_inferred_from_values_without_a_header(load_text, style):
    frame, name_column = make_export(style)
    baskets = load_text(frame.write_csv(include_header=False, separator=";", decimal_comma=True))
    assert_baskets_match_lines(baskets, SHOP_LINES, name_column)


@pytest.mark.parametrize("style", ["online retail II", "instacart", "dunnhumby", "till", "item first", "finnish"])
@pytest.mark.parametrize("order", ["shuffled", "by item"])
def test_lines_may_come_in_any_order(style, order):
    lines = SHOP_LINES.sample(fraction=1, shuffle=True, seed=1) if order == "shuffled" else SHOP_LINES.sort("code")
    frame, name_column = make_export(style, lines)
    assert_baskets_match_lines(load_with_options(frame), SHOP_LINES, name_column)


def test_id_written_once_is_forward_filled(load_text):
    frame = SHOP_LINES.select(Receipt=pl.when(position=1).then("order"), Item="name")
    assert_baskets_match_lines(load_text(frame.write_csv()))


def test_lines_with_a_name_and_no_code_are_not_lost(load_text):
    frame, _ = make_export("shopify", SHOP_LINES.with_columns(sku=pl.when(pl.col("name") != "Milk").then("sku")))
    assert_baskets_match_lines(load_text(frame.write_csv()))


TEXTBOOK_BASKETS = [["bread", "milk"], ["beer", "bread", "eggs"], ["beer", "cola", "milk"], ["milk"]]


@pytest.mark.parametrize(
    "text",
    [
        'TID,Items\n1,"bread, milk"\n2,"bread, beer, eggs"\n3,"milk, beer, cola"\n4,milk\n',
        "TID,Items\n1,bread,milk\n2,bread,beer,eggs\n3,milk,beer,cola\n4,milk\n",
        "TID;Items\nT1;bread,milk\nT2;bread,beer,eggs\nT3;milk,beer,cola\nT4;milk\n",
        "TID,Items\nT1,bread;milk\nT2,bread;beer;eggs\nT3,milk;beer;cola\nT4,milk\n",
        "TID,Items\n1,bread milk\n2,bread beer eggs\n3,milk beer cola\n4,milk\n",
        "TID\tItems bought\nT100\t{bread, milk}\nT200\t{bread, beer, eggs}\nT300\t{milk, beer, cola}\nT400\t{milk}\n",
        "TID,Items\n1,{bread,milk}\n2,{bread,beer,eggs}\n3,{milk,beer,cola}\n4,{milk}\n",
        "T1,bread,milk\nT2,bread,beer,eggs\nT3,milk,beer,cola\nT4,milk\n",
        "1,bread,milk\n2,bread,beer,eggs\n3,milk,beer,cola\n4,milk\n",
        "2,bread,milk\n3,bread,beer,eggs\n3,milk,beer,cola\n1,milk\n",
        '1,"bread,milk"\n2,"bread,beer,eggs"\n3,"milk,beer,cola"\n4,milk\n',
        "1\tbread,milk\n2\tbread,beer,eggs\n3\tmilk,beer,cola\n4\tmilk\n",
        "T1: bread, milk\nT2: bread, beer, eggs\nT3: milk, beer, cola\nT4: milk\n",
        "bread, milk\nbread, beer, eggs\nmilk, beer, cola\nmilk",
        "bread milk\nbread beer eggs\nmilk beer cola\nmilk\n",
        "bread\tmilk\t\nbread\tbeer\teggs\nmilk\tbeer\tcola\nmilk\t\t\n",
        '"bread,milk"\n"bread,beer,eggs"\n"milk,beer,cola"\n"milk"\n',
        '"bread", "milk"\n"bread", "beer", "eggs"\n"milk", "beer", "cola"\n"milk"\n',
        "items\nbread,milk\nbread,beer,eggs\nmilk,beer,cola\nmilk\n",
        "items\nbread|milk\nbread|beer|eggs\nmilk|beer|cola\nmilk\n",
        "['bread', 'milk']\n['bread', 'beer', 'eggs']\n['milk', 'beer', 'cola']\n['milk']\n",
        '["bread","milk"]\n["bread","beer","eggs"]\n["milk","beer","cola"]\n["milk"]\n',
        '[["bread","milk"],\n["bread","beer","eggs"],["milk","beer","cola"],["milk"]]',
        "V1,V2,V3\nbread,milk,NA\nbread,beer,eggs\nmilk,beer,cola\nmilk,NA,NA\n",
        ",0,1,2\n0,bread,milk,\n1,bread,beer,eggs\n2,milk,beer,cola\n3,milk,,\n",
        "first,second,third\nbread,milk,\nbread,beer,eggs\nmilk,beer,cola\nmilk,,\n",
        "Date,Item1,Item2,Item3,Total\n2024-01-02,bread,milk,,3.5\n2024-01-02,bread,beer,eggs,4\n"
        "2024-01-03,milk,beer,cola,5\n2024-01-03,milk,,,1\n",
        "1 bread\n1 milk\n2 bread\n2 beer\n2 eggs\n3 milk\n3 beer\n3 cola\n4 milk\n",
        "A,bread\nA,milk\nB,bread\nB,beer\nB,eggs\nC,milk\nC,beer\nC,cola\nD,milk\n",
        "who,what\nAnn,bread\nAnn,milk\nBo,bread\nBo,beer\nBo,eggs\nCy,milk\nCy,beer\nCy,cola\nDi,milk\n",
        "bread,milk,beer,eggs,cola\n1,1,0,0,0\n1,0,1,1,0\n0,1,1,0,1\n0,1,0,0,0\n",
        "TID,bread,milk,beer,eggs,cola\n1,2,1,0,0,0\n2,1,0,6,12,0\n3,0,1,1,0,1\n4,0,3,0,0,0\nTotal,3,5,7,12,1\n",
        "bread,milk,beer,eggs,cola\nx,x,,,\nx,,x,x,\n,x,x,,x\n,x,,,\n",
        "InvoiceNo,bread,milk,beer,eggs,cola\n71,2.0,1.0,,,\n75,1.0,,6.0,12.0,\n76,,1.0,1.0,,1.0\n80,,3.0,,,\n",
        "Name,bread,milk,beer,eggs,cola\nAnn,Yes,Yes,No,No,No\nBo,Yes,No,Yes,Yes,No\nCy,No,Yes,Yes,No,Yes\n"
        "Di,No,Yes,No,No,No\n",
        "bread,milk,beer,eggs,cola\nt,t,?,?,?\nt,?,t,t,?\n?,t,t,?,t\n?,t,?,?,?\n",
        "bread,milk,beer,eggs,cola\nbread,milk,,,\nbread,,beer,eggs,\n,milk,beer,,cola\n,milk,,,\n",
        "@relation r\n@attribute bread {0,1}\n@attribute milk {0,1}\n@attribute beer {0,1}\n@attribute eggs {0,1}\n"
        "@attribute cola {0,1}\n"
        "@data\n{0 1,1 1}\n% a comment\n{0 1, 2 1, 3 1}\n{1 1,2 1,4 1}\n{1 1}\n",
        '{"id":1,"lines":[{"qty":1,"sku":"bread"},{"qty":1,"sku":"milk"}]}\n{"id":2,"lines":[{"sku":"bread"},{"sku":"beer"},{"sku":"eggs"}]}\n'
        '{"id":3,"lines":[{"sku":"milk"},{"sku":"beer"},{"sku":"cola"}]}\n{"id":4,"lines":[{"sku":"milk"}]}\n',
    ],
)  # fmt: skip
def test_textbook_example_in_common_text_formats(load_text, text):
    assert list_basket_names(load_text(text)) == TEXTBOOK_BASKETS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tea\noil\n", "tea/oil"),
        ("tea,jam\n", "jam tea"),
        ("tea,jam,\ntea,,\n", "jam tea/tea"),
        ("tea,tea,jam\ntea\n", "jam tea/tea"),
        ("tea,jam\n" * 3 + "tea\noil\n", "jam tea/" * 3 + "tea/oil"),
        ("tea,jam\n" * 12 + "oil,rye\n" * 12, "jam tea/" * 12 + "/".join(["oil rye"] * 12)),
        ("tea,jam\n" + "oil\n" * 20, "jam tea" + "/oil" * 20),
        ("a,b,c,d\n" * 2, "a b c d/a b c d"),
        ("i1,i2,i3\n" * 2, "i1 i2 i3/i1 i2 i3"),
        ("item1,item2\nitem3,item4\nitem3\n", "item1 item2/item3 item4/item3"),
        ("I1,I2,I5\nI2,I4\nI2,I3\n", "I1 I2 I5/I2 I4/I2 I3"),
        ("T100,I1,I2,I5\nT200,I2,I4\nT300,I2,I3\n", "I1 I2 I5/I2 I4/I2 I3"),
        ("x,y\nx,t\ny,t,f\n", "x y/t x/f t y"),
        ("1,2,3\n2,3\n3,4\n", "1 2 3/2 3/3 4"),
        ("1 3 4\n2 3 5\n1 2 3 5\n2 5\n", "1 3 4/2 3 5/1 2 3 5/2 5"),
        ("1 2 3\n1 2 4\n1 3 4\n2 3 4\n", "1 2 3/1 2 4/1 3 4/2 3 4"),
        ("0 1\n0 2\n1 2\n", "0 1/0 2/1 2"),
        ("# made by hand\n1  2\t3 \n\n2 3\n", "1 2 3/2 3"),
        ("1,10\n1,20\n2,10\n2,30\n3,20\n3,10\n", "10 20/10 30/10 20"),
        ("TID,Items\n1,1 3 4\n2,2 3 5\n3,2 5\n", "1 3 4/2 3 5/2 5"),
        ('TID,Items\n1,"1,3,4"\n2,"2,3,5"\n3,"2,5"\n', "1 3 4/2 3 5/2 5"),
        ("101,102,103\n1,0,1\n0,1,1\n", "101 103/102 103"),
        ("0,1,2\n1,0,1\n0,1,1\n", "0 2/1 2"),
        ("".join(f"milk,u{n}\n" for n in range(30)), "/".join(f"milk u{n}" for n in range(30))),
        ("order,item\n1,007\n1,7\n", "007 7"),
        ("order_id,item\n1,tea\n2,jam\n", "tea/jam"),
    ],
)
def test_tiny_file_has_no_false_header_or_id_column(load_text, text, expected):
    assert "/".join(map(" ".join, list_basket_names(load_text(text)))) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Temperature,Wind,Play\nWarm,Calm,Yes\nCold,Calm,Yes\nCold,Windy,No\nCold,Gale,No\nCold,Calm,No\n",
        "Day,Outlook,Wind,Play\nD1,Sunny,Weak,No\nD2,Sunny,Strong,No\nD3,Rain,Weak,Yes\nD4,Rain,Weak,Yes\n",
        "Class,Sex,Age,Survived\n"
        + "".join(f"{c},{s},Adult,{y}\n" for c in ("1st", "2nd") for s in "MF" for y in ("Yes", "No", "No")),
        "age,income,student,buys\n"
        + "".join(f"{20 + n // 3},{'LMH'[n % 3]},{'yn'[n % 2]},{'yn'[n % 5 > 1]}\n" for n in range(60)),
        "length,width,species\n" + "".join(f"{4 + n / 10},{n % 7 / 2},{'ab'[n // 20]}\n" for n in range(40)),
        "Customer ID,Age,Gender,Item Purchased,Season\n"
        + "".join(f"{n},{20 + n % 31},{'MF'[n % 2]},{ITEM_NAMES[n % 5]},{'WS'[n % 3 > 0]}\n" for n in range(60)),
        "q1,q2,q3\n" + "".join(f"{1 + n % 5},{1 + n * 3 % 4},{1 + n % 3}\n" for n in range(40)),
    ],
)  # fmt: skip
def test_attribute_table_is_not_read_as_long(load_text, text):
    baskets = load_text(text)
    assert (baskets.source.read_options.layout, len(baskets)) == ("table", text.count("\n") - 1)


def test_tied_roles_error_names_the_candidates_and_the_option(load_text):
    frame = SHOP_LINES.select(order_id="order", invoice_id=(pl.col("row") + 1) // 3, item="name")
    with pytest.raises(AmbiguousError, match=r"(order_id or invoice_id|invoice_id or order_id).*--basket") as raised:
        load_text(frame.write_csv())
    assert_baskets_match_lines(load_text(frame.write_csv(), **raised.value.choices["basket is order_id"]))


def test_restarting_ids_get_a_composite_key(load_text):
    lines = SHOP_LINES.with_columns(receipt=pl.col("order").rank("dense").over("store", "day"))
    text = lines.select("store", "day", "receipt", item="name").write_csv()
    baskets = load_text(text)
    assert_baskets_match_lines(baskets)
    assert "restarts" in baskets.source.report.warnings[0]
    with_given_key = load_text(text, basket="receipt")
    assert len(with_given_key) == lines["receipt"].n_unique()
    assert "--basket receipt --basket store --basket day" in with_given_key.source.report.warnings[0]


def test_order_that_ships_on_several_days_stays_one_basket(load_text):
    frame = SHOP_LINES.select("order", item="name", date=pl.format("2024-03-1{}", "position"))
    assert_baskets_match_lines(load_text(frame.write_csv()))


def test_transposed_table_and_single_item_baskets_give_warnings(load_text):
    assert "transpose" in load_text("item,T1,T2,T3\ntea,1,0,1\njam,0,1,1\n").source.report.warnings[0]
    assert "one item" in load_text("order,item\n1,tea\n2,jam\n3,tea\n").source.report.warnings[0]


def test_index_that_restarts_does_not_merge_rows(load_text):
    rows = "".join(f"{n % 2500},{n % 2},1\n" for n in range(5000))
    assert len(load_text(",tea,jam\n" + rows)) == 5000


def test_restart_is_found_far_past_the_first_rows():
    lines = pl.concat(SHOP_LINES.select(receipt=pl.col("order") + 150 * n, item="name") for n in range(10))
    two_stores = pl.concat(lines.with_columns(store=pl.lit(store)) for store in ("North", "South"))
    assert len(load_with_options(two_stores)) == 3000


def test_blank_customer_is_not_forward_filled(load_text):
    text = "customer,date,item\n1,2024-01-01,tea\n,2024-01-02,jam\n2,2024-01-03,tea\n,2024-01-04,oil\n"
    assert load_text(text).source.report.dropped == {"no basket id": 2}


def test_log_of_events_is_long(load_text):
    rows = "".join(f"{n // 5},2024-01-01 10:{n:02},{['home', 'cart', 'pay'][n % 3]}\n" for n in range(40))
    assert load_text("user_id,timestamp,page\n" + rows).item_names == ["cart", "home", "pay"]


def test_every_role_has_an_option_and_is_inferred(load_text):
    assert list(RoleOptions.get_options()) == ["layout", *ROLE_NAMES]
    options = load_text(make_export("online retail II")[0].write_csv()).source.read_options
    assert all(map(options.get_role_columns, ROLE_NAMES))
    assert options.find_column_roles("Invoice") == ["basket"]
    assert options.get_assigned_columns(LINE_ROLE_NAMES) == {"StockCode", "Description", "Quantity"}
