"""Triton kernels on the simulator."""

import ctypes
import runpy
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from optional import import_or_skip

import quantcheck

torch = import_or_skip("torch")
triton = import_or_skip("triton")
tl = import_or_skip("triton.language")
triton_gptq = import_or_skip("triton_gptq")

# PyPI's PyTorch loads the real runtime like this, and the simulator must work beside it.
for runtime in Path(shutil.which("nvcc") or ".").resolve().parent.glob("../lib64/libcudart.so.1?"):
    ctypes.CDLL(str(runtime), ctypes.RTLD_GLOBAL)


def check_changed(old, new):
    source = Path(triton_gptq.__file__).read_text()
    assert source.count(old) == 1
    Path("changed.py").write_text(source.replace(old, new))
    changed = runpy.run_path(str(Path("changed.py").absolute()))
    return quantcheck.check(changed["gptq_matmul"], accepts=triton_gptq.ACCEPTS, device="sim")


def test_the_example_passes():
    report = runpy.run_path(triton_gptq.__file__, run_name="__main__")["report"]
    assert report.details["device"] == "sim" or torch.cuda.is_available()
    assert not report.details["large_cases"]["lacks_far_offsets"]


def test_a_zero_point_off_by_one_is_named():
    assert check_changed("& 15) + 1", "& 15)").cause == "zero_point_off_by_one"


@pytest.mark.parametrize(
    ("mask", "tensor"), [(", mask=(rows < m) & (columns < n)", "y"), (", mask=channels < k, other=0", "g_idx")]
)
def test_a_missing_mask_is_named_by_its_tensor_and_line(mask, tensor):
    lines = Path(triton_gptq.__file__).read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if mask in text)
    finding = check_changed(mask, "").findings[0]
    assert finding.kind == "out_of_bounds" and f"'{tensor}'" in finding.message
    assert finding.source.endswith(f"changed.py:{line}")


