"""An independent recount of a rule from the source lines, which uses no structure that a miner built."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from basketui.arrays import BoolArray, Int64Array
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.job import Job
from basketui.results import Entry
from basketui.rules.rules import Rules


@dataclass(frozen=True)
class RuleRecount:
    basket_ids_by_cell: dict[str, Int64Array]
    """The cells of the 2×2 table are "both", "if_only", "then_only" and "neither"."""
    rules: Rules  # the rule as one row, with the recounted values


def recount_rule(baskets: Baskets, rule: Entry, job: Job) -> RuleRecount:
    """Recount `rule`. An itemset is treated as a rule with an empty consequent, so its baskets are in "both"."""
    antecedent = rule[0]
    consequent = rule[1] if len(rule) > 1 else ()
    lines = baskets.source.read_basket_items([*antecedent, *consequent], job).unique()

    def match_baskets(items: tuple[int, ...]) -> BoolArray:
        basket_ids = lines.filter(lines["item"].is_in(items))["basket"].to_numpy()
        return np.asarray(np.bincount(basket_ids, minlength=len(baskets)) == len(items))

    has_antecedent, has_consequent = match_baskets(antecedent), match_baskets(consequent)
    cells = {
        "both": np.flatnonzero(has_antecedent & has_consequent),
        "if_only": np.flatnonzero(has_antecedent & ~has_consequent),
        "then_only": np.flatnonzero(~has_antecedent & has_consequent),
        "neither": np.flatnonzero(~has_antecedent & ~has_consequent),
    }
    counts = (len(cells["both"]), int(has_antecedent.sum()), int(has_consequent.sum()))
    return RuleRecount(cells, Rules.from_entries(baskets, [(antecedent, consequent)], [counts]))


def resolve_rule_items(baskets: Baskets, antecedent: Sequence[str], consequent: Sequence[str]) -> Entry:
    """Return the item ids of a rule whose items are given by key or name."""
    if not antecedent or not consequent:
        raise InputError("A rule needs an item on each side, as in --if bread --then butter.")
    antecedent_ids = {baskets.find_item_id(name) for name in antecedent}
    consequent_ids = {baskets.find_item_id(name) for name in consequent}
    if shared_ids := antecedent_ids & consequent_ids:
        raise InputError(f'"{baskets.item_names[min(shared_ids)]}" is on both sides of the rule. Remove it from one.')
    return tuple(sorted(antecedent_ids)), tuple(sorted(consequent_ids))
