"""python -m loaders.probe MODULE RESULTS CASE...: what one loader makes of each case's checkpoint.

A loader's module has REFUSALS, the patterns of its own errors, and examine(), which says what it got wrong.
Each patches PyTorch or a loader, and so needs a process of its own.
"""

import importlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from loaders.reference import Reference


def judge(loader: Any, case: Path) -> tuple[str, str]:
    reference = Reference(case)
    try:
        difference = loader.examine(reference)
    except Exception as error:  # noqa: BLE001
        message = " ".join(f"{type(error).__name__}: {error}".split())
        # Any other error may be the fault of our stand-ins, or of a missing package.
        is_known = any(re.search(pattern, message) for pattern in loader.REFUSALS)
        return ("refuses" if is_known else "error"), message
    return ("misreads", difference) if difference else ("loads", "")


if __name__ == "__main__":
    module, results, *cases = sys.argv[1:]
    loader = importlib.import_module(f"loaders.{module}")
    Path(results).write_text(json.dumps([judge(loader, Path(case)) for case in cases]))