@triton.jit
def copy_without_masks(source, target, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(source + at)
    tl.store(target + at, values)


def test_a_load_is_named_by_its_own_line_and_not_the_next():
    line = Path(__file__).read_text().splitlines().index("    values = tl.load(source + at)") + 1
    with quantcheck.simulate(), pytest.raises(quantcheck.SimulatorError, match=f"test_triton.py:{line}: a 4-byte read"):
        copy_without_masks[(1,)](torch.ones(100, device="cuda"), torch.ones(128, device="cuda"), BLOCK=128)


@triton.jit
def add_kernel(stream, update, size, BLOCK: tl.constexpr, STEP: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * STEP + tl.arange(0, BLOCK)
    tl.store(stream + at, tl.load(stream + at, at < size) + tl.load(update + at, at < size), at < size)


def adding(*steps):
    configs = [triton.Config({"BLOCK": 128, "STEP": step}, num_warps=1) for step in steps]
    tuned = triton.autotune(configs, key=[])(add_kernel)

    def add(stream, update):
        with torch.cuda.device(stream.device):
            tuned[lambda meta: (triton.cdiv(stream.numel(), meta["STEP"]),)](stream, update, stream.numel())

    return add


def test_every_configuration_of_an_autotuner_is_judged():
    quantcheck.assert_correct(adding(128, 128), "model.residual", device="sim")
    for steps in ((128, 64), (64, 128)):
        report = quantcheck.check(adding(*steps), "model.residual", device="sim")
        assert "global_race" in [finding.kind for finding in report.findings]
        assert not quantcheck.check(adding(*steps), "model.residual", device="sim", case=report.failing_case)


@triton.jit(do_not_specialize=["k"])
def add_rows_kernel(stream, update, order, k, INDEX: tl.constexpr):
    row = tl.load(order + tl.program_id(0)).to(INDEX)
    columns = tl.program_id(1) * 1024 + tl.arange(0, 1024)
    at, inside = row * k + columns, columns < k
    tl.store(stream + at, tl.load(stream + at, inside) + tl.load(update + at, inside), inside)


def adding_rows(index, order_of=lambda update: torch.arange(len(update), device="cuda")):
    def add(stream, update):
        m, k = stream.shape
        widened = update.float().contiguous()
        add_rows_kernel[m, triton.cdiv(k, 1024)](stream, widened, order_of(update), k, INDEX=index)

    return add


def test_offsets_past_31_bits_are_tried():
    report = quantcheck.assert_correct(adding_rows(tl.int64), "model.residual", device="sim")
    assert not report.details["large_cases"]["lacks_far_offsets"]

    report = quantcheck.check(adding_rows(tl.int32), "model.residual", device="sim")
    assert report.verdict == "fail" and report.findings[0].kind == "out_of_bounds"
    assert not quantcheck.check(adding_rows(tl.int32), "model.residual", device="sim", case=report.failing_case)
    assert quantcheck.check(adding_rows(tl.int64), "model.residual", device="sim", case=report.failing_case)


@triton.jit
def count_kernel(order):
    tl.store(order + tl.program_id(0), tl.program_id(0))


def order_from_a_launch(update):
    order = torch.full((len(update),), -1, device="cuda")
    count_kernel[(len(update),)](order)
    return order + 0


def order_from_the_data(update):
    order = torch.full((len(update),), -1, device="cuda")
    order.copy_(torch.argsort(update[:, 0].nan_to_num()))
    return order


@pytest.mark.parametrize("order_of", [order_from_a_launch, order_from_the_data])
def test_a_sample_does_not_go_by_values_that_it_has_not_computed(order_of):
    quantcheck.assert_correct(adding_rows(tl.int64, order_of), "model.residual", device="sim")


def test_launch_code_that_needs_the_values_gets_no_huge_case_and_the_report_says_so():
    def order_of(update):
        return torch.from_numpy(update[:, 0].cpu().numpy().argsort()).cuda()

    report = quantcheck.assert_correct(adding_rows(tl.int64, order_of), "model.residual", device="sim")
    assert "none with offsets past 2^31" in report.text


def test_a_tensor_that_is_kept_from_a_sample_gives_no_verdict():
    kept = []

    def add_and_keep(stream, update):
        if not kept or kept[0].numel() < update.numel():
            kept[:] = [torch.empty(update.numel(), device="cuda")]
        adding_rows(tl.int64)(stream, kept[0][: update.numel()].view_as(update).copy_(update))

    quantcheck.assert_correct(add_and_keep, "model.residual", device="sim")
    with pytest.raises(quantcheck.Unsupported, match="kept a tensor from a huge case"):
        quantcheck.check(add_and_keep, "model.residual", device="sim")


def test_code_that_launches_nothing_is_unchecked():
    report = quantcheck.check(lambda stream, update: stream + update, "model.residual", device="sim")
    assert report.verdict == "unchecked" and report.findings[0].kind == "not_simulated"


@triton.jit
def scaled_sum_kernel(x, total, scale, offset, unused, BLOCK: tl.constexpr):
    values = tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.atomic_add(total, tl.sum(values) * scale + offset)


def test_ordinary_launch_code_runs_outside_a_check():
    with quantcheck.simulate():
        x = torch.arange(512.0).cuda()
        total = torch.zeros(1, device="cuda")
        scaled_sum_kernel[(0,)](x, total, 0.5, -3, None, BLOCK=128)
        scaled_sum_kernel[(2,)](x[256:], total, 0.5, -3, None, BLOCK=128)
        torch.cuda.synchronize()
        assert total.is_cuda and total.item() == sum(range(256, 512)) / 2 - 6
        with pytest.raises(quantcheck.SimulatorError, match=r"out_of_bounds.*'x' \(2048 bytes\)"):
            scaled_sum_kernel[(3,)](x[256:], total, 0.5, -3, None, BLOCK=128)
        with pytest.raises(quantcheck.SimulatorError, match="uninitialised.*'total'"):
            scaled_sum_kernel[(1,)](x, torch.empty_like(total), 0.5, -3, None, BLOCK=128)
        scaled_sum_kernel[(1,)](x, total.zero_(), 2.0, 0, None, BLOCK=128)
    assert not total.is_cuda and total.item() == 2 * sum(range(128))


def test_a_tensor_on_the_cpu_is_refused_as_by_triton():
    with quantcheck.simulate():
        total = torch.zeros(1, device="cuda")
        for x in (torch.ones(128), torch.ones(128, device="cuda").cpu(), torch.ones(64).repeat(2)):
            assert not x.is_cuda
            with pytest.raises(ValueError, match="'x' cannot be accessed"):
                scaled_sum_kernel[(1,)](x, total, 1.0, 0, None, BLOCK=128)
            scaled_sum_kernel[(1,)](x.to(total.device) * 1, total, 1.0, 0, None, BLOCK=128)
        assert total.item() == 3 * 128

    forgotten = torch.zeros(128)

    def add_forgotten(stream, update):
        add_kernel[(1,)](stream, forgotten, 1, BLOCK=128, STEP=128)

    assert "cpu tensor" in quantcheck.check(add_forgotten, "model.residual", device="sim").text


@triton.jit
def fill_kernel(out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), 1.0)


def test_a_tensor_is_initialised_only_as_far_as_it_is_written():
    with quantcheck.simulate():
        x, total = torch.empty(128, device="cuda"), torch.zeros(1, device="cuda")
        fill_kernel[(1,)](x, BLOCK=64)
        with pytest.raises(quantcheck.SimulatorError, match="uninitialised"):
            scaled_sum_kernel[(1,)](x, total, 1.0, 0, None, BLOCK=128)
        x[64:] = 2
        scaled_sum_kernel[(1,)](x, total.zero_(), 1.0, 0, None, BLOCK=128)
        assert total.item() == 3 * 64


@triton.jit
def grouped_kernel(table, BLOCK: tl.constexpr):
    out = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.arange(0, BLOCK), tl.program_id(0) + 1.0)


