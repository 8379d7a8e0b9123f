"""Triton kernels without a GPU."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from quantcheck._library import PathLike

Card = Literal["a100", "l4", "h100"]


@contextlib.contextmanager
def simulate(*, seed: int = 1, card: Card | None = None, suppress: PathLike | None = None) -> Iterator[None]:
    """Within it, Triton's kernels run on the simulator, with its memory and race checks.

    Tensors stay in host memory, and pose as CUDA tensors. A launch with a finding raises a SimulatorError. It is for one
    thread.

    Args:
        seed: Decides the order of blocks and warps, and which of an autotuner's configurations runs.
        card: The one to compile for. By default an sm_80 with 132 multiprocessors. FP8 needs "l4".
        suppress: A file of hazards to accept.
    """
    from quantcheck._torch_on_host import PosingAsCuda
    from quantcheck._triton_driver import launching_on_simulator

    # Outside it no tensor can be made on the GPU, so those from there count as if they were.
    with launching_on_simulator(PosingAsCuda(trusts_outsiders=True), seed, card, suppress):
        yield
