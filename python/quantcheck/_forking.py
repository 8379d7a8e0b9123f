"""A fork after which OpenMP works, nothing is printed twice, and the child cannot outlive its parent."""

import contextlib
import ctypes
import gc
import os
import random
import re
import resource
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

PR_SET_PDEATHSIG = 1
OMP_PAUSE_SOFT = 1

libc = ctypes.CDLL(None)
# A checked function may replace or call os._exit.
exit_at_once = os._exit


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    libc.fflush(None)


def end_openmp_threads() -> list[ctypes.CDLL]:
    """GCC's runtime would wait for its threads in the child. Returns the copies of it that are too old to end them."""
    too_old = []
    with contextlib.suppress(OSError):
        for path in set(re.findall(rb" (/.*/libgomp[^/\n]*)$", Path("/proc/self/maps").read_bytes(), re.MULTILINE)):
            runtime = ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)
            if not hasattr(runtime, "omp_pause_resource_all") or runtime.omp_pause_resource_all(OMP_PAUSE_SOFT) != 0:
                too_old.append(runtime)
    return too_old


def fork(child: Callable[[], None]) -> int:
    """Returns the child's id, which is also that of its session and process group. So Ctrl-C reaches only the parent."""
    flush_output()
    old_runtimes = end_openmp_threads()
    random_state = random.getstate()
    with warnings.catch_warnings():
        # Python warns of any other thread, and NumPy's BLAS has some.
        warnings.simplefilter("ignore", DeprecationWarning)
        process = os.fork()
    if process != 0:
        return process
    try:
        os.setsid()
        libc.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Collecting would copy the parent's whole heap, and run the finalizers of its garbage.
        gc.freeze()
        random.setstate(random_state)  # Python seeds it anew in a child.
        for runtime in old_runtimes:
            runtime.omp_set_num_threads(1)
        if old_runtimes and "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)
        child()
    finally:
        exit_at_once(1)
