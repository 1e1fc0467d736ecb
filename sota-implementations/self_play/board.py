"""Layers for an observation that is a board. Their weights are the same at every cell."""

import itertools
import math

import torch
from torch import Tensor, nn

from sotarl.common.nn.actor_critic import POLICY_GAIN
from sotarl.common.nn.initialization import orthogonal_init
from sotarl.common.nn.networks import Head, Linear
from sotarl.common.nn.parts import split_parts, split_state_and_images
from sotarl.common.spec import ObservationSpec, Part, Spec

# The work grows with the square of the cells, and the optimiser's with the cube of the planes.
SIDES = range(3, 33)
MOST_PLANES = 128
LINE_LENGTH = 4
# What each cell passes on to the MLP.
CELL_FEATURES = 2


def board_shape(part: Part) -> tuple[int, int, int] | None:
    """[planes, rows, columns], if the part is a grid of a board's size. Each category is a plane."""
    if part.kind == "categories" and len(part.shape) == 2 and len(set(part.counts)) == 1:
        planes, rows, columns = part.counts[0], *part.shape
    elif part.kind == "values" and part.grid is not None:
        planes, rows, columns = part.grid_shape
    else:
        return None
    return (planes, rows, columns) if planes <= MOST_PLANES and rows in SIDES and columns in SIDES else None


def find_board(spec: ObservationSpec) -> Part | None:
    """The largest one that the policy may read."""
    boards = [part for part in spec.parts if part.is_read and board_shape(part)]
    return max(boards, key=lambda part: part.encoded_shape, default=None)


def straight_lines(rows: int, columns: int) -> Tensor:
    """The cells [lines, length] of each line along a row, a column or a diagonal. Cells count row by row."""
    length = min(LINE_LENGTH, rows, columns)
    lines = []
    directions = [(0, 1), (1, 0), (1, 1), (1, -1)]
    for row, column, (down, right) in itertools.product(range(rows), range(columns), directions):
        places = [(row + step * down, column + step * right) for step in range(length)]
        if all(y < rows and 0 <= x < columns for y, x in places):
            lines.append([y * columns + x for y, x in places])
    return torch.tensor(lines)


def moves_of_cells(rows: int, columns: int, moves: int) -> Tensor:
    """[cells, moves]. The number of moves tells if each is a cell, perhaps with a pass, or a column."""
    if moves - rows * columns in (0, 1):
        return torch.eye(rows * columns, moves)
    return torch.eye(columns).repeat(rows, 1) if moves == columns else torch.zeros(rows * columns, moves)


def with_neighbours(grid: Tensor, axis: int) -> Tensor:
    """Each cell's channels between those of its two neighbours on that axis, which are 0 off the board."""
    edge = torch.zeros_like(grid.narrow(axis, 0, 1))
    padded = torch.cat([edge, grid, edge], axis)
    return torch.cat([padded.narrow(axis, start, grid.shape[axis]) for start in range(3)], -1)


class Board(nn.Module):
    """One small network reads every line, so what it learns from a column also holds for a diagonal.

    Each cell sums the lines through it, and a 3 x 3 convolution then sees it with its neighbours.
    """

    encoder_name = "board"  # For the line that describes the networks.
    lines: Tensor
    lines_of_cells: Tensor
    moves_of_cells: Tensor

    def __init__(self, spec: Spec, part: Part, channels: tuple[int, int, int]) -> None:
        super().__init__()
        self.spec = spec.observation
        self.index = self.spec.parts.index(part)
        planes, self.rows, self.columns = board_shape(part)  # type: ignore[misc]
        # How many planes lie side by side in the observation, for each cell.
        self.planes_last = (
            planes if part.kind == "categories" else part.shape[-1] if part.channels_last else 1
        )
        cells = self.rows * self.columns
        self.size = cells * CELL_FEATURES
        lines = straight_lines(self.rows, self.columns)
        moves = moves_of_cells(self.rows, self.columns, sum(spec.action.counts))
        self.register_buffer("lines", lines, persistent=False)
        self.register_buffer("lines_of_cells", torch.eye(cells)[lines].sum(1), persistent=False)
        self.register_buffer("moves_of_cells", moves, persistent=False)

        line_units, line_features, cell_units = channels
        self.line_layer = Linear(lines.shape[1] * planes, line_units)
        self.line_output = Linear(line_units, line_features)
        # A matrix product, and not a Conv2d, so that the policy can be written as C.
        self.cell_layer = Linear(9 * (line_features + planes + 1), cell_units)
        self.cell_output = Head(cell_units, 3 + CELL_FEATURES)
        orthogonal_init(self.line_layer)
        orthogonal_init(self.cell_layer)
        with torch.no_grad():
            self.cell_output.weight[:, :3] *= POLICY_GAIN
            self.cell_output.bias.zero_()

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Features [B, size] for the MLP, and what to add to its outputs: the logits, and the two values."""
        values = split_parts(self.spec, *split_state_and_images(self.spec, observation))[self.index]
        count = self.rows * self.columns
        # [B, cells, planes]. Any axis before the grid's, such as a history of positions, adds planes.
        cells = values.unflatten(1, (-1, count, self.planes_last)).transpose(1, 2).flatten(2)
        lines = self.line_output(self.line_layer(cells[:, self.lines].flatten(2)).relu())
        through = (lines.mT.flatten(0, 1) @ self.lines_of_cells).unflatten(0, (-1, lines.shape[2])).mT
        on_board = torch.ones_like(cells[..., :1])
        grid = torch.cat([through, cells, on_board], -1).unflatten(1, (self.rows, self.columns))
        windows = with_neighbours(with_neighbours(grid, 2), 1).flatten(1, 2)
        outputs = self.cell_output(self.cell_layer(windows).relu())
        logits = outputs[..., 0] @ self.moves_of_cells
        return outputs[..., 3:].flatten(1), torch.cat(
            [logits, outputs[..., 1:3].sum(1) / math.sqrt(count)], 1
        )
