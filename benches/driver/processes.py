"""Child processes, and what /proc says about them."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

PATIENCE = 1800
POLL = 0.01


class BenchError(Exception):
    """A measurement that cannot be trusted."""


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise BenchError(f"{what}: expected {expected!s:.200}, got {actual!s:.200}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Process:
    """A child whose standard error goes to a log. Leaving its `with` block ends it."""

    def __init__(
        self, command: Sequence[object], log: Path, stop: signal.Signals = signal.SIGKILL, **options: Any
    ) -> None:
        self.log = log
        self._stop = stop
        with log.open("w") as errors:
            streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self._child = subprocess.Popen(
                list(map(str, command)), text=True, start_new_session=True, **(streams | options)
            )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        with self._child:
            if self._child.poll() is None:
                os.killpg(self._child.pid, self._stop)

    def failure(self, cause: str) -> BenchError:
        return BenchError(f"{self.log.stem} {cause}. Its log ends:\n{self.log.read_text()[-2000:]}")

    def check_alive(self) -> None:
        if self._child.poll() is not None:
            raise self.failure(f"exited with status {self._child.returncode}")

    def await_log(self, text: str) -> None:
        wait_until(f"{self.log.stem} to start", lambda: text in self.log.read_text(), [self])

    def output(self) -> str:
        """Waits for a successful exit."""
        output, _ = self._child.communicate()
        if self._child.returncode != 0:
            raise self.failure(f"exited with status {self._child.returncode}")
        return str(output)

    def cue(self) -> None:
        print(file=self._child.stdin, flush=True)

    def hear(self) -> Any:
        """The next line of output, as JSON."""
        output = self._child.stdout
        if not (output and select.select([output], [], [], PATIENCE)[0] and (line := output.readline())):
            raise self.failure("did not answer")
        return json.loads(line)

    def cpu_seconds(self) -> float:
        """User and system time, with that of children, living or not."""
        pid, ticks = self._child.pid, 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                fields = path.read_text().rpartition(")")[2].split()
                if str(pid) in (path.parent.name, fields[1]):
                    ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def wait_until(what: str, holds: Callable[[], object], needed: Sequence[Process]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        for process in needed:
            process.check_alive()
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(POLL)
