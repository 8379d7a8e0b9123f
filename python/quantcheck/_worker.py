"""Runs a function's cases in a forked process, so that a crash or an endless loop is only a finding.

The checker stays in this process, and sends the worker one case at a time. The function must still seem to run here. So
a case in which it raised, or changed an object that a test could look at, runs here too once the worker has survived it.
"""

import contextlib
import itertools
import multiprocessing
import os
import re
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from quantcheck import _forking
from quantcheck._errors import Unsupported
from quantcheck._named_call import Function
from quantcheck._places import innermost_place
from quantcheck._side_effects import Snapshot
from quantcheck._watchdog import TICK_SECONDS, Watchdog, find_subprocesses
from quantcheck._worker_process import Done, Logged, Printed, Warned, WorkerProcess

# After so many cases with side effects all run twice, since what the function collects gets costly to compare.
MOST_COMPARED_CHANGES = 8
MOST_MESSAGES = 100_000  # Of one case. An endless loop may print.
SECONDS_TO_WRITE_STACK = 5
POLL_SECONDS = 0.002


def find_tracer() -> str | None:
    """Whether this thread is under a "debugger", or under "coverage"."""
    monitoring = getattr(sys, "monitoring", None)
    tracer = sys.gettrace()
    if tracer is not None:
        return "coverage" if str(getattr(tracer, "__module__", type(tracer))).count("coverage") else "debugger"
    if monitoring is not None and monitoring.get_tool(monitoring.DEBUGGER_ID):
        return "debugger"
    if monitoring is not None and monitoring.get_tool(monitoring.COVERAGE_ID):
        return "coverage"
    return None


def find_place(stack: bytes) -> str:
    """In what faulthandler has written. It has the innermost frame first, and escapes all that is not ASCII."""
    of_thread = stack.decode("unicode_escape", "replace").split("Current thread 0x")[-1]
    frames = [
        (file, int(line)) for file, line in re.findall(r'^  File "(.*)", line (\d+) in ', of_thread, re.MULTILINE)
    ]
    # Those from the fork outwards are the caller's.
    return innermost_place(itertools.takewhile(lambda frame: frame[0] != _forking.__file__, frames))


def describe_ending(status: int | None) -> str:
    if status is None:
        return "ended"
    if os.WIFSIGNALED(status):
        return f"was killed by signal {os.WTERMSIG(status)} ({signal.strsignal(os.WTERMSIG(status))})"
    return f"exited with status {os.WEXITSTATUS(status)}"


