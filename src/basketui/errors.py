"""The exceptions that end a run early. Any other exception is an internal error."""

from collections.abc import Mapping, Sequence
from typing import Self


class BasketuiError(Exception):
    """An error with a message for the user: what is wrong, where, and what to try.

    `option` names the read option that the message suggests changing, such as "encoding", if there is one.
    """

    exit_code = 2

    def __init__(self, message: str, *, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class InputError(BasketuiError, ValueError):
    """A file or an option is invalid."""


class AmbiguousError(InputError):
    """The source can be read in several ways, and the user must choose one.

    `choices` maps a description of each way to the read options that select it.
    """

    def __init__(
        self, message: str, choices: Mapping[str, Mapping[str, object]] | None = None, *, option: str | None = None
    ) -> None:
        super().__init__(message, option=option)
        self.choices = dict(choices or {})


class OverBudgetError(BasketuiError, MemoryError):
    """The result would exceed the memory budget.

    `ways_out` lists suggested settings as (description, options), such as `("support 12% = 384", {"min_count": 384})`.
    """

    exit_code = 3

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        """Bypass `MemoryError.__new__`, which rejects this class when the unpickler that Dask installs calls it."""
        return Exception.__new__(cls, *args)

    def __init__(self, message: str, ways_out: Sequence[tuple[str, Mapping[str, object]]] = ()) -> None:
        super().__init__(message)
        self.ways_out = list(ways_out)


class CancelledError(Exception):
    """The job was cancelled, and has no result."""
