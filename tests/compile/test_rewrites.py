"""The forms that replace an operation on a CPU give its numbers."""

import pytest
import torch
from graph_helpers import Learner, compiler_for

from sotarl.common.compile.rewrites import CPU_REWRITES

aten = torch.ops.aten


def test_tanh_is_close_bounded_and_keeps_a_nan():
    extremes = torch.tensor([0, 1e-30, 1e30, torch.inf, -torch.inf, torch.nan])
    x = torch.cat([torch.linspace(-12, 12, 1_000_000 - len(extremes)), extremes]).view(-1, 100)
    found = CPU_REWRITES[aten.tanh.default](x)
    torch.testing.assert_close(found.double(), x.double().tanh(), rtol=4e-7, atol=0, equal_nan=True)
    assert found.nan_to_num().abs().max() <= 1


@pytest.mark.parametrize("members", [(), (2,)])
@pytest.mark.parametrize("columns", [2, 4])
def test_a_product_with_few_columns(members, columns):
    left = torch.randn(*members, 300, 64)
    right = torch.randn(*members, 64, columns)
    found = CPU_REWRITES[aten.bmm.default if members else aten.mm.default](left, right)
    torch.testing.assert_close(found, left @ right, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_compiled_product_with_few_columns_reads_the_right_slice():
    x, heads = torch.randn(9, 40), torch.randn(2, 3, 40)
    torch.testing.assert_close(compiler_for(Learner())(lambda: x @ heads[1].T)(), x @ heads[1].T)


@pytest.mark.parametrize("members", [(), (2,)])
@pytest.mark.parametrize("columns", [1, 3, 17])
def test_a_narrow_weights_gradient(members, columns):
    left = torch.randn(*members, 101, 65).mT
    right = torch.randn(*members, 101, columns)
    found = CPU_REWRITES[aten.bmm.default if members else aten.mm.default](left, right)
    assert found.is_contiguous()
    torch.testing.assert_close(found, left @ right, rtol=1e-4, atol=1e-4)


def test_rows_are_gathered_by_a_part_of_a_list():
    source = torch.randn(50, 3, 7)
    rows = torch.randint(50, (40,))[5::2]
    assert torch.equal(CPU_REWRITES[aten.index_select.default](source, 0, rows), source[rows])
    assert CPU_REWRITES[aten.index_select.default](source.mT, 0, rows).is_contiguous()  # As torch's are.
