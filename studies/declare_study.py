"""Runs `quantcheck declare` on the kernels of faults/study, and on those for FP8's tensor cores.

A correct one must get its own declaration within a minute, and one that misreads its weights must get none.
Usage: declare_study.py BUILD_FOLDER
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MOST_SECONDS = 60
VARIANTS = ("forward", "reverse", "tree", "offset", "factored", "biased", "atomics", "tensor", "pipeline")
FP16_VARIANTS = ("half_groups", "half_tensor")
WRONG_WEIGHTS = ("one_code", "neighbours_scale", "tail_dropped", "one_zero_point", "nibbles_swapped")


def declare(build: Path, plugin: str, kernel: str, *flags: str) -> tuple[dict[str, Any], float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(build / "bin/quantcheck"), "declare", str(build / "tests" / plugin), "--only", kernel, *flags]
        start = time.monotonic()
        subprocess.run(
            [*command, "--device", "sim", "--json", "found.json"], cwd=folder, capture_output=True, check=False
        )
        seconds = time.monotonic() - start
        (entry,) = json.loads(Path(folder, "found.json").read_text())["kernels"]
    print(f"{kernel:<42} {seconds:5.1f} s  {entry['outcome']:<6} {entry['arithmetic'] or ''}", flush=True)
    return entry, seconds


def default_pairs(build: Path, contract: str) -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(build / "bin/quantcheck"), "list", contract, "--json", "list.json"]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        (listed,) = json.loads(Path(folder, "list.json").read_text())["contracts"]
    return {f"{key['name']}={key['default']}" for key in listed["arithmetic_keys"]}


def is_recovered(build: Path, plugin: str, kernel: str, *flags: str) -> bool:
    entry, seconds = declare(build, plugin, kernel, *flags)
    wanted = set(entry["declared"].split()) - default_pairs(build, entry["contract"])
    return entry["outcome"] == "found" and set(entry["arithmetic"].split()) == wanted and seconds < MOST_SECONDS


def main(build: Path) -> int:
    kernels = [f"study.{variant}.f16" for variant in VARIANTS + FP16_VARIANTS]
    kernels += [f"study.{variant}.bf16" for variant in VARIANTS]
    wrong = [kernel for kernel in kernels if not is_recovered(build, "product_study.so", f"{kernel}.correct")]
    for kernel in ("fp8.matmul.promoted", "fp8.matmul.unpromoted"):
        if not is_recovered(build, "fp8_tensor_cores.so", kernel, "--card", "l4"):
            wrong.append(kernel)
    for faulty in (f"{kernel}.{fault}" for kernel in kernels for fault in WRONG_WEIGHTS):
        if declare(build, "product_study.so", faulty)[0]["outcome"] != "none":
            wrong.append(faulty)
    print(f"Not as expected: {', '.join(wrong) or 'none'}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