def test_a_kernel_may_load_its_pointers_from_a_table():
    with quantcheck.simulate():
        first, second = torch.zeros(32, device="cuda"), torch.zeros(64, device="cuda")
        addresses = [first.data_ptr(), second[32:].data_ptr()]
        table = torch.tensor(addresses, device="cuda")
        grouped_kernel[(2,)](table, BLOCK=32)
        assert (first.sum().item(), second.sum().item(), table.tolist()) == (32, 64, addresses)
        with pytest.raises(quantcheck.SimulatorError, match="out_of_bounds"):
            grouped_kernel[(2,)](table, BLOCK=64)


@triton.jit
def grouped_product_kernel(a_table, b_table, c_table, rows, BLOCK: tl.constexpr):
    group, side = tl.program_id(0), tl.arange(0, BLOCK)
    a = tl.load(a_table + group).to(tl.pointer_type(tl.float16))
    b = tl.load(b_table + group).to(tl.pointer_type(tl.float16))
    c = tl.load(c_table + group).to(tl.pointer_type(tl.float32))
    tile, inside = side[:, None] * BLOCK + side[None, :], side[:, None] < tl.load(rows + group)
    tl.store(c + tile, tl.dot(tl.load(a + tile, inside, other=0), tl.load(b + tile)), inside)


def generate_groups(rng, counts):
    def draw(rows):
        return rng.integers(-4, 5, (rows, 16)).astype(np.float16)

    return {"a": draw(sum(counts)), "weights": [draw(16) for _ in counts], "counts": counts}


def grouped_reference(a, weights, counts):
    parts = np.split(a.astype(np.float32), np.cumsum(counts)[:-1])
    return {"c": np.concatenate([part @ weight for part, weight in zip(parts, weights, strict=True)])}


GROUPED = quantcheck.Contract(
    "grouped", {"counts": [(3,), (16, 0, 5, 0)]}, generate=generate_groups, reference=grouped_reference, cases=3
)


def preparing_tables(dtype=torch.int64, repack=torch.clone, more_rows=0):
    def prepare(a, weights, counts, c):
        starts = np.cumsum([0, *counts[:-1]]).tolist()
        repacked = [repack(weight) for weight in weights]
        addresses = (
            [a.data_ptr() + start * a.stride(0) * a.element_size() for start in starts],
            [weight.data_ptr() for weight in repacked],
            [c.data_ptr() + start * c.stride(0) * c.element_size() for start in starts],
        )
        tables = [torch.tensor(table, dtype=dtype, device="cuda") for table in addresses]
        return {"tables": tables, "rows": torch.tensor(counts).cuda() + more_rows, "kept": repacked}

    return prepare


