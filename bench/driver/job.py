"""A running job: its output line by line, and an end that leaves no rank behind."""

import os
import select
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Self


class Job:
    """A context manager. Both of the job's outputs are read as one."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.started = time.monotonic()
        self.transcript: list[str] = []
        self._unread = b""
        self._output, theirs = os.pipe()
        self._process = subprocess.Popen(
            command,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        os.close(theirs)

    def line(self, deadline: float) -> str | None:
        """The next line, or None at the end. Raises TimeoutError at the deadline."""
        while b"\n" not in self._unread:
            left = deadline - time.monotonic()
            if left <= 0 or not select.select([self._output], [], [], left)[0]:
                raise TimeoutError
            if not (more := os.read(self._output, 1 << 16)):
                return None
            self._unread += more
        line, self._unread = self._unread.split(b"\n", 1)
        self.transcript.append(line.decode(errors="replace"))
        return self.transcript[-1]

    def succeeded(self) -> bool:
        """Waits for the launcher, whose output has ended."""
        return self._process.wait() == 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.poll() is None:
            # Some launchers put their ranks in sessions of their own.
            family = descendants(self._process.pid)
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1.5)
            for member in family:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(member, signal.SIGKILL)
                os.close(member)
            self._process.kill()
            self._process.wait()
        os.close(self._output)


def descendants(pid: int) -> list[int]:
    """A pidfd for each, since a number could be another process's by the time it is used."""
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children[parent].append(int(stat.parent.name))
    found, waiting = [], children[pid]
    while waiting:
        member = waiting.pop()
        waiting += children[member]
        with suppress(ProcessLookupError):
            found.append(os.pidfd_open(member))
    return found
