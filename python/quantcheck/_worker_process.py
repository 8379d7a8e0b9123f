"""What the worker process does besides running cases: it tells its parent all that a test could have seen."""

import faulthandler
import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple, NoReturn

from quantcheck._forking import exit_at_once, flush_output
from quantcheck._named_call import Function
from quantcheck._side_effects import Snapshot
from quantcheck._watchdog import note_progress

NEED_THE_TERMINAL = {"builtins.breakpoint", "builtins.input", "pdb.Pdb"}


class Printed(NamedTuple):
    stream: str
    text: str

    def replay(self) -> None:
        print(self.text, end="", file=getattr(sys, self.stream))


class Warned(NamedTuple):
    text: str
    categories: list[tuple[str, str]]
    """The module and name of its class and of that one's bases. The parent may lack the first."""
    file: str
    line: int

    def replay(self) -> None:
        known = (getattr(sys.modules.get(module), name, None) for module, name in self.categories)
        category = next(filter(None, known))
        # Its own constructor may want other arguments.
        message = category.__new__(category, self.text)
        warnings.showwarning(message, category, self.file, self.line)


class Logged(NamedTuple):
    fields: dict[str, Any]

    def replay(self) -> None:
        logging.getLogger(self.fields["name"]).callHandlers(logging.makeLogRecord(self.fields))


class Done(NamedTuple):
    """The last message about a case."""

    has_side_effects: bool = False
    has_raised: bool = False
    must_end: bool = False
    needs_terminal: bool = False


class WorkerProcess:
    def __init__(self, messages: Connection, functions: Sequence[Function], before: Snapshot | None) -> None:
        """Without a snapshot of the functions, it does not look for side effects."""
        self.messages = messages
        self.functions = functions
        self.before = before
        self.sending = threading.RLock()
        self.imported: set[str] = set()

    def send(self, message: Printed | Warned | Logged | Done) -> None:
        with self.sending:
            self.messages.send(message)

    def take_over(self, stack_file: IO[bytes]) -> None:
        """If the process ends, the Python stack is in that file."""

        def exit_with_stack(status: int) -> NoReturn:
            faulthandler.dump_traceback(stack_file)
            exit_at_once(status)

        faulthandler.enable(stack_file)
        os._exit = exit_with_stack
        sys.settrace(None)
        sys.stdout = io.TextIOWrapper(SentOutput(self, "stdout"), "utf-8", "backslashreplace", write_through=True)
        sys.stderr = io.TextIOWrapper(SentOutput(self, "stderr"), "utf-8", "backslashreplace", write_through=True)
        warnings.showwarning = self.send_warning
        logging.Logger.callHandlers = lambda _, record: self.send_record(record)  # type: ignore[method-assign, assignment]
        sys.addaudithook(self.audit)

    def send_warning(
        self, message: Any, category: type[Warning], filename: str, lineno: int, file: Any = None, line: Any = None
    ) -> None:
        self.send(
            Warned(str(message), [(base.__module__, base.__name__) for base in category.__mro__], filename, lineno)
        )

    def send_record(self, record: logging.LogRecord) -> None:
        logging.Formatter().format(record)  # It puts an exception's text in the record.
        plain = {name: value for name, value in vars(record).items() if isinstance(value, str | int | float)}
        self.send(Logged(plain | {"msg": record.getMessage()}))

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in NEED_THE_TERMINAL:
            self.leave(Done(must_end=True, needs_terminal=True))
        # A large library takes long to import, and that is no hang.
        if event == "import" and arguments[0] not in self.imported:
            self.imported.add(arguments[0])
            note_progress()

    def report_case(self, question: Mapping[str, Any]) -> None:
        flush_output()
        has_side_effects = False
        if self.before is not None:
            now = Snapshot(self.functions)
            has_side_effects = now.differs_from(self.before)
            self.before = now
        self.send(Done(has_side_effects, question["step_failed"], question["spoiled_memory"]))

    def leave(self, message: Done) -> NoReturn:
        self.send(message)
        exit_at_once(0)


class SentOutput(io.BufferedIOBase):
    """The parent's stream may be one that only it can read, as under pytest's capsys."""

    def __init__(self, process: WorkerProcess, stream: str) -> None:
        self.process = process
        self.name = stream
        self.original = getattr(sys, stream)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self.original.fileno())

    def write(self, octets: Any) -> int:
        self.process.send(Printed(self.name, bytes(octets).decode(errors="replace")))
        return len(octets)
