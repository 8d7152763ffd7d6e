"""Real terminals: a shell through OpenSSH inside tmux, and a bare pseudo-terminal with an emulator behind it."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest

from tests.terminal.pseudo_terminal import PseudoTerminal

BASKETUI = (sys.executable, "-m", "basketui")
TIMEOUT_SECONDS = 60
INHERITED_VARIABLE_PREFIXES = ("PATH", "HOME", "PYTHON", "XDG_")


def wait_until(condition, describe_state=str):
    """Return the first true result of `condition`. On timeout, fail with the result of `describe_state`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, describe_state()
        time.sleep(0.03)
    return result


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(scope="session")
def ssh_command(tmp_path_factory):
    """The command that logs in to a server of our own, on 127.0.0.1 and with throwaway keys."""
    sshd = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
    if not (sshd and all(map(shutil.which, ("ssh", "ssh-keygen", "tmux", "bash")))):
        pytest.skip("needs OpenSSH's server and client, tmux and bash")
    directory = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (directory / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {directory}/host\nPidFile none\n"
        f"AuthorizedKeysFile {directory}/user.pub\n"
        f"AuthenticationMethods publickey\nStrictModes no\nUsePAM no\nDisableForwarding yes\nSetEnv HOME={directory}\n"
    )
    (directory / "known").write_text(f"[127.0.0.1]:{port} {(directory / 'host.pub').read_text()}")
    with suppress(OSError):
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # a server run by root needs it
    options = ["BatchMode=yes", "IdentitiesOnly=yes", f"UserKnownHostsFile={directory}/known"]
    options += ["KexAlgorithms=curve25519-sha256", "LogLevel=ERROR"]
    command = [
        "ssh",
        "-F",
        "/dev/null",
        "-i",
        f"{directory}/user",
        "-p",
        str(port),
        *(f"-o{option}" for option in options),
    ]
    log = directory / "log"
    log.touch()
    server = subprocess.Popen([sshd, "-D", "-f", directory / "config", "-E", log])
    try:
        wait_until(lambda: "listening" in log.read_text() or server.poll() is not None)
        if server.poll() is not None:
            pytest.skip(f"sshd cannot run here: {log.read_text()}")
        if (login := subprocess.run([*command, "127.0.0.1", "true"], capture_output=True, text=True)).returncode:
            pytest.skip(f"sshd refuses every login here: {login.stderr}")
        yield [*command, "-tt", "127.0.0.1"]
    finally:
        server.terminate()
        server.wait()


class Tmux:
    """A tmux server of our own, with one window."""

    def __init__(self, socket_path):
        self._command = ["tmux", "-u", "-f", "/dev/null", "-S", socket_path]

    def run_command(self, *arguments):
        return subprocess.run([*self._command, *map(str, arguments)], capture_output=True, text=True, check=True).stdout

    @property
    def text(self):
        return self.run_command("capture-pane", "-p", "-J")

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.text, re.MULTILINE), lambda: f"{pattern}\n{self.text}")

    def send_keys(self, *keys):
        self.run_command("send-keys", *keys)

    def enter_line(self, line):
        self.run_command("send-keys", "-l", line, ";", "send-keys", "Enter")

    def format_status(self, fields):
        return self.run_command("display", "-p", fields).strip()


@pytest.fixture
def start_tmux():
    """A function that starts a command in a window of 120 by 40."""
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with tempfile.TemporaryDirectory() as directory:  # a socket's path has to be short
        window = Tmux(f"{directory}/tmux")

        def start_command(*command):
            try:
                window.run_command("new-session", "-d", "-x", 120, "-y", 40, shlex.join(map(str, command)))
            except subprocess.CalledProcessError as error:
                pytest.skip(f"tmux cannot run here: {error.stderr}")
            return window

        yield start_command
        with suppress(subprocess.CalledProcessError):
            window.run_command("kill-server")


@pytest.fixture
def shell(ssh_command, start_tmux):
    """A remote shell with no LANG or COLORTERM, as SSH often leaves it."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(INHERITED_VARIABLE_PREFIXES)}
    variables |= {"TERM": "screen", "PS1": "ready> ", "HISTFILE": ""}
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    remote = ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), "bash", "--norc", "-i"]
    window = start_tmux(*ssh_command, f"exec {shlex.join(remote)}")
    window.wait_for("ready>")
    window.enter_line("echo shell $$")
    window.process = psutil.Process(int(window.wait_for(r"shell (\d+)")[1]))
    yield window
    with suppress(psutil.NoSuchProcess):
        for process in window.process.children(recursive=True):
            process.kill()


@pytest.fixture
def start_terminal():
    """A function that starts the application, or another `program`, in a pseudo-terminal."""
    with ExitStack() as terminals:

        def start_program(*arguments, program=BASKETUI, **options):
            return terminals.enter_context(PseudoTerminal([*program, *arguments], timeout=TIMEOUT_SECONDS, **options))

        yield start_program


@pytest.fixture(autouse=True)
def warm_kernel_cache(compiled_backend):
    """The subprocesses share the test run's kernel cache, so none of them starts a compiler."""


@pytest.fixture(scope="session")
def dense_baskets(tmp_path_factory):
    """Synthetic baskets that give pairs at once at 20% support, and take minutes at 1%."""
    path = tmp_path_factory.mktemp("dense") / "dense.parquet"
    cells = np.random.default_rng(1).random((30_000, 44)) < 0.5
    pl.DataFrame(cells, [f"secret{number}" for number in range(44)]).write_parquet(path)
    return path


@pytest.fixture
def shop(tmp_path):
    """A small file, and the options that list its 870 rules."""
    cells = np.random.default_rng(2).random((300, 30)) < 0.3
    path = tmp_path / "shop.csv"
    lines = [f"{basket},product {item:02}" for basket, item in zip(*np.nonzero(cells), strict=True)]
    path.write_text("\n".join(["basket,item", *lines, ""]))
    return path, "--min-count=2", "--max-length=2", "--min-lift=0", "--algorithm=apriori"
