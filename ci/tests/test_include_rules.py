"""Includes run only downwards, as CONTRIBUTING.md's table has it. The oracle and what it judges share no code."""

import re
from pathlib import Path, PurePosixPath

import pytest

ROOT = Path(__file__).resolve().parents[2]
# A folder may also include what those may.
DIRECTLY_BELOW = {
    "include": [],
    "reference": [],
    "kernels": ["include"],
    "simulator": ["include"],
    "examples": ["include"],
    "faults": ["kernels"],
    "faults/tests": ["faults", "simulator"],
    "bench/baselines": ["kernels"],
    "studies/yardstick": [],
    "ci": [],
    "io": ["reference"],
    "checkpoint": ["io"],
    "recorder": ["include", "io"],
    "device": ["include", "io"],
    "device/compiler": ["device"],
    "device/engine": ["device"],
    "device/runner": ["device/simulation"],
    "device/simulation": ["device/compiler"],
    "properties": ["device/runner", "device/engine", "checkpoint"],
    "quant": ["device/engine", "checkpoint"],
    "transcode": ["device/engine", "checkpoint"],
    "studies": ["properties", "faults"],
    "golden": ["properties"],
    "bench": ["properties"],
    "api": ["golden"],
    "cli": ["golden", "bench", "quant", "transcode"],
    "fuzz": ["checkpoint", "simulator"],
}
SUFFIXES = {".h", ".hpp", ".cpp", ".cuh", ".cu"}
# Kernels must not know that they are simulated, and the references must not need CUDA.
FORBIDDEN = {"kernels": r"quantcheck/(sim|library)\.h|Eigen/", "reference": r"cuda|cublas|cusolver"}


def folder_of(path):
    return max(
        (folder for folder in DIRECTLY_BELOW if PurePosixPath(path).is_relative_to(folder)), key=len, default=None
    )


def reachable(folder):
    return {folder}.union(*map(reachable, DIRECTLY_BELOW[folder]))


def violations(path, text):
    own = folder_of(path)
    if own is None:
        return [f"{path} is in no known folder"]
    found = []
    for name in re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)', text, re.MULTILINE):
        places = [((ROOT / path).parent / name).resolve(), ROOT / name, ROOT / "include" / name]
        target = next(
            (place.relative_to(ROOT) for place in places if place.is_file() and place.is_relative_to(ROOT)), None
        )
        runs_upward = target is not None and folder_of(target) not in reachable(own)
        takes_a_test = target is not None and "tests" in target.parts and "tests" not in PurePosixPath(path).parts
        if runs_upward or takes_a_test or (own in FORBIDDEN and re.match(FORBIDDEN[own], name)):
            found.append(f"{path} includes {name}")
    return found


def test_the_tree_keeps_the_rules():
    folders = [
        entry for entry in ROOT.iterdir() if entry.is_dir() and not entry.name.startswith((".", "build", "dist"))
    ]
    files = [file for folder in folders for file in folder.rglob("*") if file.suffix in SUFFIXES]
    assert len(files) > 400
    assert [found for file in files for found in violations(file.relative_to(ROOT).as_posix(), file.read_text())] == []


@pytest.mark.parametrize(
    ("path", "include"),
    [
        ("kernels/cpu/new.cpp", '"reference/tensor.hpp"'),
        ("kernels/cpu/new.cpp", '"../../reference/tensor.hpp"'),
        ("kernels/layout/new.cu", "<quantcheck/sim.h>"),
        ("bench/baselines/new.cu", '"reference/tensor.hpp"'),
        ("bench/new.cpp", '"kernels/common/launch.cuh"'),
        ("reference/new.cpp", "<quantcheck/kernel.h>"),
        ("reference/new.cpp", "<cuda_fp16.h>"),
        ("quant/new.cpp", '"properties/contract.hpp"'),
        ("cli/new.cpp", '"simulator/finding.hpp"'),
        ("cli/new.cpp", '"cli/tests/fixture.hpp"'),
        ("elsewhere/new.cpp", "<vector>"),
    ],
)
def test_a_wrong_include_is_refused(path, include):
    assert len(violations(path, f"#include {include}\n")) == 1
