"""The kernel cache: starting the compiler, linking its object code, and choosing between kernels and a fallback."""

import ctypes
import fcntl
import hashlib
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
lazy import subprocess
lazy from tempfile import TemporaryDirectory

lazy import llvmlite.binding as llvm
lazy import platformdirs

from basketui.errors import InputError
from basketui.jit.kernel import list_entry_points
from basketui.job import Job

_POLL_SECONDS = 0.02
_RETRY_SECONDS = 900  # after a module has failed to compile, it is not compiled in the background for this long
_CHECKSUM_BYTES = 32
_FROM_IMPORT = re.compile(r"^from ([\w.]+) import", re.MULTILINE)
_LINK_LOCK = threading.Lock()


class KernelCompileError(RuntimeError):
    """The compiler did not produce a module's object code."""


def run_with_fallback[Result](
    modules: Sequence[str],
    run_compiled: Callable[[Job], Result],
    run_fallback: Callable[[Job], Result],
    job: Job,
    should_wait: Callable[[], bool] = lambda: False,
    before_waiting: Callable[[], None] = lambda: None,
) -> Result:
    """Choose a backend once, and run it. Both must give the same result.

    Args:
        run_compiled: Runs if the kernels of `modules` are cached, or after waiting for them.
        run_fallback: Runs otherwise, and needs no compiler. The cache is then filled in the background.
        should_wait: On a cold cache, whether the fallback would take longer than compiling.
        before_waiting: Runs if `should_wait` is true, for example to publish a partial result.
    """
    if is_jit_available() and not load_cached_kernels(*modules) and should_wait():
        before_waiting()
        with suppress(KernelCompileError, OSError):
            load_kernels(modules, job)
    if load_cached_kernels(*modules):
        return run_compiled(job)
    try:
        return run_fallback(job)
    finally:
        compile_in_background(*modules)  # only now, so that it does not compete with the fallback for the CPU


@cache
def is_jit_available() -> bool:
    """Return whether numba is installed and LLVM can be loaded."""
    try:
        return find_spec("numba") is not None and bool(llvm.get_process_triple())
    except ImportError, OSError:
        return False


def load_cached_kernels(*modules: str) -> bool:
    """Link the machine code of `modules` from the cache. Return False, without waiting, if any is missing."""
    return is_jit_available() and all(map(_load_module, modules))


def load_kernels(modules: Sequence[str], job: Job) -> None:
    """Link the machine code of `modules`, waiting for the compiler if necessary."""
    if not is_jit_available():
        raise InputError("This needs numba, which is not installed. Try: pip install numba")
    try:
        _wait_for_compiler(modules, get_kernel_cache_directory(), job)
    except OSError:  # The cache is read-only or full, so this process compiles for itself.
        with TemporaryDirectory(prefix="basketui-", ignore_cleanup_errors=True) as directory:
            _wait_for_compiler(modules, Path(directory), job)


def compile_in_background(*modules: str) -> None:
    """Start a compiler for those `modules` that are not cached. It keeps running if this process exits."""
    if is_jit_available():
        entries = [CacheEntry(get_kernel_cache_directory(), module) for module in modules]
        with suppress(OSError):
            _start_compiler([entry for entry in entries if not (entry.read_object_code() or entry.has_recent_error())])


def get_kernel_cache_directory() -> Path:
    return platformdirs.user_cache_path("basketui").absolute() / "kernels"


class CacheEntry:
    """The files of one kernel module in a cache directory."""

    def __init__(self, directory: Path, module: str) -> None:
        self.module = module
        self.path = directory / f"{module}-{_compute_cache_key(module)}"
        self.error_path = self.path.with_name(f"{self.path.name}.error")
        self.lock_path = directory / f"{module}.lock"

    def read_object_code(self) -> bytes | None:
        """Return the object code, or None if the file is missing or corrupt."""
        try:
            content = self.path.read_bytes()
        except OSError:
            return None
        object_code = content[_CHECKSUM_BYTES:]
        return object_code if content[:_CHECKSUM_BYTES] == hashlib.sha256(object_code).digest() else None

    def write_object_code(self, object_code: bytes) -> None:
        """Write the file atomically. The caller holds the compiler's lock."""
        temporary_path = self.path.with_name("compiler.tmp")
        temporary_path.write_bytes(hashlib.sha256(object_code).digest() + object_code)
        temporary_path.replace(self.path)

    def has_recent_error(self) -> bool:
        return self.error_path.exists() and time.time() - self.error_path.stat().st_mtime < _RETRY_SECONDS


