"""Set-up that the tests of rules and validation share. A rule is a pair of frozensets of item names."""

import random
from functools import cache

import numpy as np

from basketui.data.loader import load_source
from basketui.job import Job
from basketui.mining.miner import mine_frequent_itemsets
from basketui.options.groups import MinerOptions, Thresholds
from basketui.options.reading import ReadOptions
from basketui.rules.generation import generate_rules
from basketui.rules.rules import Rules

PLANTED_RULES = (("a", "b", 0.8), ("c", "d", 0.5), ("ef", "g", 0.95), ("h", "i", 0.2))


def load_baskets(source, **read_options):
    source = [sorted(basket) for basket in source] if isinstance(source, list) else source
    return load_source(source, ReadOptions().with_options(**read_options), Job())


load_cached = cache(load_baskets)


def mine_rules(baskets, **threshold_options):
    thresholds = Thresholds().with_options(**threshold_options)
    lattice = mine_frequent_itemsets(baskets, thresholds, MinerOptions(algorithm="apriori"), Job())
    return generate_rules(lattice, thresholds, Job())


def copy_without_lattice(rules):
    counts = rules.frame.select("count", "antecedent_count", "consequent_count").rows()
    return Rules.from_entries(rules.baskets, rules.to_entries(), counts)


def list_named_rules(rules):
    return [tuple(frozenset(rules.baskets.get_item_names(side)) for side in entry) for entry in rules.to_entries()]


def measure_by_rule(rules, measure):
    return dict(zip(list_named_rules(rules), rules.compute_measures([measure], Job()).to_series(), strict=True))


def make_rule(antecedent, consequent):
    return frozenset(antecedent.split(" + ")), frozenset(consequent.split(" + "))


def generate_baskets(seed, basket_count=400):
    """Return baskets with exponentially distributed sizes, in which `PLANTED_RULES` hold."""
    rng = random.Random(seed)
    baskets = []
    for _ in range(basket_count):
        basket = set(rng.sample("abcdefghijklmnop", min(16, 1 + int(rng.expovariate(1 / 3)))))
        for antecedent, consequent, probability in PLANTED_RULES:
            if rng.random() < 0.1:
                basket |= set(antecedent)
            if set(antecedent) <= basket and rng.random() < probability:
                basket.add(consequent)
        baskets.append(basket)
    return baskets


def shuffle_baskets(baskets, round_count=20):
    """Randomize by the Curveball algorithm, which keeps every basket's size and every item's count.

    Each round pairs up all baskets, and permutes the items that only one basket of a pair contains.
    """
    rng = np.random.default_rng(1)
    basket_ids = np.repeat(np.arange(len(baskets)), baskets.sizes)
    items = baskets.item_ids.astype(np.int64)
    for _ in range(round_count):
        pair_ids = (rng.permutation(len(baskets)) // 2)[basket_ids]
        keys = np.sort((pair_ids << 20 | items) << 24 | np.arange(len(items)))
        is_boundary = np.diff(keys >> 24, prepend=-1, append=-1) != 0
        unshared = keys[is_boundary[1:] & is_boundary[:-1]] & 0xFFFFFF
        permuted = np.sort((pair_ids[unshared] << 20 | rng.integers(1 << 20, size=len(unshared))) << 24 | unshared)
        items[unshared] = items[permuted & 0xFFFFFF]
    names = np.array(baskets.item_names, dtype=object)[items]
    return load_baskets([basket.tolist() for basket in np.split(names, baskets.offsets[1:-1])], exact_names=True)
