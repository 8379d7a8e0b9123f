"""A Triton driver whose GPU is the simulator. Triton's own compiler makes the PTX, as for a real one."""

import contextlib
import functools
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.runtime import _allocation
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import get_cache_manager
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

from quantcheck import _library
from quantcheck._errors import SimulatorError, Unsupported
from quantcheck._library import PathLike
from quantcheck._report import findings_in
from quantcheck._sampling import PosingInSample
from quantcheck._staging import Staging
from quantcheck._torch_on_host import GPU, WARP_SIZE, PosingAsCuda, posing_as_cuda
from quantcheck._triton_arguments import Arguments
from quantcheck._watchdog import excused

OLDEST_TRITON = (3, 4)
MOST_THREADS = 1024
NO_E4M3 = "fp8e4nv not supported in this architecture"
# Triton places these fences and waits, so a kernel's author can do nothing about a doubtful one.
WARNINGS_FOR_THE_COMPILER = ("missing_proxy_fence", "wgmma_in_flight")
INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
LOCATION = re.compile(r"^[ \t]*\.loc\s.*$", re.MULTILINE)


@functools.lru_cache(maxsize=256)
def read_ptx(key: str) -> str:
    files = list(Path(get_cache_manager(key).cache_dir).glob("*.ptx"))
    if not files:
        raise Unsupported("Triton's cache holds no PTX for the kernel; TRITON_STORE_BINARY_ONLY must not be set")
    # LLVM counts the lines of inline assembly as further lines of Python, which would blame the one after a load.
    return INLINE_ASSEMBLY.sub(lambda block: LOCATION.sub("", block[0]), files[0].read_text(encoding="utf-8"))


@functools.cache
def find_ptxas(architecture: int) -> str:
    """Triton's own, which can assemble its version of PTX. Later releases have two, and choose by the card."""
    if hasattr(triton.knobs.nvidia, "ptxas_blackwell"):
        return str(get_ptxas(architecture).path)
    return str(triton.knobs.nvidia.ptxas.path)


@functools.cache
def warm_up() -> None:
    """Triton digests all its own files before it first looks in its cache. Its versions keep that function apart."""
    for module in (triton.runtime.cache, triton.compiler.compiler):
        if hasattr(module, "triton_key"):
            module.triton_key()


def architecture_of(card: Mapping[str, Any]) -> int:
    return int(10 * card["major"] + card["minor"])


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.signature = source.signature
        self.metadata = metadata
        # Older releases may lay a program's blocks out along several axes.
        self.cluster = list(getattr(metadata, "cluster_dims", None) or (metadata.num_ctas, 1, 1))

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        if getattr(self.metadata, "profile_scratch_size", 0):
            raise Unsupported(f"the kernel {self.metadata.name} is instrumented for Triton's profiler")
        if x * y * z == 0:
            return
        # Before the kernel's arguments come a stream, handles and hooks.
        arguments = rest[len(rest) - len(self.signature) :]
        driver = triton.runtime.driver.active
        staging = Staging(isinstance(driver.posing, PosingInSample), driver.posing.is_on_gpu)
        parameters = Arguments(staging, getattr(self.metadata, "tensordesc_meta", None))
        for (name, kind), value in zip(self.signature.items(), arguments, strict=True):
            parameters.add(name, kind, value)
        grid = [int(programs) * blocks for programs, blocks in zip((x, y, z), self.cluster, strict=True)]
        if self.metadata.global_scratch_size != 0:
            parameters.add("Triton's scratch memory", "*i8", self.allocate_scratch(math.prod(grid)))
        driver.posing.before_launch(staging.storages, staging.has_pointer_table)
        self.launch(grid, staging, driver)

    def allocate_scratch(self, blocks: int) -> Any:
        """From the function that `triton.set_allocator` was given. Later releases keep it in a context variable."""
        allocator = _allocation._allocator
        allocate = allocator.get() if hasattr(allocator, "get") else allocator
        return allocate(blocks * self.metadata.global_scratch_size, self.metadata.global_scratch_align, 0)

    def launch(self, grid: list[int], staging: Staging, driver: "Driver") -> None:
        options, tensors = staging.describe()
        options |= {
            "ptx": read_ptx(self.metadata.hash),
            "entry": self.metadata.name,
            "grid": grid,
            "cluster": self.cluster if math.prod(self.cluster) > 1 else [0, 0, 0],
            "block": [self.metadata.num_warps * WARP_SIZE, 1, 1],
            "shared_bytes": self.metadata.shared,
            "cooperative": bool(self.metadata.launch_cooperative_grid),
            "seed": driver.seed,
            "suppress": driver.suppress,
        }
        result = _library.ask("qc_launch", options, tensors).document
        for warning in findings_in(result, "warnings"):
            if warning.kind not in WARNINGS_FOR_THE_COMPILER:
                warnings.warn(str(warning), RuntimeWarning, stacklevel=2)
        if result["findings"] or not result["completed"]:
            raise SimulatorError(findings_in(result))