@cache
def _compute_cache_key(module: str) -> str:
    """Hash the kernel sources, the compiler and the CPU features, so that machines can share a home directory."""
    digest = hashlib.sha256(f"{llvm.get_process_triple()} {llvm.get_host_cpu_features().flatten()}".encode())
    sources = _read_sources(module)
    for name in sorted(sources):
        digest.update(sources[name].encode())
    numba_spec = find_spec("numba")
    assert numba_spec and numba_spec.origin
    for path in (Path(__file__).with_name("compiler.py"), Path(numba_spec.origin).with_name("_version.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _read_sources(module: str) -> dict[str, str]:
    """Return the source of `module`, and of each module of its package or ours from which it imports names."""
    packages = {module.partition(".")[0], "basketui"}
    sources: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in sources and name.partition(".")[0] in packages:
            sources[name] = Path(str(import_module(name).__file__)).read_text(encoding="utf-8")
            pending += _FROM_IMPORT.findall(sources[name])
    return sources


def _start_compiler(entries: Sequence[CacheEntry]) -> dict[str, subprocess.Popen[bytes]]:
    """Start a detached compiler for those `entries` that no other compiler has locked. Return it by module.

    The compiler inherits their locks, so the operating system releases them however it exits.
    """
    with ExitStack() as open_files:
        lock_descriptors = {}
        for entry in entries:
            directory = entry.path.parent
            directory.mkdir(parents=True, exist_ok=True)
            if not os.access(directory, os.W_OK):
                raise PermissionError(f"{directory} is not writable")
            lock_file = open_files.enter_context(entry.lock_path.open("a"))
            with suppress(BlockingIOError):
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                entry.error_path.unlink(missing_ok=True)
                lock_descriptors[entry.module] = lock_file.fileno()
        if not lock_descriptors:
            return {}
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.compiler", directory, *lock_descriptors],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            pass_fds=tuple(lock_descriptors.values()),
            process_group=0,  # out of reach of Ctrl+C; a new session would also escape this thread's low priority
        )
    threading.Thread(target=process.wait, daemon=True).start()  # reaps it
    return dict.fromkeys(lock_descriptors, process)


def _wait_for_compiler(modules: Sequence[str], directory: Path, job: Job) -> None:
    """Link each module once a compiler, ours or another process's, has written it to `directory`."""
    compilers: dict[str, subprocess.Popen[bytes]] = {}
    while missing := [CacheEntry(directory, module) for module in modules if not _load_module(module, directory)]:
        job.report_progress("Compiling the kernels, once")
        compilers |= _start_compiler([entry for entry in missing if entry.module not in compilers])
        for entry in missing:
            has_exited = entry.module in compilers and compilers[entry.module].returncode is not None
            if has_exited and not entry.read_object_code():
                if not entry.has_recent_error():
                    entry.error_path.write_text("The compiler was killed or timed out.")
                raise KernelCompileError(f"{entry.module} did not compile.\n{entry.error_path.read_text()}")
        time.sleep(_POLL_SECONDS)


def _load_module(module: str, directory: Path | None = None) -> bool:
    """Link the module's object code from `directory` (default: the cache), unless it is linked or missing."""
    kernels = list_entry_points(module)
    with _LINK_LOCK:
        if all(kernel.machine_code for kernel in kernels):
            return True
        object_code = CacheEntry(directory or get_kernel_cache_directory(), module).read_object_code()
        if object_code is None:
            return False
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        engine.finalize_object()
        function_type = ctypes.CFUNCTYPE(ctypes.c_int32)
        for kernel in kernels:
            kernel.engine = engine
            kernel.machine_code = {name: function_type(engine.get_function_address(name)) for name in kernel.signatures}
        return True
