"""Shortcuts for loading and mining sequences, and for converting the results to the oracle's form."""

import polars as pl

from basketui.commands.frequent_patterns import SEQUENCES_COMMAND
from basketui.job import Job
from basketui.options.settings import Settings
from basketui.sequences.database import load_sequences
from basketui.sequences.patterns import mine_sequences


def load_test_sequences(source, **options):
    """Load `source`. A frame has the columns customer, time and item, unless `options` says otherwise."""
    if isinstance(source, pl.DataFrame):
        roles = {"layout": "long", "customer": "customer", "time": "time", "item": "item"}
        options = {**roles, "basket": ["customer", "time"], **options}
    return load_sequences(source, SEQUENCES_COMMAND.update_settings(Settings(), **options), Job())


def load_database(database):
    """Load an oracle database. The sequence at index `i` gets the label `c{i}`."""
    lines = [
        (f"c{index}", time, item) for index, visits in enumerate(database) for time, items in visits for item in items
    ]
    return load_test_sequences(pl.DataFrame(lines, ["customer", "time", "item"], orient="row"))


def mine_patterns(sequences, job=None, **options):
    settings = SEQUENCES_COMMAND.update_settings(Settings(), **options)
    return mine_sequences(sequences, settings.thresholds, settings.sequences, settings.itemsets.kind, job or Job())


def mine_counts(sequences, **options):
    return get_counts(mine_patterns(sequences, **options))


def get_counts(patterns):
    """Return the count of each pattern of names, in row order."""
    rows = patterns.to_table([], Job()).select("sequence", "count").rows()
    counts = {tuple(map(tuple, steps)): count for steps, count in rows}
    assert len(counts) == len(rows)
    return counts


def get_step_names(baskets, entry):
    return tuple(tuple(baskets.get_item_names(step)) for step in entry)