class Worker:
    """The hook `worker` of library.h. `serve` calls qc_serve with a socket."""

    def __init__(self, functions: Sequence[Function], serve: Callable[[int], None], timeout: float | None) -> None:
        self.functions = functions
        self.serve = serve
        self.watchdog = Watchdog(timeout)
        self.process: int | None = None
        self.files = contextlib.ExitStack()
        self.must_restart = False
        self.is_busy = False
        self.snapshot: Snapshot | None = None  # Of the state that the worker has too.
        self.changes = 0
        self.runs_only_here = find_tracer() == "debugger"
        self.repeats_all = find_tracer() == "coverage"

    def answer(self, question: Mapping[str, Any]) -> dict[str, Any]:
        if question["event"] == "start":
            return self.start_case(question["is_large"])
        if question["event"] == "wait":
            return self.wait_for_case()
        if question["event"] == "repeated":
            self.take_snapshot()
        else:
            self.in_child.report_case(question)
        return {}

    def take_snapshot(self) -> None:
        if self.repeats_all and self.snapshot is not None:
            return
        self.snapshot = Snapshot(self.functions)
        self.repeats_all |= not self.snapshot.is_whole
        self.runs_only_here |= self.snapshot.needs_other_threads()

    def start_case(self, is_large: bool) -> dict[str, Any]:
        if not self.runs_only_here:
            before = self.snapshot
            self.take_snapshot()
            # A contract's generator may have left something for the function.
            if before is not None and self.snapshot is not None and self.snapshot is not before:
                self.must_restart |= self.snapshot.differs_from(before)
        if self.must_restart or self.runs_only_here:
            self.stop()
        if self.runs_only_here:
            return {}
        if self.process is None:
            self.process = self.fork()
        self.is_busy = True
        self.watchdog.watch(self.process, is_large)
        return {"socket": self.socket.fileno()}

    def fork(self) -> int:
        self.socket, their_socket = socket.socketpair()
        self.messages, their_messages = multiprocessing.Pipe(duplex=False)
        self.stack_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - It is closed with the others.
        for file in (self.socket, self.messages, self.stack_file):
            self.files.callback(file.close)
        # The library reads and writes them itself, whatever default timeout the socket module has.
        self.socket.setblocking(True)
        their_socket.setblocking(True)

        def child() -> None:
            self.socket.close()
            self.watchdog.report_from_this_process()
            self.in_child = WorkerProcess(their_messages, self.functions, None if self.repeats_all else self.snapshot)
            self.in_child.take_over(self.stack_file)
            try:
                self.serve(their_socket.fileno())
            except BaseException:  # noqa: BLE001 - It ends the whole check, and the parent raises it for itself.
                self.in_child.leave(Done(has_raised=True, must_end=True))

        try:
            with their_socket, their_messages:
                return _forking.fork(child)
        except OSError as error:
            raise Unsupported(f"the function cannot get a process ({error}); isolate=False runs it here") from error

    def wait_for_case(self) -> dict[str, Any]:
        said: list[Printed | Warned | Logged] = []
        try:
            answer = self.listen(said)
            if answer.get("repeat"):
                said.clear()  # It says all that again.
            return answer
        finally:
            for message in said:
                message.replay()

    def listen(self, said: list[Printed | Warned | Logged]) -> dict[str, Any]:
        while True:
            message = self.receive()
            if isinstance(message, Done):
                return self.take_ending(message)
            if message is not None and len(said) < MOST_MESSAGES:
                said.append(message)
            if message is None and self.has_ended():
                return self.report_crash()
            if (limit := self.watchdog.passed_limit()) is not None:
                return self.report_hang(limit)

    def receive(self) -> Any:
        """None if nothing has come within a tick."""
        try:
            return self.messages.recv() if self.messages.poll(TICK_SECONDS) else None
        except (EOFError, ConnectionError):
            time.sleep(POLL_SECONDS)
            return None

    def take_ending(self, done: Done) -> dict[str, Any]:
        self.is_busy = False
        self.must_restart = done.must_end
        self.runs_only_here |= done.needs_terminal
        self.changes += done.has_side_effects
        self.repeats_all |= self.changes >= MOST_COMPARED_CHANGES
        must_be_seen = done.has_side_effects or self.repeats_all
        # Stray writes would spoil this process as they have the worker.
        return {"repeat": done.has_raised or done.needs_terminal or (must_be_seen and not done.must_end)}

    def has_ended(self) -> bool:
        """It is not reaped yet, so that its session's id stays taken."""
        assert self.process is not None
        try:
            return os.waitid(os.P_PID, self.process, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:
            return True

    def read_place(self) -> str:
        self.stack_file.seek(0)
        return find_place(self.stack_file.read())

    def report_crash(self) -> dict[str, Any]:
        place = self.read_place()
        message = f"the process that ran the function {describe_ending(self.stop())}"
        return {"finding": {"kind": "crash", "message": f"{message} at {place}" if place else message, "source": place}}

    def report_hang(self, limit: float) -> dict[str, Any]:
        assert self.process is not None
        os.kill(self.process, signal.SIGABRT)  # faulthandler then writes where it was.
        deadline = time.monotonic() + SECONDS_TO_WRITE_STACK
        while not self.has_ended() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        place = self.read_place()
        self.stop()
        message = f"a call has not ended after {limit:g} s{', and was at ' + place if place else ''}"
        message += ". If the function is only slow, give check() a larger timeout"
        return {"finding": {"kind": "hang", "message": message, "source": place}}

    def stop(self) -> int | None:
        """Ends the worker and all that it has started, and gives its wait status."""
        status = None
        if self.process is not None:
            # A negative id is a process group's. The search is slow, so it is only made in the middle of a case.
            for target in (self.process, -self.process, *(find_subprocesses(self.process) if self.is_busy else ())):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(target, signal.SIGKILL)
            # A program that ignores SIGCHLD has no children to wait for.
            with contextlib.suppress(ChildProcessError):
                status = os.waitpid(self.process, 0)[1]
        self.process = None
        self.must_restart = False
        self.files.close()
        return status
