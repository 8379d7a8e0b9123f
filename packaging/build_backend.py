"""scikit-build-core, with CUDA 13 from PyPI where the machine has none."""

import os
import tempfile
from pathlib import Path
from typing import Any

import cuda_wheels
from scikit_build_core import build
from scikit_build_core.build import build_sdist, get_requires_for_build_sdist, prepare_metadata_for_build_wheel

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *cuda_wheels.needed()]


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    # The sources take much memory to compile, and Ninja would start two more than there are cores.
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    with tempfile.TemporaryDirectory() as folder:
        if cuda_wheels.needed():
            cuda_wheels.link(Path(folder, "cuda"))
            os.environ["CUDACXX"] = str(Path(folder, "cuda", "bin", "nvcc"))
        return str(build.build_wheel(wheel_directory, config_settings, metadata_directory))
