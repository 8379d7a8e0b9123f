"""Decides when a call in the worker process counts as a hang.

A call is charged the processor time that it gets and the time that it sleeps, so a busy machine makes no hang. Compiling
and simulating are charged apart, against a far longer limit.
"""

import contextlib
import ctypes
import mmap
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

TICK_SECONDS = 0.1
USUAL_SECONDS = 60.0
# For a large case, and for compilers and the simulator. A plug-in's case has as long.
LONG_SECONDS = 600.0
# By default a call may also take this many times as long as the slowest before it.
SLOWDOWN = 20

# Among the fields of /proc/PID/stat that follow the program's name.
STATE, SESSION, USER_TICKS, SYSTEM_TICKS = 0, 3, 11, 12


class Progress(ctypes.Structure):
    _fields_ = (("steps", ctypes.c_int64), ("excuses", ctypes.c_int64))


progress = Progress()
"""In a worker, this is memory that its watchdog reads."""


def note_progress() -> None:
    """Starts the clock again."""
    progress.steps += 1


@contextlib.contextmanager
def excused() -> Iterator[None]:
    progress.excuses += 1
    try:
        yield
    finally:
        progress.excuses -= 1


class ProcessStatus(NamedTuple):
    state: str
    session: int
    seconds: float


def read_status(process: int | str) -> ProcessStatus:
    try:
        fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
        ticks = int(fields[USER_TICKS]) + int(fields[SYSTEM_TICKS])
    except (OSError, IndexError):
        return ProcessStatus("S", 0, 0.0)
    return ProcessStatus(fields[STATE].decode(), int(fields[SESSION]), ticks / os.sysconf("SC_CLK_TCK"))


def find_subprocesses(leader: int) -> dict[int, ProcessStatus]:
    """The others in the worker's session. Ninja, for one, gives each of its own a new process group."""
    statuses = {int(folder.name): read_status(folder.name) for folder in Path("/proc").glob("[0-9]*")}
    return {process: status for process, status in statuses.items() if status.session == leader != process}


class Watchdog:
    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self.progress = Progress.from_buffer(mmap.mmap(-1, ctypes.sizeof(Progress)))
        self.slowest = 0.0
        self.own_seconds = 0.0

    def report_from_this_process(self) -> None:
        global progress
        progress = self.progress
        progress.excuses = 0

    def watch(self, process: int, is_large: bool) -> None:
        self.process = process
        self.is_large = is_large
        self.last_tick = time.monotonic()
        self.processor_seconds = read_status(process).seconds
        self.restart()

    def restart(self) -> None:
        self.steps = self.progress.steps
        self.slowest = max(self.slowest, self.own_seconds)
        self.own_seconds = 0.0
        self.excused_seconds = 0.0

    def limit(self) -> float:
        if self.timeout is not None:
            return self.timeout
        return max(LONG_SECONDS if self.is_large else USUAL_SECONDS, SLOWDOWN * self.slowest)

    def has_busy_subprocess(self) -> bool:
        """Such as a compiler."""
        return any(status.state in "RD" for status in find_subprocesses(self.process).values())

    def charge(self, elapsed: float) -> None:
        status = read_status(self.process)
        if status.state == "R":
            elapsed = min(elapsed, status.seconds - self.processor_seconds)
        self.processor_seconds = status.seconds
        # Any other is stopped, as by a debugger, or waits for a disk.
        if status.state not in "RS":
            return
        if self.progress.excuses > 0 or (status.state == "S" and self.has_busy_subprocess()):
            self.excused_seconds += elapsed
        else:
            self.own_seconds += elapsed

    def passed_limit(self) -> float | None:
        """Call it at least every tick. Gives the seconds that the current call has exceeded, if it has."""
        now = time.monotonic()
        if now - self.last_tick < TICK_SECONDS:
            return None
        # After a longer gap this process was suspended.
        elapsed = min(now - self.last_tick, 2 * TICK_SECONDS)
        self.last_tick = now
        self.charge(elapsed)
        if self.progress.steps != self.steps:
            self.restart()
        long_limit = max(self.limit(), LONG_SECONDS)
        if self.own_seconds <= self.limit() and self.excused_seconds <= long_limit:
            return None
        passed = self.limit() if self.own_seconds > self.limit() else long_limit
        self.own_seconds = 0.0  # A hang is no slow call.
        return passed
