"""The layers that read a board, and their optimiser."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import compose
from torch.nn.functional import conv2d

from sotarl.algos.self_play.board import find_board, straight_lines
from sotarl.algos.self_play.self_play import SelfPlay
from sotarl.algos.self_play.soap import Soap
from sotarl.common.envs.spaces import read_spaces

ROWS, COLUMNS, PLANES = 4, 5, 2
LAYOUTS = {
    "planes last": (spaces.MultiBinary((ROWS, COLUMNS, PLANES)), lambda planes: planes),
    "planes first": (spaces.Box(0, 1, (PLANES, ROWS, COLUMNS)), lambda planes: planes.transpose(2, 0, 1)),
    "categories": (spaces.MultiDiscrete(np.full((ROWS, COLUMNS), PLANES)), lambda planes: planes.argmax(-1)),
}


def agent_for(observation_space, moves, *overrides):
    spec = read_spaces(observation_space, spaces.Discrete(moves)).model_copy(update={"turn_based": True})
    return SelfPlay(compose("self_play", *overrides), spec)


def test_the_lines_are_those_of_the_known_games():
    assert [len(straight_lines(*size)) for size in [(3, 3), (6, 7)]] == [8, 69]


@pytest.mark.parametrize(
    ("layout", "moves"), [("planes last", 5), ("planes first", 20), ("categories", 21), ("planes last", 9)]
)
@torch.no_grad()
def test_the_board_agrees_with_a_walk_along_its_lines_and_a_convolution(layout, moves):
    space, arrange = LAYOUTS[layout]
    agent = agent_for(spaces.Dict(a_clock=spaces.Discrete(3), board=space), moves)
    board = agent.model.board
    board.cell_output.weight.normal_()
    planes = torch.eye(PLANES)[torch.randint(PLANES, (ROWS, COLUMNS))]
    seen = agent.spec.observation.encode({"a_clock": 1, "board": arrange(planes.numpy())})
    features, outputs = board(torch.from_numpy(seen)[None])

    through = torch.zeros(ROWS, COLUMNS, 5)
    for start, step in itertools.product(np.ndindex(ROWS, COLUMNS), [(0, 1), (1, 0), (1, 1), (1, -1)]):
        rows, columns = (np.array(start) + np.arange(4)[:, None] * step).T
        if rows.max() < ROWS and 0 <= columns.min() <= columns.max() < COLUMNS:
            through[rows, columns] += board.line_output(
                board.line_layer(planes[rows, columns].view(1, 8)).relu()
            )
    grid = torch.cat([through, planes, torch.ones(ROWS, COLUMNS, 1)], -1).permute(2, 0, 1)
    kernels = board.cell_layer.weight.view(3, 3, 8, 16).permute(3, 2, 0, 1)
    cells = board.cell_output(
        conv2d(grid, kernels, board.cell_layer.bias[0], padding=1).relu().permute(1, 2, 0)
    )
    own = cells[..., 0]
    logits = {
        5: own.sum(0),
        20: own.flatten(),
        21: torch.cat([own.flatten(), torch.zeros(1)]),
        9: torch.zeros(9),
    }
    expected = torch.cat([logits[moves], cells[..., 1:3].sum((0, 1)) / 20**0.5])
    torch.testing.assert_close(outputs[0], expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(features[0], cells[..., 3:].flatten(), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_history_of_positions_adds_planes_to_each_cell():
    history = np.random.default_rng(0).integers(2, size=(3, 5, 5, 2))
    results = []
    for planes in (history, np.concatenate(history, -1)):
        torch.manual_seed(0)
        agent = agent_for(spaces.MultiBinary(planes.shape), 25)
        results.append(agent.model.board(torch.from_numpy(agent.spec.observation.encode(planes))[None]))
    torch.testing.assert_close(*results)


def test_no_encoder_is_suggested_for_a_board():
    assert "network.encoder" not in agent_for(spaces.MultiBinary((3, 3, 2)), 9).spec.describe()


def test_what_is_no_board_goes_only_to_the_mlp():
    shapes = [(42,), (2, 7), (33, 33, 2), (8, 8, 129)]
    for space in [*map(spaces.MultiBinary, shapes), spaces.Box(0, 255, (8, 8, 3), np.uint8)]:
        assert find_board(read_spaces(space, spaces.Discrete(2)).observation) is None
    assert agent_for(spaces.MultiBinary((3, 3, 2)), 9, "network.board_channels=null").model.board is None


def test_soap_is_adam_along_the_eigenvectors():
    generator = np.random.default_rng(0)
    grads = generator.normal(size=(40, 3, 4)) * [1, 2, 3, 4] + 1
    cfg = compose("self_play", "optim.lr=0.1").optim
    matrix, other, same = (torch.zeros(3, 4, requires_grad=True) for _ in range(3))
    soap, adam = Soap([other, matrix], cfg, [matrix]), torch.optim.Adam([same], 0.1, eps=1e-5)
    # It starts from a full covariance, whose eigenvectors are unique but for their signs.
    left, right = np.diag([1.0, 2, 3]), np.diag([1.0, 2, 3, 4])
    soap.left[0].covariance.copy_(torch.from_numpy(left))
    soap.right[0].covariance.copy_(torch.from_numpy(right))
    basis, mean, square, expected = np.eye(12), 0, 0, 0
    for step, grad in enumerate(grads, 1):
        same.grad = torch.from_numpy(grad).float()
        adam.step()
        soap.minimize(((matrix + other) * same.grad).sum())
        soap.refresh(step)

        mean = 0.9 * mean + 0.1 * grad.ravel()
        square = 0.99 * square + 0.01 * (basis.T @ grad.ravel()) ** 2
        expected -= 0.1 * basis @ (basis.T @ mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step)))
        left, right = 0.985 * left + 0.015 * grad @ grad.T, 0.985 * right + 0.015 * grad.T @ grad
        if step <= 16 or step == 32:
            basis = np.kron(np.linalg.eigh(left)[1], np.linalg.eigh(right)[1])
    np.testing.assert_allclose(matrix.detach().flatten(), expected, atol=1e-3)
    torch.testing.assert_close(other, same)
