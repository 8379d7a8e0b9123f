"""Times PyTorch's own 4-bit product against its dense one, as a peer for `quantcheck bench`.

Weights are cold, and on a GPU the calls are replayed from a graph, as in bench's graph mode. The result file can be read
by `quantcheck compare`. `--device cpu` rehearses the script with PyTorch's CPU kernel.
"""

import argparse
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

GROUP_SIZE = 128
INNER_K_TILES = 8
MIDDLE_CODE = 8
ROTATION_BYTES = 512 << 20
SAMPLES = 11
SCALE = 2.0**-10

Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def pack(codes: torch.Tensor) -> tuple[torch.Tensor, Product]:
    """From [n, k] codes to the packed weights, and the product that takes them."""
    n, k = codes.shape
    grids = torch.zeros(k // GROUP_SIZE, n, 2, dtype=torch.bfloat16, device=codes.device)
    grids[..., 0] = SCALE
    if not codes.is_cuda:
        packed = torch._convert_weight_to_int4pack_for_cpu(codes, INNER_K_TILES)
        return packed, lambda x, weights: torch._weight_int4pack_mm_for_cpu(x, weights, GROUP_SIZE, grids)
    pairs = (codes[:, ::2] << 4 | codes[:, 1::2]).to(torch.uint8)
    packed = torch._convert_weight_to_int4pack(pairs, INNER_K_TILES)
    return packed, lambda x, weights: torch._weight_int4pack_mm(x, weights, GROUP_SIZE, grids)


def time_on_host(rotate: Callable[[], None]) -> float:
    start = time.perf_counter()
    rotate()
    return time.perf_counter() - start


def time_graph(graph: torch.cuda.CUDAGraph) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1000


def measure(product: Product, x: torch.Tensor, weights: torch.Tensor) -> tuple[float, float]:
    """The median seconds of one call, and their spread."""
    copies = [weights.clone() for _ in range(math.ceil(ROTATION_BYTES / weights.nbytes))]

    def rotate() -> None:
        for copy in copies:
            product(x, copy)

    rotate()
    if x.is_cuda:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            rotate()
        times = [time_graph(graph) for _ in range(SAMPLES)]
    else:
        times = [time_on_host(rotate) for _ in range(SAMPLES)]
    lower, median, upper = statistics.quantiles(times, method="inclusive")
    return median / len(copies), (upper - lower) / median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="the file to write")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--size", type=int, default=8192, help="K and N")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16, 64, 128, 256, 1024])
    options = parser.parse_args()
    size, on_gpu = options.size, options.device == "cuda"
    mode = "graph" if on_gpu else "cold"

    torch.manual_seed(1)
    codes = torch.randint(2 * MIDDLE_CODE, (size, size), dtype=torch.int32, device=options.device)
    packed, product = pack(codes)
    dense = ((codes - MIDDLE_CODE) * SCALE).to(torch.float16 if on_gpu else torch.float32)
    # Each row picks one channel, so nothing is rounded.
    one_hot = torch.eye(size, dtype=torch.bfloat16, device=options.device)[:: GROUP_SIZE + 1].contiguous()
    if not torch.equal(product(one_hot, packed).float(), dense.T[:: GROUP_SIZE + 1].float()):
        sys.exit(f"PyTorch {torch.__version__}'s product is wrong for the packing that this script knows")

    rows = []
    for m in options.rows:
        x = torch.randn(m, size, device=options.device)
        seconds, spread = measure(product, x.to(torch.bfloat16), packed)
        baseline, _ = measure(torch.nn.functional.linear, x.to(dense.dtype), dense)
        name = f"torch.int4/{m}x{size}x{size}/{mode}"
        print(f"{name}: {seconds * 1e6:.1f} us; spread {spread:.1%}; {baseline / seconds:.2f}x {dense.dtype}")
        rows.append(
            {"name": name, "row": name, "kernel": "torch.int4", "contract": "none", "mode": mode}
            | {"device": "gpu" if on_gpu else "cpu", "hardware": torch.cuda.get_device_name() if on_gpu else "host"}
            | {"m": m, "k": size, "n": size, "seconds": seconds, "spread": spread, "samples": SAMPLES}
            | {"baseline_seconds": baseline, "speedup": baseline / seconds}
        )
    context = {"format": "quantcheck-bench", "version": 1, "torch": torch.__version__}
    partial = options.json.with_name(options.json.name + ".partial")
    partial.write_text(json.dumps({"context": context, "benchmarks": rows}, indent=2))
    partial.replace(options.json)


if __name__ == "__main__":
    main()
