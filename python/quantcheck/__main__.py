"""The `quantcheck` command of a wheel: it becomes the program, whose helper then runs in this Python."""

import os
import signal
import sys

from quantcheck._library import prefix


def main() -> None:
    os.environ.setdefault("QUANTCHECK_PYTHON", sys.executable)
    # Python ignores these, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    program = prefix() / "bin" / "quantcheck"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
