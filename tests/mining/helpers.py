import random

import numpy as np

from basketui.data.loader import load_source
from basketui.job import Job
from basketui.mining.miner import mine_lattice
from basketui.options.reading import ReadOptions
from basketui.options.types import UNLIMITED_LENGTH


def load_lists(lists):
    return load_source([sorted(basket) for basket in lists], ReadOptions(), Job())


def mine_with_apriori(baskets, min_count, max_length=UNLIMITED_LENGTH, job=None):
    return mine_lattice(baskets, "apriori", min_count, max_length, job or Job())


def list_name_sets(itemsets):
    return [frozenset(itemsets.baskets.get_item_names(items)) for (items,) in itemsets.to_entries()]


def to_count_dict(itemsets):
    """Map each row's set of names to its count, checking that no itemset is listed twice."""
    name_sets = list_name_sets(itemsets)
    assert len(set(name_sets)) == len(name_sets)
    return dict(zip(name_sets, itemsets.frame["count"], strict=True))


def generate_skewed_lists(seed, basket_count=400, item_count=300):
    """Mostly small baskets, a few huge or empty ones, and items from very frequent to very rare."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 1, 2, 4, 7, 90], basket_count, p=[0.03, 0.1, 0.2, 0.3, 0.32, 0.05])
    return [{f"i{item}" for item in (rng.random(size) ** 3 * item_count).astype(int)} for size in sizes]


def generate_dense_baskets():
    """400 baskets over 22 items, each of which is in 40% to 80% of them."""
    rng = random.Random(3)
    return load_lists([f"i{item}" for item in range(22) if rng.random() < 0.4 + item / 50] for _ in range(400))