class Driver:
    """What Triton asks of a driver and of its `utils`. It does not inherit, as the abstract methods vary by version."""

    launcher_cls = Launcher

    def __init__(self, card: Mapping[str, Any], posing: PosingAsCuda, seed: int, suppress: PathLike | None) -> None:
        self.card = card
        self.architecture = architecture_of(card)
        self.posing = posing
        self.seed = seed
        self.suppress = suppress
        self.utils = self

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.architecture, WARP_SIZE)

    def get_current_device(self) -> int:
        """Triton keeps compiled kernels by device, and no real one has a negative number."""
        return -self.architecture

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return GPU

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_device_interface(self) -> Any:
        raise Unsupported("the simulator has no clock to benchmark by")

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": self.card["block_shared_bytes"],
            "multiprocessor_count": self.card["multiprocessors"],
            "warpSize": WARP_SIZE,
        }

    def load_binary(self, *_: Any) -> tuple[None, None, int, int, int]:
        """No module, or Triton would later ask whichever driver is then active to unload it. No registers, no spills."""
        return None, None, 0, 0, MOST_THREADS


TUNED_RUN = Autotuner.run
# It compiles and simulates. Either may take long, and the simulator finds endless loops by itself.
EXCUSED_RUN = excused()(JITFunction.run)


def run_untuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Any configuration may win on some GPU, so all must be right. The seed picks one."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs: list[Any] = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    first = triton.runtime.driver.active.seed % len(configs)
    *others, last = configs[first:] + configs[:first]
    for config in others:
        with (
            contextlib.suppress(OutOfResources, triton.compiler.errors.CompileTimeAssertionFailure),
            mock.patch.object(tuner, "configs", [config]),
        ):
            return TUNED_RUN(tuner, *args, **kwargs)
    with mock.patch.object(tuner, "configs", [last]):
        return TUNED_RUN(tuner, *args, **kwargs)


def needs_e4m3(error: BaseException | None) -> bool:
    """Whether Triton refused that type for the card. An error in a function that the kernel calls is the cause."""
    return error is not None and (NO_E4M3 in str(error) or needs_e4m3(error.__cause__))


@contextlib.contextmanager
def launching_on_simulator(
    posing: PosingAsCuda, seed: int, card: str | None = None, suppress: PathLike | None = None
) -> Iterator[None]:
    if tuple(int(part) for part in triton.__version__.split(".")[:2]) < OLDEST_TRITON:
        raise Unsupported(
            f"this is Triton {triton.__version__}, and {'.'.join(map(str, OLDEST_TRITON))} or later is needed"
        )
    # Asking for the active driver would look for a GPU.
    before = dict(vars(triton.runtime.driver))
    selected = _library.ask("qc_select_card", {"card": card}).document
    _library.ask("qc_select_card", {"card": card, "ptxas": find_ptxas(architecture_of(selected))})
    try:
        with (
            posing_as_cuda(selected, posing),
            mock.patch.object(Autotuner, "run", run_untuned),
            mock.patch.object(JITFunction, "run", EXCUSED_RUN),
        ):
            triton.runtime.driver.set_active(Driver(selected, posing, seed, suppress))
            yield
    except triton.CompilationError as error:
        if needs_e4m3(error):
            raise Unsupported(
                "the kernel uses e4m3, which Triton does not compile for sm_80; card='l4' and card='h100' have it"
            ) from error
        raise
    finally:
        vars(triton.runtime.driver).update(before)
