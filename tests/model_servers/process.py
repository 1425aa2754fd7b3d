"""Server processes on loopback that live no longer than a `with` block."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from urllib.request import urlopen

START_SECONDS = 120
STOP_SECONDS = 10


def free_ports(count: int) -> list[int]:
    # The sockets are held to the end, or the kernel could hand out one port twice.
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def get(url: str) -> str:
    with urlopen(url, timeout=5) as response:
        return str(response.read(), "utf-8")


def output(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> str:
    """Runs a command to its end, and returns what it printed."""
    done = subprocess.run(
        command, env={**os.environ, **(env or {})}, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def running(
    command: Sequence[str | Path], ready_url: str, env: Mapping[str, str] | None = None
) -> Iterator[None]:
    with TemporaryFile("w+") as log:
        child = subprocess.Popen(command, env={**os.environ, **(env or {})}, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(ready_url):
                if child.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command} did not start:\n{log.read()}")
                time.sleep(0.05)
            yield
        finally:
            # Ollama's runner would outlive a server that was killed, so the server is asked first.
            child.terminate()
            try:
                child.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()


def _answers(url: str) -> bool:
    try:
        get(url)
    except OSError:
        return False
    return True
