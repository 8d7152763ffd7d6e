"""The process that compiles kernel modules: `python -m basketui.jit.compiler DIRECTORY MODULE...`.

It writes each module's object code, or the traceback of its failure, to DIRECTORY. It may outlive its parent.
"""

import fcntl
import os
import signal
import sys
import traceback
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

lazy import llvmlite.binding as llvm
lazy import numba
lazy from numba import extending
lazy from numba.cpython import slicing

from basketui.jit.intrinsics import EMITTERS
from basketui.jit.kernel import SCALAR_TYPES, Kernel, get_element_type, list_entry_points
from basketui.jit.loader import CacheEntry

_TIMEOUT_SECONDS = 600
_JIT_OPTIONS = frozendict(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
_NUMBA_RUNTIME_PREFIXES = ("numba_", ".numba", "NRT_", "Py", "_Py")


class Compiler:
    """Compiles modules to object code. A function that several kernels call is compiled once."""

    def __init__(self) -> None:
        # Support for negative indices costs three instructions on every array access.
        slicing.fix_index = lambda _builder, index, _size: index
        self._dispatchers: dict[object, Any] = {function: extending.intrinsic(emit) for function, emit in EMITTERS}

    def compile_module(self, module: str) -> bytes:
        """Return object code for this CPU, with a symbol for each signature of each of the module's kernels."""
        linked = llvm.parse_assembly("")
        for kernel in list_entry_points(module):
            dispatcher = self._get_dispatcher(kernel)
            for symbol, parameter_types in kernel.signatures.items():
                signature = numba.int64(*map(_to_numba_type, parameter_types))
                dispatcher.compile(signature)
                overload = dispatcher.overloads[signature.args]
                assembly = llvm.parse_assembly(overload.library.get_llvm_str())
                assembly.get_function(overload.fndesc.mangled_name).name = symbol
                linked.link_in(assembly)
        for value in (*linked.functions, *linked.global_variables):
            if value.is_declaration and value.name.startswith(_NUMBA_RUNTIME_PREFIXES):
                raise TypeError(f"{module} needs {value.name}, but kernels run without numba's runtime library.")
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), jit=True
        )
        return bytes(machine.emit_object(linked))

    def _get_dispatcher(self, kernel: Kernel) -> Any:
        """Return numba's version of `kernel`, whose calls go to numba's versions of kernels and intrinsics."""
        if kernel not in self._dispatchers:
            code = kernel.function.__code__
            namespace = dict(kernel.function.__globals__)
            compile_function = numba.njit(**_JIT_OPTIONS, forceinline=not kernel.is_entry_point)
            dispatcher = compile_function(FunctionType(code, namespace))
            pipeline = dispatcher._compiler
            pipeline.fold_argument_types = partial(_fold_without_literals, pipeline.fold_argument_types)
            self._dispatchers[kernel] = dispatcher
            for name in code.co_names:
                callee = namespace.get(name)
                if isinstance(callee, Kernel):
                    namespace[name] = self._get_dispatcher(callee)
                elif callable(callee):
                    namespace[name] = self._dispatchers.get(callee, callee)
        return self._dispatchers[kernel]


def _fold_without_literals(fold_argument_types: Any, argument_types: Any, keywords: Any) -> Any:
    """Stop numba from compiling a function again for each constant that it is called with."""
    return fold_argument_types(tuple(map(numba.types.unliteral, argument_types)), keywords)


def _to_numba_type(annotation: Any) -> Any:
    if annotation in SCALAR_TYPES:
        return numba.typeof(annotation())
    if isinstance(annotation, type):  # a named tuple
        field_types = [_to_numba_type(field) for field in annotation.__annotations__.values()]
        return numba.types.BaseTuple.from_types(field_types, annotation)
    return numba.from_dtype(get_element_type(annotation))[::1]


def compile_modules(directory: Path, modules: list[str]) -> None:
    """Fill the cache entry of each module. One process at a time does so, and only then imports numba."""
    with (directory / "compiler.lock").open("a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        compiler = None
        for module in modules:
            entry = CacheEntry(directory, module)
            try:
                if entry.read_object_code() is None:
                    compiler = compiler or Compiler()
                    entry.write_object_code(compiler.compile_module(module))
            except Exception:
                entry.error_path.write_text(traceback.format_exc())


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # terminates the process, even inside LLVM
    signal.alarm(_TIMEOUT_SECONDS)
    compile_modules(Path(sys.argv[1]), sys.argv[2:])
    os._exit(0)  # skips numba's slow teardown