def grouped_product(tables, rows):
    grouped_product_kernel[(len(rows),)](*tables, rows, BLOCK=16)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64])
def test_prepare_may_make_tables_of_inputs_outputs_and_its_own_tensors(dtype):
    quantcheck.assert_correct(grouped_product, GROUPED, prepare=preparing_tables(dtype), device="sim")


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ({"more_rows": 1}, r"out_of_bounds.*\*a_table\[0\]"),
        ({"repack": lambda weight: weight[:15].clone()}, r"out_of_bounds.*\*b_table\[0\]"),
        ({"repack": lambda weight: weight.cpu()}, "out_of_bounds"),
        ({"repack": torch.empty_like}, "uninitialised"),
    ],
)
def test_a_fault_through_a_loaded_pointer_is_found(fault, text):
    with pytest.raises(AssertionError, match=text):
        quantcheck.assert_correct(grouped_product, GROUPED, prepare=preparing_tables(**fault), device="sim")


@triton.jit
def add_through_table_kernel(table, size):
    at = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    stream, update = tl.load(table).to(tl.pointer_type(tl.float32)), tl.load(table + 1).to(tl.pointer_type(tl.float32))
    tl.store(stream + at, tl.load(stream + at, at < size) + tl.load(update + at, at < size), at < size)


def test_a_built_in_contract_takes_tables_too():
    def prepare(stream, update):
        widened = update.float().contiguous()
        return {"table": torch.tensor([stream.data_ptr(), widened.data_ptr()], device="cuda"), "kept": widened}

    def add(table, m, k):
        add_through_table_kernel[(triton.cdiv(m * k, 1024),)](table, m * k)

    quantcheck.assert_correct(add, "model.residual", prepare=prepare, device="sim", accepts="m<=3")


@triton.jit
def write_table_kernel(table, target):
    tl.store(table + tl.program_id(0), (target + 32 * tl.program_id(0)).to(tl.int64))


def test_a_table_may_come_from_before_the_simulation_or_from_a_kernel():
    early = torch.zeros(1 << 16)
    early_table = torch.tensor([early.data_ptr(), early[32:].data_ptr()])
    with quantcheck.simulate():
        grouped_kernel[(2,)](early_table, BLOCK=32)
        late, late_table = torch.zeros(64, device="cuda"), torch.empty(2, dtype=torch.int64, device="cuda")
        write_table_kernel[(2,)](late_table, late)
        grouped_kernel[(2,)](late_table, BLOCK=32)
    assert early.sum() == late.sum() == 3 * 32


def test_the_time_within_tritons_launch_is_no_hang():
    def slow_grid(meta):
        time.sleep(1)
        return (1,)

    def fill(out):
        fill_kernel[slow_grid](out, BLOCK=64)

    ones = quantcheck.Contract("ones", generate=lambda rng: {}, reference=lambda: torch.ones(64), cases=1)
    quantcheck.assert_correct(fill, ones, device="sim", timeout=0.5)


def test_the_example_of_a_contract_passes_and_fails_with_a_planted_change():
    example = import_or_skip("test_norm_quantize")
    assert len(Path(example.__file__).read_text().splitlines()) < 40
    example.test_norm_quantize()
    source = Path(example.__file__).with_name("norm_quantize.py").read_text()
    assert source.count(" / n + epsilon") == 1
    Path("changed.py").write_text(source.replace(" / n + epsilon", " / BLOCK + epsilon"))
    changed = runpy.run_path(str(Path("changed.py").absolute()))["norm_quantize"]
    report = quantcheck.check(changed, example.CONTRACT, device="sim")
    assert report.verdict == "fail" and "scales[0] is" in report.text and "case: m=1 n=1 size=1.0" in report.text


def add_on_few_multiprocessors(stream, update):
    """It has scratch memory for 128 of them."""
    count = torch.cuda.get_device_properties(stream.device).multi_processor_count
    scratch = torch.zeros(128, device="cuda")
    add_kernel[(2,)](scratch, scratch.clone(), count, BLOCK=128, STEP=128)
    stream += update


