"""Write store_format_1.sql and store_keys.json by running the application of commit 652d1e7 through Pilot.

From the project root, with an interpreter that has that commit installed:

    RELEASE_PYTHON -m tests.compatibility.record_store

This script imports internal modules of that commit, so it runs with no other version. No test imports it.
"""

import asyncio
import json
import os
import re
import sqlite3
from contextlib import asynccontextmanager, chdir, closing
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.compatibility.inputs import DIRECTORY_PLACEHOLDER, STORE_DUMP, write_inputs
from tests.compatibility.runner import STORE_KEYS, list_stored_keys

Application = import_module("basketui.tui.app").Basketui
Settings = import_module("basketui.settings").Settings
VIEWS = import_module("basketui.explorer.views").VIEWS

RECEIPTS_OPTIONS = {
    "without": ["Delivery fee"],
    "max_basket_size": 40,
    "where": "price > 0",
    "min_support": "0.5%",
    "min_confidence": "10%",
    "min_lift": 1.2,
    "max_length": 3,
    "algorithm": "apriori",
    "filter": "-saffron lift>2",
    "marked": "none",
    "collection": "default",
    "sort": "lift",
    "reverse": True,
    "measures": ["jaccard"],
    "non_redundant": True,
    "significant": True,
    "holdout": "25%",
    "holds": True,
    "seed": 7,
    "min_adjusted_lift": 1.25,
    "keep_chance": True,
    "all_directions": True,
    "unfolded": True,
    "complements": True,
}
EXPORT_OPTIONS = {
    "layout": "long",
    "basket": ["receipt_id"],
    "item": "product_code",
    "label": "product_name",
    "customer": "customer_id",
    "time": ["time"],
    "quantity": "",
    "separator": ";",
    "header": "yes",
    "skip_rows": 1,
    "items": "products.csv",
    "level": "aisle",
    "keep_apart": True,
    "date_order": "dmy",
    "encoding": "latin-1",
    "keep_returns": True,
    "keep_missing": True,
    "exact_names": True,
}


class Driver:
    def __init__(self, pilot):
        self.pilot, self.explorer = pilot, pilot.app.explorer

    async def wait_until_idle(self):
        idle_count = 0
        async with asyncio.timeout(25):
            while idle_count < 3:
                await self.pilot.pause(0.01)
                is_busy = self.explorer.baskets is None or any(lane.busy for lane in self.explorer.owner.lanes)
                idle_count = 0 if is_busy else idle_count + 1
                errors = self.explorer.load_error, self.explorer.problem, self.explorer.browser.error
                if error := self.pilot.app.crash or next(filter(None, errors), None):
                    raise error

    async def press_keys(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.wait_until_idle()

    async def switch_view(self, title, **options):
        self.explorer.switch(VIEWS[title], **options)
        await self.wait_until_idle()

    async def mark_rows(self, keys, note):
        """Write `note` on the first row, then press one mark key for each row from the first."""
        await self.press_keys("g")
        assert self.explorer.browser.entry, f"No row for the note {note!r}"
        self.explorer.marking(self.explorer.baskets).note(self.explorer.browser.entry, note)
        await self.press_keys(*keys)

    async def add_column(self, name):
        await self.press_keys("C", *name, "enter", "escape")

    async def confirm_roles(self):
        self.explorer.confirm_roles()
        await self.wait_until_idle()


@asynccontextmanager
async def open_application(source, **options):
    async with Application(Settings.of("explore", source, options)).run_test(size=(100, 30)) as pilot:
        driver = Driver(pilot)
        await driver.wait_until_idle()
        yield driver
    await asyncio.sleep(0.3)  # The last write to the store runs in a thread.


async def populate_store():
    async with open_application("receipts.parquet", level="department", min_support="5%") as driver:
        await driver.mark_rows("a", "category level")
    async with open_application("receipts.parquet", layout="long", collection="Été '25") as driver:
        await driver.switch_view("Findings")
        await driver.mark_rows("xa", "second collection")
        await driver.switch_view("Findings", collection="default")
        await driver.mark_rows("aax*", 'Café "bundle" – it\'s 20% off; 日本語 🛒 \\ end')
        await driver.switch_view("Rules", min_support="1%", filter="then:basil")
        await driver.mark_rows("", "note without a mark")
        await driver.switch_view("Itemsets", min_support="1%", filter="size>1")
        await driver.mark_rows("ax", "itemset note")
        await driver.switch_view("What next", min_count=100, max_length=2)
        await driver.mark_rows("ax", "sequence rule note")
        await driver.switch_view("Sequences", filter="steps>1")
        await driver.mark_rows("ax", "sequence note")
        await driver.switch_view("Contrast", by="store", max_length=1)
        await driver.mark_rows("ax", "contrast set note")
        await driver.switch_view("Outcome", by="store", class_weight="Online=1", min_support="5%", max_length=1)
        await driver.mark_rows("ax", "treatment note")
        await driver.confirm_roles()
    async with open_application("receipts.parquet", **RECEIPTS_OPTIONS) as driver:
        await driver.add_column("cosine")
        await driver.switch_view("Findings", sort="lift", reverse=True, measures=["jaccard"])
        await driver.add_column("zhang")
    async with open_application("export.csv", **EXPORT_OPTIONS) as driver:
        await driver.confirm_roles()
        options = {"visit": "hour", "min_gap": "2h", "max_gap": "2d", "algorithm": "spade", "verify": True}
        await driver.switch_view("What next", min_count=10, max_length=2, **options)
    async with open_application("workbook.xlsx", sheet="Matrix", true_value="sim", min_count=1) as driver:
        await driver.confirm_roles()
        await driver.switch_view("Itemsets", kind="closed")
    async with open_application("ten_baskets.csv", min_count=2, max_length="any", max_consequent=2) as driver:
        await driver.mark_rows("a", "another data set")
        await driver.add_column("cosine")
    async with open_application("spmf.txt", min_count=2) as driver:
        await driver.switch_view("Sequences", kind="maximal")


def dump_store(connection, input_directory):
    lines = ["-- Written by record_store.py with commit 652d1e7, from synthetic data. Do not edit."]
    for name in ("application_id", "user_version"):
        lines.append(f"PRAGMA {name} = {connection.execute(f'PRAGMA {name}').fetchone()[0]};")
    text = "\n".join([*lines, *connection.iterdump(), ""])
    text = re.sub(r"X'([0-9A-F]+)'", lambda match: f"CAST('{bytes.fromhex(match[1]).decode()}' AS BLOB)", text)
    return text.replace(str(input_directory), DIRECTORY_PLACEHOLDER)


def main():
    with TemporaryDirectory() as name, chdir(name):
        directory = Path(name).resolve()
        os.environ.update({f"XDG_{kind}_HOME": str(directory / kind) for kind in ("DATA", "STATE", "CONFIG")})
        write_inputs(directory)
        asyncio.run(populate_store())
        with closing(sqlite3.connect(directory / "DATA" / "basketui" / "marks.sqlite")) as connection:
            STORE_DUMP.write_text(dump_store(connection, directory), "utf-8")
            STORE_KEYS.write_text(json.dumps(list_stored_keys(connection), indent=1) + "\n")


if __name__ == "__main__":
    main()
