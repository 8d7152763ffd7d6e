"""The roles that a source column can have, and the options that assign them.

To add a role, add its entry and its field here, its header keywords in data/inference/keywords.py, and its inference in
data/inference/roles.py. Everything else iterates over `ROLES`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from basketui.options.types import COLUMN_TYPE, OptionGroup, define_choice_type, define_option

LAYOUT_NAMES = ("long", "baskets", "list", "onehot", "table", "spmf")
NO_COLUMN = ""  # the option value that assigns a role to no column, which turns off its inference


@dataclass(frozen=True)
class Role:
    name: str
    description: str
    repeat_help: str = ""  # How several columns combine. Empty for a role that takes one column.
    is_required: bool = False  # whether the long layout needs a column with this role
    is_per_line: bool = False  # whether the column describes one line, as opposed to a whole basket

    @property
    def is_repeatable(self) -> bool:
        return bool(self.repeat_help)


ROLES = (
    Role("basket", "The column that identifies a basket", "Repeat for a composite key.", is_required=True),
    Role("item", "The column that identifies an item", is_required=True, is_per_line=True),
    Role("label", "The column that describes an item", is_per_line=True),
    Role("customer", "The column that identifies a customer"),
    Role("time", "The column with the date or time", "Repeat for date and time."),
    Role("quantity", "The column with the quantity bought", is_per_line=True),
)
ROLE_NAMES = tuple(role.name for role in ROLES)
LINE_ROLE_NAMES = tuple(role.name for role in ROLES if role.is_per_line)


def _define_role_option(name: str) -> Any:
    role = ROLES[ROLE_NAMES.index(name)]
    help_text = f"{role.description}. {role.repeat_help}".rstrip()
    return define_option(COLUMN_TYPE, help_text, is_repeatable=role.is_repeatable)


@dataclass(frozen=True)
class RoleOptions(OptionGroup):
    """The layout of a source and the columns of each role. An option that is not given is inferred."""

    layout: str | None = define_option(define_choice_type(*LAYOUT_NAMES), "How the source stores its baskets.")
    basket: tuple[str, ...] = _define_role_option("basket")
    item: str | None = _define_role_option("item")
    label: str | None = _define_role_option("label")
    customer: str | None = _define_role_option("customer")
    time: tuple[str, ...] = _define_role_option("time")
    quantity: str | None = _define_role_option("quantity")

    def get_role_columns(self, role_name: str) -> list[str]:
        """Return the columns that have the role, without `NO_COLUMN`."""
        value = getattr(self, role_name)
        columns = value if isinstance(value, tuple) else [value]
        return [column for column in columns if column]

    def get_assigned_columns(self, role_names: Iterable[str] = ROLE_NAMES) -> set[str]:
        """Return the columns that have any of the roles."""
        return {column for role_name in role_names for column in self.get_role_columns(role_name)}

    def find_column_roles(self, column: str) -> list[str]:
        """Return the names of the roles that `column` has."""
        return [role_name for role_name in ROLE_NAMES if column in self.get_role_columns(role_name)]
