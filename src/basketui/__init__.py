"""Exact association rules, and a terminal application to explore them.

    import basketui

    baskets = basketui.load("receipts.parquet")
    basketui.find_rules(baskets, min_support=0.01, min_confidence=0.5)  # a polars DataFrame
    basketui.explore(baskets)

Keyword arguments are the command line's options, with underscores.
"""

from basketui.api import *  # noqa: F403
from basketui.api import __all__ as __all__
from basketui.errors import AmbiguousError, BasketuiError, InputError, OverBudgetError
from basketui.version import __version__ as __version__
lazy from basketui.data.baskets import Baskets

# No submodule may have one of these names, since importing it would replace the attribute.
__all__ = [*__all__, "AmbiguousError", "Baskets", "BasketuiError", "InputError", "OverBudgetError"]
