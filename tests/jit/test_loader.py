"""The compiler process, its cache and the choice of backend, on a package with one small kernel."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

KERNEL_SOURCE = """
from basketui.arrays import Int64Array
from basketui.jit.kernel import kernel
from tiny.constants import FACTOR

@kernel
def add_to_first(numbers: Int64Array, addend: int) -> int:
    return numbers[0] * FACTOR + addend
"""
HANG_IN_COMPILER = """
import sys, time
if sys.argv[0].endswith("compiler.py"):
    time.sleep(600)
"""
PRELUDE = """
import sys, numpy
from basketui.jit.loader import KernelCompileError, compile_in_background, load_cached_kernels, load_kernels
from basketui.jit.loader import run_with_fallback
from basketui.job import Job
from tiny.first import add_to_first

def choose_backend(should_wait):
    return run_with_fallback(["tiny.first"], lambda _: "compiled", lambda _: "fallback", Job(), lambda: should_wait)
"""
CALL_KERNEL = """
print(load_cached_kernels("tiny.first"))
load_kernels(["tiny.first"], Job())
print(bool(add_to_first.machine_code) and add_to_first(numpy.array([20]), 2), "numba" in sys.modules)
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "tiny"
    directory.mkdir()
    (directory / "__init__.py").touch()
    (directory / "constants.py").write_text("FACTOR = 2")
    (directory / "first.py").write_text(KERNEL_SOURCE)
    (directory / "second.py").write_text(KERNEL_SOURCE)
    return directory


@pytest.fixture
def run_script(tmp_path, package):
    """A function that runs a script with an initially empty kernel cache, and returns the words that it prints."""

    def run_python(script, cache_directory=tmp_path / "cache"):
        python_path = os.pathsep.join([str(tmp_path), *sys.path])
        environment = os.environ | {"XDG_CACHE_HOME": str(cache_directory), "PYTHONPATH": python_path}
        command = [sys.executable, "-B", "-W", "error", "-c", PRELUDE + script]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert not process.stderr
        return process.stdout.split()

    return run_python


def list_compilers(tmp_path):
    compilers = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            arguments = process.cmdline()
            if "basketui.jit.compiler" in arguments and str(tmp_path / "cache/basketui/kernels") in arguments:
                compilers.append(process)
    return compilers


def wait_for_compilers(tmp_path):
    while list_compilers(tmp_path):
        time.sleep(0.1)


def test_cache_is_reused_until_it_is_corrupt_or_stale(run_script, tmp_path, package):
    assert run_script(CALL_KERNEL) == ["False", "42", "False"]
    assert run_script(CALL_KERNEL) == ["True", "42", "False"]
    [path] = (tmp_path / "cache").rglob("tiny.first-*")
    content = path.read_bytes()
    path.write_bytes(content[:-100])
    assert run_script(CALL_KERNEL) == ["False", "42", "False"]
    assert len(path.read_bytes()) == len(content)
    (package / "constants.py").write_text("FACTOR = 3")
    assert run_script(CALL_KERNEL) == ["False", "62", "False"]


def test_module_listed_twice_does_not_block_the_next(run_script):
    assert run_script('compile_in_background("tiny.second", "tiny.second", "tiny.first")' + CALL_KERNEL)[1] == "42"


def test_unwritable_cache_compiles_only_for_a_job_that_waits(run_script, package):
    script = "import psutil; print(choose_backend(False), psutil.Process().children(), choose_backend(True))"
    output = run_script(script + CALL_KERNEL, cache_directory=package / "first.py" / "not a directory")
    assert output == ["fallback", "[]", "compiled", "True", "42", "False"]


def test_short_command_warms_the_cache_after_it_exits(run_script, tmp_path):
    assert run_script("print(choose_backend(False))") == ["fallback"]
    wait_for_compilers(tmp_path)
    assert run_script("print(choose_backend(False))") == ["compiled"]


def test_commands_neither_wait_for_a_running_compiler_nor_start_another(run_script, tmp_path, package):
    (package / "constants.py").write_text("FACTOR = 2" + HANG_IN_COMPILER)
    for _ in range(2):
        assert run_script("print(choose_backend(False))") == ["fallback"]
    [compiler] = list_compilers(tmp_path)
    compiler.kill()
    (package / "constants.py").write_text("FACTOR = 2")
    assert run_script("print(choose_backend(True))") == ["compiled"]  # the killed compiler's locks are released


def test_killed_compiler_is_started_again_by_the_next_command(run_script, tmp_path, package):
    """The hang depends on a file, since a change to the sources would select another cache entry."""
    marker = tmp_path / "hang"
    marker.touch()
    hang = HANG_IN_COMPILER.replace('"compiler.py"):', f'"compiler.py") and os.path.exists({str(marker)!r}):')
    (package / "constants.py").write_text("import os\nFACTOR = 2" + hang)
    assert run_script("print(choose_backend(False))") == ["fallback"]
    [compiler] = list_compilers(tmp_path)
    compiler.kill()
    wait_for_compilers(tmp_path)
    marker.unlink()
    assert run_script("print(choose_backend(False))") == ["fallback"]
    wait_for_compilers(tmp_path)
    assert run_script("print(choose_backend(False))") == ["compiled"]


def test_waiting_for_the_compiler_can_be_cancelled(run_script, package):
    (package / "constants.py").write_text("FACTOR = 2" + HANG_IN_COMPILER)
    script = """
job = Job(on_progress=lambda _: job.cancel())
try:
    load_kernels(["tiny.first"], job)
except Exception as error:
    print(type(error).__name__)
"""
    assert run_script(script) == ["CancelledError"]


def test_compiler_stops_at_its_timeout(run_script, tmp_path, package):
    shorten_timeout = HANG_IN_COMPILER.replace(
        "    time.sleep", "    import signal; assert signal.alarm(1)\n    time.sleep"
    )
    (package / "constants.py").write_text("FACTOR = 2" + shorten_timeout)
    assert run_script("print(choose_backend(True))") == ["fallback"]
    assert not list_compilers(tmp_path)


def test_compile_error_selects_the_fallback_and_is_not_retried_in_the_background(run_script, tmp_path, package):
    (package / "constants.py").write_text("FACTOR = object()")
    assert run_script("print(choose_backend(True))") == ["fallback"]
    wait_for_compilers(tmp_path)
    script = """
import psutil
print(choose_backend(False), psutil.Process().children())
try:
    load_kernels(["tiny.first"], Job())
except KernelCompileError as error:
    print("FACTOR" in str(error))
"""
    assert run_script(script) == ["fallback", "[]", "True"]


@pytest.mark.parametrize("library", ["numba", "llvmlite"])
def test_missing_library_selects_the_fallback(run_script, tmp_path, library):
    assert run_script(f"sys.modules[{library!r}] = None; print(choose_backend(True))") == ["fallback"]
    assert not (tmp_path / "cache").exists()