def test_the_cases_meet_a_full_sized_card_or_the_one_that_is_named():
    def verdict(**options):
        return quantcheck.check(add_on_few_multiprocessors, "model.residual", accepts="k<=64 m<=9", **options).verdict

    assert [verdict(device="sim"), verdict(card="l4")] == ["fail", "pass"]
    with quantcheck.simulate(card="h100"):
        assert torch.cuda.get_device_capability() == (9, 0)
    with pytest.raises(quantcheck.InputError, match="a100, l4 or h100"):
        verdict(device="sim", card="t4")


@triton.jit
def racing_kernel(out):
    tl.store(out, tl.program_id(0))


def test_a_hazard_can_be_suppressed():
    def add_and_race(stream, update):
        racing_kernel[(2,)](torch.zeros(1, device="cuda"))
        stream += update

    options = {"device": "sim", "accepts": "k<=64 m<=9"}
    report = quantcheck.check(add_and_race, "model.residual", **options)
    Path("accepted.txt").write_text(report.details["findings"][0]["suppress"][0])
    report = quantcheck.assert_correct(add_and_race, "model.residual", suppress="accepted.txt", **options)
    assert [finding.kind for finding in report.suppressed] == ["global_race"]
    with quantcheck.simulate(suppress="accepted.txt"):
        racing_kernel[(2,)](torch.zeros(1, device="cuda"))


@triton.jit
def pipelined_kernel(a, b, c, k, BLOCK: tl.constexpr):
    side = tl.arange(0, BLOCK)
    sums = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        left = tl.load(a + side[:, None] * k + start + side[None, :])
        sums = tl.dot(left, tl.load(b + (start + side[:, None]) * BLOCK + side[None, :]), sums)
    tl.store(c + side[:, None] * BLOCK + side[None, :], sums)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_pipelined_product_raises_no_false_alarm(dtype):
    a, b = torch.randint(-8, 8, (2, 64, 320), generator=torch.Generator().manual_seed(1)).to(dtype)
    b, c = b.T.contiguous(), torch.empty(64, 64)
    with quantcheck.simulate():
        pipelined_kernel[(1,)](a, b, c, 320, BLOCK=64, num_stages=3)
    assert torch.equal(c, a.float() @ b.float())


@pytest.mark.parametrize("b_dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_an_fp8_product_on_ada_keeps_fourteen_bits(b_dtype):
    a, b = torch.randint(-7, 8, (2, 64, 128), generator=torch.Generator().manual_seed(1)).float()
    # The first output is 2^14 + 1, of which the tensor core drops the last bit.
    a[0], b[0] = 0, 0
    a[0, :2] = b[0, :2] = torch.tensor([128, 1])
    expected, c = a @ b.T, torch.empty(64, 64)
    expected[0, 0] = 2**14
    with quantcheck.simulate(card="l4"):
        pipelined_kernel[(1,)](a.to(torch.float8_e4m3fn), b.T.contiguous().to(b_dtype), c, 128, BLOCK=64)
    assert torch.equal(c, expected)


def test_an_fp8_product_on_the_default_card_points_to_later_ones():
    a, c = torch.ones(64, 64).to(torch.float8_e4m3fn), torch.empty(64, 64)
    with pytest.raises(quantcheck.Unsupported, match="card='l4'"), quantcheck.simulate():
        pipelined_kernel[(1,)](a, a, c, 64, BLOCK=64)


@triton.jit
def convert_kernel(source, target):
    at = tl.arange(0, 256)
    tl.store(target + at, tl.load(source + at).to(target.dtype.element_ty))


@pytest.mark.parametrize(
    ("card", "narrow", "wide"),
    [("l4", torch.float8_e4m3fn, torch.bfloat16), ("h100", torch.float8_e5m2, torch.float32)],
)
def test_every_finite_fp8_code_converts_both_ways(card, narrow, wide):
    codes = torch.arange(256, dtype=torch.uint8)
    codes[~codes.view(narrow).float().isfinite()] = 0
    with quantcheck.simulate(card=card):
        widened, back = torch.empty(256, dtype=wide, device="cuda"), torch.empty(256, dtype=narrow, device="cuda")
        convert_kernel[(1,)](codes.view(narrow), widened)
        convert_kernel[(1,)](widened, back)
    assert torch.equal(widened, codes.view(narrow).to(wide))
    assert torch.equal(back.view(torch.uint8), codes)
