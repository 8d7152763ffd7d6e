"""Input files for the compatibility cases: the bundled samples, and synthetic files in every layout and format."""

import bz2
import gzip
import json
import random
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
from xlsxwriter import Workbook

ROOT = Path(__file__).parents[2]
PUBLIC_DATA_DIRECTORY = ROOT.parent / "shared" / "data"
STORE_DUMP = Path(__file__).with_name("store_format_1.sql")
DIRECTORY_PLACEHOLDER = "{input_directory}"

NAMES = "tea jam bread butter milk eggs rice beans soap oil salt pasta sauce gin tonic lime".split()
BASKETS = [["tea", "jam"], ["tea", "jam", "oil"], ["tea"], ["oil", "rice"], ["jam", "tea", "rice"], ["oil", "tea"]]
LINES = [(f"T{index}", item) for index, basket in enumerate(BASKETS, 1) for item in basket]
RECORDS = [{"basket": basket, "item": item} for basket, item in LINES]
ONEHOT_COLUMNS = ["tea", "jam", "oil", "rice"]


def format_long(separator):
    return "".join(f"{basket}{separator}{item}\n" for basket, item in [("basket", "item"), *LINES])


def format_onehot(true_value, false_value):
    rows = [[true_value if item in basket else false_value for item in ONEHOT_COLUMNS] for basket in BASKETS]
    return "".join(",".join(row) + "\n" for row in [ONEHOT_COLUMNS, *rows])


def format_jsonl(values):
    return "".join(json.dumps(value) + "\n" for value in values)


ARFF_HEADER = "@relation baskets\n@attribute tea {0,1}\n@attribute jam {0,1}\n@attribute oil {0,1}\n@data\n"

# Files that are read with no options.
TEXT_FILES = {
    "long.csv": format_long(","),
    "long.tsv": format_long("\t"),
    "semicolon.csv": format_long(";"),
    "bar.txt": format_long("|"),
    "colons.dat": format_long("::"),
    "markdown.md": "| basket | item |\n|---|---|\n" + "".join(f"| {basket} | {item} |\n" for basket, item in LINES),
    "title.csv": "\ufeffSales report\r\n\r\n" + format_long(",").replace("\n", ",\r\n"),
    "sparse_ids.csv": 'basket,item\n1,tea\n,jam\n2,tea\n,7" frame\n,jam\n3,oil\n,tea\n',
    "fimi.dat": "1 2 3\n1 2\n2 3 4\n1 2 4 5\n3\n",
    "baskets.csv": "".join(",".join(basket) + "\n" for basket in BASKETS),
    "padded.csv": "T1,tea,jam,\nT2,tea,jam,oil\nT3,tea,,\nT4,oil,rice,\n",
    "list.csv": "id,items\n" + "".join(f'T{index},"{basket}"\n' for index, basket in enumerate(BASKETS)),
    "list_counts.csv": 'id,items\nT1,"2 x tea, 1 x jam"\nT2,"1 x tea, 3 x oil"\nT3,"1 x jam, 1 x tea"\n',
    "onehot.csv": format_onehot("1", "0") + "0,0,0,0\n",
    "onehot_yes.csv": format_onehot("yes", "no"),
    "onehot_t.csv": format_onehot("t", "?"),
    "onehot_x.csv": format_onehot("x", ""),
    "onehot_words.csv": format_onehot("sim", "nao"),
    "attributes.csv": "Sex,Age,Class,Port,Survived\n"
    + "".join(
        f"{'female' if index % 3 else 'male'},{18 + index * 7 % 23},{['first', 'second', '?', 'NA'][index % 4]},"
        f"{['Cork', 'Brest', 'Dover'][index * index % 7 % 3]},{'yes' if index % 5 < 2 else 'no'}\n"
        for index in range(40)
    ),
    "records.jsonl": format_jsonl(RECORDS),
    "nested.jsonl": format_jsonl({"basket": basket, "product": {"sku": item}} for basket, item in LINES),
    "lists.jsonl": format_jsonl(BASKETS),
    "array.json": json.dumps(BASKETS),
    "wrapped.json": json.dumps({"data": RECORDS}),
    "mapping.json": json.dumps({f"T{index}": basket for index, basket in enumerate(BASKETS)}),
    "pandas.json": json.dumps({name: dict(enumerate(row[name] for row in RECORDS)) for name in ("basket", "item")}),
    "dense.arff": ARFF_HEADER + "1,1,0\n1,0,1\n1,1,1\n",
    "sparse.arff": ARFF_HEADER + "{0 1,1 1}\n{0 1,2 1}\n{1 1}\n",
    "spmf.txt": "# synthetic\n@ITEM=1=tea\n1 2 -1 3 -1 4 -1 -2\n1 -1 3 -1 2 4 -1 -2\n1 2 -1 4 -1 3 -1 -2\n"
    "2 -1 1 -1 3 -1 4 -1 -2\n",
    "spmf_times.txt": "<1> 1 -1 <3> 2 -1 <12> 3 -1 -2\n<2> 1 -1 <9> 2 -1 <10> 3 -1 -2\n",
    "unclean.csv": "basket,item,quantity\n1,Tea,1\n1,jam,2\n1,NA,1\n2,tea ,1\n2,jam,(3)\n2,007,1\n3,Tea,1\n3,7,1\n"
    "3,7.0,1\n3,oil,0\n4,café,1\n4,cafe\u0301,1\n4,=SUM(A1),1\n4,jam,3-\n",
}

