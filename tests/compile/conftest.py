import pytest
import torch

from sotarl.common.compile.compiler import Compiler


@pytest.fixture
def replayed(monkeypatch):
    """Replays each trace as it is, with no Inductor: what a CUDA graph does. Gives the traces."""
    graphs = []

    def trace_only(compiler, graph, inputs):
        graphs.append(graph)
        return torch.no_grad()(graph)

    monkeypatch.setattr(Compiler, "_compile_graph", trace_only)
    return graphs
