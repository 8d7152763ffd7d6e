import os
from contextlib import suppress
from pathlib import Path

import platformdirs
import psutil
import pytest
from hypothesis import HealthCheck, settings

import basketui
from basketui.jit import loader
from basketui.jit.kernel import list_entry_points
from basketui.job import Job

PROJECT_DIRECTORY = Path(__file__).parent.parent
PUBLIC_DATA_DIRECTORY = PROJECT_DIRECTORY.parent / "shared" / "data"
PACKAGE_DIRECTORY = Path(basketui.__file__).parent
KERNEL_MODULES = sorted(
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
    for path in PACKAGE_DIRECTORY.rglob("*.py")
    if b"\n@kernel\n" in path.read_bytes()
)

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_configure():
    """Give the tests and their subprocesses a kernel cache apart from the user's.

    It persists between runs, which is safe because each file's name has a hash of its kernel sources.
    """
    default_directory = str(platformdirs.user_cache_path("basketui-tests"))
    os.environ["XDG_CACHE_HOME"] = os.environ.setdefault("BASKETUI_TEST_CACHE", default_directory)


def pytest_collection_finish(session):
    """Load all kernels, so that no test depends on the order of the tests, or spends its timeout compiling."""
    if session.items and not session.config.option.collectonly and loader.is_jit_available():
        loader.load_kernels(KERNEL_MODULES, Job())


@pytest.fixture
def compiled_backend():
    """Run on the compiled kernels. That is the default; this fixture states that a test relies on it."""
    assert loader.load_cached_kernels(*KERNEL_MODULES)


@pytest.fixture
def fallback_backend(monkeypatch):
    """Run as if numba were not installed. Subprocesses are not affected."""
    for module in KERNEL_MODULES:
        for kernel in list_entry_points(module):
            monkeypatch.setattr(kernel, "machine_code", {})
    monkeypatch.setattr(loader, "find_spec", lambda _: None)
    loader.is_jit_available.cache_clear()
    yield
    loader.is_jit_available.cache_clear()


@pytest.fixture(params=["compiled", "fallback"])
def backend(request):
    """Run the test once on each backend, whose name is the value."""
    request.getfixturevalue(f"{request.param}_backend")
    return request.param


@pytest.fixture(scope="module", autouse=True)
def stop_compilers(tmp_path_factory):
    """Kill the detached compilers that tests with a cold cache, in this run's temporary directory, have started."""
    yield
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            match process.cmdline():
                case [_, "-P", "-m", "basketui.jit.compiler", directory, *_]:
                    if Path(directory).is_relative_to(tmp_path_factory.getbasetemp()):
                        process.kill()


@pytest.fixture(autouse=True)
def isolated_home(tmp_path_factory, monkeypatch):
    """Keep marks, settings and logs out of the user's home directory."""
    home = tmp_path_factory.mktemp("home")
    for name in ("XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(home / name))
    return home


@pytest.fixture(scope="session")
def get_public_data():
    """A function that returns the path of a public data file, or skips the test if the file is absent."""

    def get_path(name):
        if not (PUBLIC_DATA_DIRECTORY / name).exists():
            pytest.skip(f"the public data file {name} is not beside this checkout")
        return PUBLIC_DATA_DIRECTORY / name

    return get_path


@pytest.fixture(scope="session")
def sample_directory():
    """The directory of the bundled samples."""
    return PROJECT_DIRECTORY / "sample_data"


@pytest.fixture
def ten_baskets(sample_directory):
    """Item counts: bread 7, milk 7, butter 5, jam 3, tea 3, eggs 2. bread + butter: 5."""
    return sample_directory / "ten_baskets.csv"


@pytest.fixture
def receipts(sample_directory):
    return sample_directory / "receipts.parquet"


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="baskets.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content
