"""Our own kernels for images give torch's numbers."""

import itertools
import math

import pytest
import torch
from graph_helpers import Learner, assert_trains_as_eager
from torch import nn

from sotarl.common.compile import images
from sotarl.common.compile.private import image_kernels, tuned

aten = torch.ops.aten
pytestmark = pytest.mark.skipif(
    tuned.why_not_tuned() is not None or torch.backends.cpu.get_cpu_capability() not in images.LANES,
    reason="needs the tuned path and AVX2",
)


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def pixels(*shape):
    return torch.rand(shape).contiguous(memory_format=torch.channels_last)


def geometry(stride=1, padding=0, dilation=1, transposed=False, groups=1):
    return [stride] * 2, [padding] * 2, [dilation] * 2, transposed, [0, 0], groups


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("shape", "outputs", "side", "stride", "padding"),
    [
        ((5, 12, 15, 23), 48, 3, 1, 1),  # Some channels, rows, columns and tiles are left over.
        ((1, 3, 31, 48), 16, 5, 2, 2),
        slow((3, 4, 84, 84), 32, 8, 4, 0),
        slow((3, 3, 43, 46), 32, 8, 4, 0),  # The last pixels are in no window.
        slow((7, 32, 20, 20), 64, 4, 2, 0),
        slow((3, 20, 13, 18), 16, 3, 2, 1),
        slow((9, 16, 2, 2), 16, 3, 1, 1),
        slow((2, 8, 9, 11), 16, 5, 1, 2),
    ],
)
def test_a_convolution_and_its_gradients(shape, outputs, side, stride, padding, threads, monkeypatch):
    monkeypatch.setattr(images, "THEIR_COSTS", {"forward": 100, "backward": 100})
    x, weight, bias = pixels(*shape), torch.randn(outputs, shape[1], side, side), torch.randn(outputs + 1)[1:]
    sizes = geometry(stride, padding)

    def assert_close(found, expected):
        assert found.shape == expected.shape
        assert (found - expected).abs().max() <= 3e-5 * expected.abs().max()

    for used, largest in itertools.product([bias, None], [math.inf, 0]):
        monkeypatch.setattr(images, "LARGEST_PATCH_PRODUCT", largest)
        expected = aten.convolution(x, weight, used, *sizes)
        assert_close(images.convolution(x, weight, used, *sizes), expected)
    grad = torch.randn(expected.shape)
    for wanted in ([True, True, True], [False, True, False]):
        arguments = (grad, x, weight, [outputs], *sizes, wanted)
        found, again = images.convolution_backward(*arguments), images.convolution_backward(*arguments)
        assert [part is not None for part in found] == wanted
        for part, twin, expected in zip(found, again, aten.convolution_backward(*arguments), strict=True):
            if part is not None:
                assert_close(part, expected)
                assert torch.equal(part, twin)


def test_other_convolutions_are_left_to_torch(monkeypatch):
    x, weight = pixels(8, 32, 16, 16), torch.zeros(32, 32, 3, 3)
    assert images.convolution(x, weight, None, *geometry()) is not NotImplemented
    others = [
        (x.contiguous(), weight, geometry()),
        (x.bfloat16(), weight.bfloat16(), geometry()),
        (x, weight[:20], geometry()),
        (x, weight[..., :2], geometry()),
        (x, weight, geometry(dilation=2)),
        (x, weight, geometry(transposed=True)),
        (x, weight[:, :16], geometry(groups=2)),
    ]
    for source, filters, sizes in others:
        assert images.convolution(source, filters, None, *sizes) is NotImplemented
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    assert images.convolution(x, weight, None, *geometry()) is NotImplemented


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("channels", [3, 4])
def test_bytes_become_floats_with_their_channels_last(channels, layout, threads):
    source = torch.randint(256, (3, channels, 13, 17), dtype=torch.uint8).contiguous(memory_format=layout)
    found = images.convert(source, dtype=torch.float32, memory_format=torch.channels_last)
    assert torch.equal(found, source.float())
    assert found.is_contiguous(memory_format=torch.channels_last)


def test_a_source_that_does_not_build_is_reported(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(image_kernels, "TO_FLOAT", "not C++ %d")
    source = torch.zeros(1, 11, 2, 2, dtype=torch.uint8)
    assert images.convert(source, dtype=torch.float32, memory_format=torch.channels_last) is NotImplemented
    assert "Fell back to torch's kernel" in capsys.readouterr().out


@pytest.mark.slow
def test_a_graph_of_strided_and_padded_convolutions_trains_as_eager():
    layers = [nn.Conv2d(4, 32, 8, 4), nn.Tanh(), nn.Conv2d(32, 32, 3, 1, 1)]
    agent = Learner(lambda: nn.Sequential(*layers))
    agent.batch = pixels(16, 4, 44, 52)
    (step,) = assert_trains_as_eager(agent).steps
    assert step.traced.graph.code.count("sotarl.on_images") == 4
