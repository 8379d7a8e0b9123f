"""Triton kernels without a GPU."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def simulate(*, seed: int = 1) -> Iterator[None]:
    """Within it, Triton compiles for sm_80, and kernels run on the simulator with its memory and race checks.

    Tensors stay in host memory, and pose as CUDA tensors. A launch with a finding raises a SimulatorError. The seed
    decides the order of blocks and warps, and which of an autotuner's configurations runs. It is for one thread.
    """
    from quantcheck._torch_on_host import posing_as_cuda
    from quantcheck._triton_driver import launching_on_simulator

    with posing_as_cuda(), launching_on_simulator(seed):
        yield
