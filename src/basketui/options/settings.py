"""`Settings`: the source and every option value of one run, and their JSON form in the store."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from basketui.options import groups
from basketui.options.reading import ReadOptions
from basketui.options.types import OptionGroup, OptionValue, list_arguments


class CommandOptionGroup(OptionGroup):
    """Base class for a group that a command declares in its own module. It needs no field in `Settings`."""

    storage_key: ClassVar[str]


@dataclass(frozen=True)
class Settings:
    """The names of the group fields are keys in the store."""

    source: str | None = None  # A path or a glob, "-" for standard input, or None for a table in memory.
    reading: ReadOptions = field(default_factory=ReadOptions)
    thresholds: groups.Thresholds = field(default_factory=groups.Thresholds)
    itemsets: groups.ItemsetOptions = field(default_factory=groups.ItemsetOptions)
    miner: groups.MinerOptions = field(default_factory=groups.MinerOptions)
    resources: groups.ResourceOptions = field(default_factory=groups.ResourceOptions)
    selection: groups.SelectionOptions = field(default_factory=groups.SelectionOptions)
    pruning: groups.PruningOptions = field(default_factory=groups.PruningOptions)
    holdout: groups.HoldoutOptions = field(default_factory=groups.HoldoutOptions)
    findings: groups.FindingOptions = field(default_factory=groups.FindingOptions)
    check: groups.CheckOptions = field(default_factory=groups.CheckOptions)
    top: groups.TopKOptions = field(default_factory=groups.TopKOptions)
    contrast: groups.ContrastOptions = field(default_factory=groups.ContrastOptions)
    recommend: groups.RecommendOptions = field(default_factory=groups.RecommendOptions)
    sequences: groups.SequenceOptions = field(default_factory=groups.SequenceOptions)
    # Each `CommandOptionGroup` by storage key, as JSON values: the store has no access to the classes of commands.
    command_groups: Mapping[str, Mapping[str, OptionValue]] = field(default=frozendict(), hash=False)

    def get_group[Group: OptionGroup](self, group_type: type[Group]) -> Group:
        if issubclass(group_type, CommandOptionGroup):
            return group_type().with_known_options(self.command_groups.get(group_type.storage_key, {}))
        group: Group = vars(self)[_GROUP_FIELD_NAMES[group_type]]
        return group

    def with_group(self, group: OptionGroup) -> Self:
        """Return a copy in which `group` replaces the group of the same type."""
        if isinstance(group, CommandOptionGroup):
            return self._with_command_group(group.storage_key, group.get_non_defaults())
        changes: dict[str, Any] = {_GROUP_FIELD_NAMES[type(group)]: group}
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Mapping[str, OptionValue]]:
        """Return the non-default options of every group, as JSON values that `from_dict` accepts."""
        values = {name: self.get_group(group_type).get_non_defaults() for name, group_type in _GROUP_TYPES.items()}
        return {**values, **self.command_groups}

    @classmethod
    def from_dict(cls, source: str | None, stored_groups: Mapping[str, Mapping[str, OptionValue]]) -> Self:
        """Restore the output of `to_dict`. Unknown options, as another version may have stored, are ignored."""
        settings = cls(source)
        for name, values in stored_groups.items():
            if name in _GROUP_TYPES:
                settings = settings.with_group(_GROUP_TYPES[name]().with_known_options(values))
            else:
                settings = settings._with_command_group(name, values)
        return settings

    def _with_command_group(self, storage_key: str, values: Mapping[str, OptionValue]) -> Self:
        merged = {**self.command_groups, storage_key: values}
        # Empty groups are omitted, so that equal option values give equal settings.
        return replace(self, command_groups=frozendict({key: group for key, group in merged.items() if group}))


_GROUP_TYPES: Mapping[str, type[OptionGroup]] = {
    group_field.name: group_field.type
    for group_field in fields(Settings)
    if isinstance(group_field.type, type) and issubclass(group_field.type, OptionGroup)
}
_GROUP_FIELD_NAMES = {group_type: name for name, group_type in _GROUP_TYPES.items()}


def format_arguments(values: Mapping[str, object]) -> str:
    """Format option `values` as shell arguments, for a message. Options that are None are omitted."""
    options = {name: option for group in _GROUP_TYPES.values() for name, option in group.get_options().items()}
    serialized: dict[str, OptionValue] = {}
    for name, value in values.items():
        if value is None or value is False:
            continue
        option = options[name]
        # Two groups declare `algorithm`, with different choices, so a choice is not validated here.
        is_choice = bool(option.value_type.choices)
        serialized[name] = str(value) if is_choice else option.serialize_value(option.parse_value(name, value))
    return shlex.join(list_arguments(serialized))
