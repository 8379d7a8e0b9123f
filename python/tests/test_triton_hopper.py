"""Triton kernels on the simulated H100: wgmma, tensor descriptors, the allocator and clusters."""

import contextvars
import re
from unittest import mock

import pytest
from optional import import_or_skip

import quantcheck

torch = import_or_skip("torch")
triton = import_or_skip("triton")
tl = import_or_skip("triton.language")
TensorDescriptor = import_or_skip("triton.tools.tensor_descriptor").TensorDescriptor
driver = import_or_skip("quantcheck._triton_driver")

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ROWS, DEPTH, COLUMNS, TILE = 72, 336, 136, 64
GRID = (triton.cdiv(ROWS, TILE), triton.cdiv(COLUMNS, TILE))


@triton.jit
def by_descriptors(x, weight, y, depth, TILE: tl.constexpr):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, TILE):
        sums = tl.dot(x.load([row, start]), weight.load([column, start]).T, sums)
    y.store([row, column], sums.to(y.dtype))


@triton.jit
def by_own_descriptors(x, weight, y, rows, depth, columns, TILE: tl.constexpr):
    x = tl.make_tensor_descriptor(x, [rows, depth], [depth, 1], [TILE, TILE])
    weight = tl.make_tensor_descriptor(weight, [columns, depth], [depth, 1], [TILE, TILE])
    y = tl.make_tensor_descriptor(y, [rows, columns], [columns, 1], [TILE, TILE])
    by_descriptors(x, weight, y, depth, TILE)


@triton.jit
def by_pointers(x, weight, y, rows, depth, columns, TILE: tl.constexpr, PROMOTE: tl.constexpr):
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, TILE):
        k = start + tl.arange(0, TILE)
        left = tl.load(x + row * depth + k[None, :], (row < rows) & (k[None, :] < depth), 0.0)
        right = tl.load(weight + column * depth + k[:, None], (column < columns) & (k[:, None] < depth), 0.0)
        sums = tl.dot(left, right, sums, max_num_imprecise_acc=PROMOTE)
    tl.store(y + row * columns + column, sums, (row < rows) & (column < columns))


def launch_by_descriptors(x, weight, y, **options):
    by_descriptors[GRID](
        *(TensorDescriptor.from_tensor(t, [TILE, TILE]) for t in (x, weight, y)), DEPTH, TILE, **options
    )


def launch_by_own_descriptors(x, weight, y):
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    by_own_descriptors[GRID](x, weight, y, ROWS, DEPTH, COLUMNS, TILE)


def is_exact(launch, dtype, card="h100", seed=0):
    generator = torch.Generator().manual_seed(1)
    x, weight = (torch.randint(-3, 4, (rows, DEPTH), generator=generator).float() for rows in (ROWS, COLUMNS))
    y = torch.empty(ROWS, COLUMNS)
    with quantcheck.simulate(card=card, seed=seed):
        launch(x.to(dtype), weight.to(dtype), y)
    return torch.equal(y, x @ weight.T)


@pytest.mark.parametrize(
    ("dtype", "promote"), [(torch.bfloat16, None), (torch.float8_e4m3fn, None), (torch.float8_e4m3fn, TILE)]
)
def test_an_ordinary_product_raises_no_alarm(dtype, promote):
    assert is_exact(lambda *tensors: by_pointers[GRID](*tensors, ROWS, DEPTH, COLUMNS, TILE, promote), dtype)


@pytest.mark.parametrize("card", ["h100", "a100"])
def test_descriptors_may_be_arguments(card):
    assert is_exact(launch_by_descriptors, torch.float16, card)


def test_descriptors_may_be_made_in_the_allocators_memory():
    assert contextvars.copy_context().run(is_exact, launch_by_own_descriptors, torch.float8_e5m2)


def test_a_program_may_be_a_cluster():
    assert is_exact(lambda *tensors: launch_by_descriptors(*tensors, num_ctas=2), torch.float16)


def test_a_product_without_its_barriers_wait_fails_on_every_seed():
    read_ptx = driver.read_ptx

    def without_wait(key):
        ptx, count = re.subn(r"mbarrier\.try_wait\S* (\w+),[^;]*;", r"mov.pred \1, 1;", read_ptx(key), count=1)
        assert count == 1
        return ptx

    with mock.patch.object(driver, "read_ptx", without_wait):
        for seed in range(20):
            with pytest.raises(quantcheck.SimulatorError, match="missing_wait|early_refill"):
                is_exact(launch_by_descriptors, torch.float16, seed=seed)


def test_a_descriptor_that_claims_too_many_rows_leaves_its_tensor():
    def launch(x, weight, y):
        wrong = TensorDescriptor(x, [ROWS + 1, DEPTH], [DEPTH, 1], [TILE, TILE])
        by_descriptors[GRID](wrong, *(TensorDescriptor.from_tensor(t, [TILE, TILE]) for t in (weight, y)), DEPTH, TILE)

    with pytest.raises(quantcheck.SimulatorError, match="out_of_bounds.*'x'"):
        is_exact(launch, torch.float16)


@triton.jit
def scaled_product(x, weight, y, x_scale, weight_scale, depth, TILE: tl.constexpr):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, TILE):
        sums += tl.dot(x.load([row, start]), weight.load([column, start]).T) * tl.load(x_scale)
    y.store([row, column], (sums * tl.load(weight_scale)).to(y.dtype))


def test_a_product_with_descriptors_passes_its_contract():
    def fp8_matmul(x, weight, x_scale, weight_scale, y):
        described = (TensorDescriptor.from_tensor(t, [TILE, TILE]) for t in (x, weight, y))
        grid = tuple(triton.cdiv(side, TILE) for side in y.shape)
        scaled_product[grid](*described, x_scale, weight_scale, x.shape[1], TILE)

    quantcheck.assert_correct(
        fp8_matmul,
        "fp8.matmul",
        accepts="weight_dtype=e4m3 x_dtype=e4m3 weight_scaling=tensor x_scaling=tensor dtype=bf16 strided=0 "
        "bias_dtype=none k%16 n%16 m>=2",
        arithmetic="inner_bits=14 promote=64",
        card="h100",
    )
