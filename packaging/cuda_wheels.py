"""CUDA 13 from NVIDIA's packages on PyPI, for a build on a machine that lacks it. They need no driver, and about 2 GB.

cuda_wheels.py needed       prints what pip must install: nothing, if the machine has CUDA 13
cuda_wheels.py link FOLDER  makes FOLDER a toolkit, from the packages that this Python has
"""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

WHEELS = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cuda-culibos==13.0.85",
    "nvidia-cublas==13.1.0.3",
    "nvidia-cusolver==12.0.4.66",
    "nvidia-cusparse==12.6.3.3",
    "nvidia-nvjitlink==13.0.88",
]


def needed() -> list[str]:
    """It looks in the same places, in the same order, as cmake/toolchain.cmake."""
    nvcc = shutil.which(os.environ.get("CUDACXX") or "nvcc", path=os.environ.get("PATH", "") + ":/usr/local/cuda/bin")
    version = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout if nvcc else ""
    return [] if "release 13." in version else WHEELS


def link(toolkit: Path) -> None:
    root = Path(str(metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")))
    # The packages lack the names that nvcc and the linker look for.
    links = {root / "lib64": root / "lib", toolkit: root}
    links |= {
        library.with_name(library.name.partition(".so.")[0] + ".so"): library for library in root.glob("lib/*.so.*")
    }
    for name, target in links.items():
        if name.resolve() == target.resolve():  # A build may be using it.
            continue
        name.unlink(missing_ok=True)
        name.symlink_to(target)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["needed"]:
            print(*needed())
        case ["link", folder]:
            link(Path(folder))
        case _:
            sys.exit(__doc__)
