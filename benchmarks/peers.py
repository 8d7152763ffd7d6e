"""Adapters that give each miner one interface: load a FIMI file, mine it, and list (size, count) for each row.

Each library is imported lazily, so that a process loads only the one that it times.
"""

import resource
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

lazy import efficient_apriori
lazy import fim
lazy import numpy as np
lazy import pandas as pd
lazy import psutil
lazy import rusket
lazy from mlxtend import frequent_patterns
lazy from scipy.sparse import csr_matrix

from benchmarks.harness import time_function
lazy import basketui

MIN_CONFIDENCE = 0.5
INEXACT_MIN_CONFIDENCE = MIN_CONFIDENCE - 1e-9
"""For the libraries that compare floats."""
UNLIMITED_LENGTH = 99


class Checksum(NamedTuple):
    """Sums over a result on which all miners must agree."""

    row_count: int
    count_sum: int
    size_weighted_count_sum: int


def read_baskets(path):
    with Path(path).open() as file:
        return [line.split() for line in file]


def read_onehot_matrix(path):
    baskets = read_baskets(path)
    items = np.array([int(item) for basket in baskets for item in basket], np.int32)
    return csr_matrix((np.ones(len(items), bool), items, np.cumsum([0, *map(len, baskets)])))


def to_inexact_support(min_count, basket_count):
    """Return a support that selects `min_count` whichever way a library rounds."""
    return (min_count - 0.5) / basket_count


class Basketui:
    algorithms = ("auto",)
    tasks = ("frequent", "rules", "closed", "maximal")

    def __init__(self, path):
        self.baskets = basketui.load(path)
        self.basket_count = len(self.baskets)
        basketui.find_rules([list("abcdefghijklmn")], min_count=1)  # resolve lazy imports before the timing

    def run_task(self, task, min_count, algorithm):
        options = {"min_count": min_count, "algorithm": algorithm}
        if task == "rules":
            return basketui.find_rules(self.baskets, min_confidence=MIN_CONFIDENCE, **options)
        return basketui.find_itemsets(self.baskets, kind=task, **options)

    def iter_rows(self, task, result):
        """Yield the size of each itemset or antecedent, and the row's count."""
        sizes = result.to_series().list.len()
        return zip(sizes.to_numpy().tolist(), result["count"].to_numpy().tolist(), strict=True)


class PyFIM:
    algorithms = ("fpgrowth", "eclat")
    tasks = Basketui.tasks

    def __init__(self, path):
        self.miners = {"fpgrowth": fim.fpgrowth, "eclat": fim.eclat}
        self.baskets = read_baskets(path)
        self.basket_count = len(self.baskets)

    def run_task(self, task, min_count, algorithm):
        target = {"frequent": "s", "rules": "r", "closed": "c", "maximal": "m"}[task]
        options = {"target": target, "supp": -min_count}
        if task == "rules":
            options |= {"conf": 100 * MIN_CONFIDENCE, "zmin": 2, "mode": "o", "report": "acl"}
        return self.miners[algorithm](self.baskets, **options)

    def iter_rows(self, task, result):
        if task == "rules":
            return ((len(antecedent), count) for _, antecedent, count, *_ in result)
        return ((len(itemset), count) for itemset, count in result)


class Rusket:
    algorithms = ("fpgrowth", "eclat")
    tasks = ("frequent", "rules")

    def __init__(self, path):
        self.library = rusket
        self.baskets = read_onehot_matrix(path)
        self.basket_count = self.baskets.shape[0]
        self.mine_itemsets(1.0, "fpgrowth")  # rusket imports pandas and pyarrow on its first call

    def mine_itemsets(self, min_support, algorithm):
        return self.library.mine(self.baskets, min_support, method=algorithm)

    def run_task(self, task, min_count, algorithm):
        itemsets = self.mine_itemsets(to_inexact_support(min_count, self.basket_count), algorithm)
        if task == "frequent":
            return itemsets
        measures = ["support", "confidence", "lift", "leverage", "conviction"]
        return self.library.association_rules(
            itemsets, self.basket_count, min_threshold=INEXACT_MIN_CONFIDENCE, return_metrics=measures
        )

    def iter_rows(self, task, result):
        if task == "rules":
            result = result[result["consequents"].map(len) == 1]
        itemsets = result["antecedents" if task == "rules" else "itemsets"]
        sizes = itemsets.map(len) if itemsets.dtype == object else itemsets.list.len()
        counts = (result["support"] * self.basket_count).round().astype(int)
        return zip(sizes.tolist(), counts.tolist(), strict=True)


class Mlxtend(Rusket):
    algorithms = ("fpgrowth",)

    def __init__(self, path):
        self.library = frequent_patterns
        self.baskets = pd.DataFrame.sparse.from_spmatrix(read_onehot_matrix(path))
        self.basket_count = len(self.baskets)

    def mine_itemsets(self, min_support, algorithm):
        return self.library.fpgrowth(self.baskets, min_support)


class EfficientApriori:
    algorithms = ("apriori",)
    tasks = Rusket.tasks

    def __init__(self, path):
        self.library = efficient_apriori
        self.baskets = [tuple(basket) for basket in read_baskets(path)]
        self.basket_count = len(self.baskets)

    def run_task(self, task, min_count, algorithm):
        min_support = to_inexact_support(min_count, self.basket_count)
        if task == "rules":
            _, rules = self.library.apriori(self.baskets, min_support, INEXACT_MIN_CONFIDENCE, UNLIMITED_LENGTH)
            return rules
        levels, _ = self.library.itemsets_from_transactions(self.baskets, min_support, UNLIMITED_LENGTH)
        return levels

    def iter_rows(self, task, result):
        if task == "rules":
            return ((len(rule.lhs), rule.count_full) for rule in result if len(rule.rhs) == 1)
        return ((size, count) for size, level in result.items() for count in level.values())


PEERS = {"PyFIM": PyFIM, "rusket": Rusket, "mlxtend": Mlxtend, "efficient-apriori": EfficientApriori}


def time_miner(adapter_class, path, task, min_count, algorithm):
    """Time one miner in this process. The timing's result is a `Checksum`."""
    warnings.simplefilter("ignore")
    memory_limit = psutil.virtual_memory().available * 3 // 4
    resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    adapter = adapter_class(path)
    timing = time_function(lambda: adapter.run_task(task, min_count, algorithm))
    row_count = count_sum = size_weighted_count_sum = 0
    for size, count in adapter.iter_rows(task, timing.result):
        if count < adapter.basket_count:  # PyFIM omits the itemsets that are in every basket
            row_count += 1
            count_sum += count
            size_weighted_count_sum += size * count
    return timing._replace(result=Checksum(row_count, count_sum, size_weighted_count_sum))


def write_pyfim_rules(input_path, min_count, output_path):
    """PyFIM's file-to-file job, run as `python -m benchmarks.peers INPUT MIN_COUNT OUTPUT`."""
    with Path(output_path).open("w") as output:
        for consequent, antecedent, *measures in PyFIM(input_path).run_task("rules", int(min_count), "fpgrowth"):
            output.write(f"{' + '.join(antecedent)},{consequent},{','.join(map(str, measures))}\n")


if __name__ == "__main__":
    write_pyfim_rules(*sys.argv[1:])