# Files that need an option, or are invalid.
OTHER_TEXT_FILES = {
    "products.csv": "product_code,description,aisle,division\n"
    + "".join(
        f"P{index:02},{name},{['Other', 'Fresh', 'Other', 'Dry'][index % 4]},{['Food', 'Home'][index % 4 // 2]}\n"
        for index, name in enumerate(NAMES[:-1])
    ),
    "dates.csv": "customer,date,clock,item\n"
    + "".join(
        f"{customer},01/02/03,09:00,tea\n{customer},02/01/04,10:00,jam\n{customer},02/01/04,12:30,oil\n"
        f"{customer},03/01/02,11:00,rice\n"
        for customer in "ABC"
    ),
    "restart.csv": "store,number,item\nA,1,tea\nA,1,jam\nA,2,tea\nB,1,oil\nB,1,tea\nB,2,jam\nB,2,tea\n",
    "hash.txt": format_long("#"),
    "ragged.csv": format_long(",") * 3 + "T9,tea,extra,cells\n",
    "dense.dat": (" ".join(map(str, range(1, 15))) + "\n") * 3 + "1 2\n2 3 4\n",
    "empty.csv": "",
}

BINARY_SOURCES = ["long.csv.gz", "long.parquet", "long.arrow", "list.parquet", "partitioned", "parts/*.csv"]


def generate_shop():
    """600 synthetic baskets with three planted pairs. Only `Random.random` is stable between Python versions."""
    draw, rows = random.Random(1).random, []
    for basket in range(600):
        time = datetime(2024, 1, 1, 8) + timedelta(days=basket // 5, minutes=int(draw() * 5) * 35, seconds=basket % 5)
        customer, store = int(draw() * 45), ["North", "South", "Web"][int(draw() * 3)]
        items = {index for index in range(len(NAMES)) if draw() < 0.28 - index * 0.013}
        items |= {second for first, second in [(0, 1), (11, 12), (13, 14)] if first in items and draw() < 0.7}
        if store == "Web" and draw() < 0.6:
            items.add(8)
        rows += [
            {
                "receipt_id": 1000 + basket,
                "time": time,
                "store": store,
                "customer_id": f"C{customer}" if customer < 40 else None,
                "product_code": f"P{index:02}",
                "product_name": NAMES[index],
                "category": f"group {index // 3}",
                "quantity": -1 if draw() < 0.02 else 1,
            }
            for index in sorted(items)
        ]
    return pl.DataFrame(rows)


def write_inputs(directory):
    for name in ("receipts.parquet", "ten_baskets.csv", "weather.csv"):
        shutil.copy(ROOT / "sample_data" / name, directory)
    for name, text in (TEXT_FILES | OTHER_TEXT_FILES).items():
        (directory / name).write_bytes(text.encode())
    (directory / "long.csv.gz").write_bytes(gzip.compress(format_long(",").encode()))
    (directory / "long.csv.bz2").write_bytes(bz2.compress(format_long(",").encode()))
    (directory / "latin1.csv").write_bytes(format_long(",").replace("tea", "thé").encode("latin-1"))

    lines = pl.DataFrame(RECORDS)
    lines.write_parquet(directory / "long.parquet")
    lines.write_ipc(directory / "long.arrow")
    pl.DataFrame({"items": BASKETS}).write_parquet(directory / "list.parquet")
    (directory / "parts").mkdir()
    for index, part in enumerate([lines[:6], lines[6:].select("item", "basket")]):
        part.write_csv(directory / "parts" / f"{index}.csv")
        (partition := directory / "partitioned" / f"region=r{index}").mkdir(parents=True)
        part.select("basket", "item").write_parquet(partition / "part.parquet")

    with Workbook(directory / "workbook.xlsx") as workbook:
        for name, text in {"Lines": format_long(","), "Matrix": format_onehot("sim", "nao")}.items():
            sheet = workbook.add_worksheet(name)
            for index, line in enumerate(text.splitlines()):
                sheet.write_row(index, 0, line.split(","))

    shop = generate_shop()
    shop.write_csv(directory / "shop.csv", datetime_format="%Y-%m-%d %H:%M:%S")
    text = shop.write_csv(separator=";", datetime_format="%d/%m/%Y %H:%M")
    (directory / "export.csv").write_bytes(f"Café export\n{text}".encode("latin-1"))


def restore_store(data_home, input_directory):
    """Create the release's store under `data_home` (XDG_DATA_HOME), with its source paths in `input_directory`."""
    path = data_home / "basketui" / "marks.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    escaped_directory = str(input_directory.resolve()).replace("'", "''")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.executescript(STORE_DUMP.read_text("utf-8").replace(DIRECTORY_PLACEHOLDER, escaped_directory))
    return path
