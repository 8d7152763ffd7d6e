"""The decorators that declare kernels, and the calling convention of their machine code."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from importlib import import_module
from typing import Any, cast, get_type_hints

import numpy as np
from numpy.typing import NDArray

from basketui.arrays import UInt8Array, UInt16Array, UInt32Array

type ItemIdArray = NDArray[np.uint8 | np.uint16 | np.uint32]
"""Item ids in their narrowest dtype. A kernel with such a parameter is compiled once for each of the three."""

_ITEM_ID_TYPES = frozendict({1: UInt8Array, 2: UInt16Array, 4: UInt32Array})
SCALAR_TYPES: frozendict[type, Any] = frozendict({int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_uint8})


class Kernel:
    """A function that runs as machine code once its module is loaded, and as plain Python until then."""

    def __init__(self, function: Callable[..., Any], is_entry_point: bool) -> None:
        self.function = function
        self.is_entry_point = is_entry_point
        self.machine_code: dict[str, Callable[..., int]] = {}  # the linked function of each symbol
        self.engine: object = None  # the LLVM engine that owns the memory of `machine_code`

    @cached_property
    def _parameter_types(self) -> list[Any]:
        return [annotation for name, annotation in get_type_hints(self.function).items() if name != "return"]

    @cached_property
    def signatures(self) -> dict[str, list[Any]]:
        """The parameter types of each compiled variant, by its symbol."""
        types = self._parameter_types
        return {
            f"{self.function.__name__}_{itemsize}": [id_type if other is ItemIdArray else other for other in types]
            for itemsize, id_type in _ITEM_ID_TYPES.items()
            if itemsize == 1 or ItemIdArray in types
        }

    def __call__(self, *arguments: Any) -> Any:
        if not self.machine_code:
            return self.function(*arguments)
        types = self._parameter_types
        itemsize = arguments[types.index(ItemIdArray)].itemsize if ItemIdArray in types else 1
        symbol = f"{self.function.__name__}_{itemsize}"
        result = ctypes.c_int64()
        exception = ctypes.c_void_p()
        flat_arguments = _flatten_arguments(arguments, self.signatures[symbol])
        if self.machine_code[symbol](ctypes.byref(result), ctypes.byref(exception), *flat_arguments):
            raise RuntimeError(f"The kernel {self.function.__name__} raised an exception.")
        return result.value


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Declare a kernel that Python calls, without the GIL.

    Each parameter is annotated as a scalar, a flat array type of `basketui.arrays`, or a named tuple of those.
    """
    return cast(Function, Kernel(function, is_entry_point=True))


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Declare a function that is compiled into the kernels that call it."""
    return cast(Function, Kernel(function, is_entry_point=False))


def list_entry_points(module: str) -> list[Kernel]:
    """Return the kernels that `module` defines with `@kernel`."""
    return [
        value
        for value in vars(import_module(module)).values()
        if isinstance(value, Kernel) and value.is_entry_point and value.function.__module__ == module
    ]


def get_element_type(array_type: Any) -> Any:
    """Return `np.uint8` for `UInt8Array`, and so on."""
    return array_type.__value__.__args__[0]


def _flatten_arguments(values: Iterable[Any], types: Iterable[Any]) -> Iterator[object]:
    """Yield the C arguments of numba's calling convention."""
    for value, value_type in zip(values, types, strict=True):
        if value_type in SCALAR_TYPES:
            yield SCALAR_TYPES[value_type](value)
        elif isinstance(value, tuple):
            yield from _flatten_arguments(value, value_type.__annotations__.values())
        elif value.dtype == get_element_type(value_type) and value.ndim == 1 and value.flags.c_contiguous:
            size, itemsize, data = map(ctypes.c_int64, (value.size, value.itemsize, value.ctypes.data))
            yield from (None, None, size, itemsize, data, size, itemsize)  # owner, parent, ..., shape, stride
        else:
            raise TypeError(f"A kernel needs a flat {value_type}, but got {value.dtype} of shape {value.shape}.")
