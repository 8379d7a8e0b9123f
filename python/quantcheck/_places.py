"""Tells the user's code from ours and from installed libraries'."""

import functools
import os
from collections.abc import Iterable

PACKAGE = os.path.dirname(__file__)
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def is_ours(file: str) -> bool:
    return os.path.dirname(file) == PACKAGE


@functools.cache
def is_users(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return not (is_ours(file) or is_installed or file.startswith((STANDARD_LIBRARY, "<frozen")))


def innermost_place(frames: Iterable[tuple[str, int | None]]) -> str:
    """As "file:line", from frames with the innermost first. A library's counts only if none is the user's."""
    foreign = [(file, line) for file, line in frames if not is_ours(file)]
    best = [(file, line) for file, line in foreign if is_users(file)] or foreign
    return f"{best[0][0]}:{best[0][1]}" if best else ""
