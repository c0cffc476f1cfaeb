"""A feature pyramid as one table of cells, and RoIAlign as gathers from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from edgekit.models.scenes.geometry import areas, sides, take


@dataclass(frozen=True)
class Pyramid:
    table: Tensor
    """[batch, cells, channels]: each level's cells row by row, the finest level first."""
    shapes: tuple[tuple[int, int], ...]
    """Each level's height and width."""

    @classmethod
    def of(cls, levels: Sequence[Tensor]) -> "Pyramid":
        table = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)
        return cls(table, tuple((level.shape[2], level.shape[3]) for level in levels))

    def pool(self, boxes: Tensor, cells: int) -> Tensor:
        """[batch, ..., 4] to [batch, ..., cells * cells, channels], with one bilinear sample for each cell.

        Each box reads the level on which its samples lie one to two cells apart.
        """
        shape, boxes = boxes.shape[:-1], boxes.detach().flatten(1, -2)
        counts = [height * width for height, width in self.shapes]
        limits = boxes.new_tensor([cells**2 / count for count in counts[1:]])
        level = (areas(boxes).unsqueeze(-1) >= limits).long().sum(-1)
        starts = accumulate(counts, initial=0)
        layout = level.new_tensor([[w, h, start] for (h, w), start in zip(self.shapes, starts, strict=False)])
        layout = torch.nn.functional.embedding(level, layout).unsqueeze(-1)
        sizes = layout[:, :, :2]

        steps = boxes.new_tensor([(step + 0.5) / cells for step in range(cells)])
        places = (boxes[..., :2, None] + sides(boxes).unsqueeze(-1) * steps) * sizes - 0.5
        places = places.relu().minimum(sizes.to(places.dtype) - 1)
        before = places.floor()
        # Clamped again as integers, so that a NaN cannot point outside the table.
        near = before.long().clamp(min=0).minimum(sizes - 1)
        taps = torch.stack([near, (near + 1).minimum(sizes - 1)], -1)
        shares = torch.stack([1 - (places - before), places - before], -1)

        rows = taps[:, :, 1] * layout[:, :, :1] + layout[:, :, 2:]
        positions = (rows[:, :, :, None, :, None] + taps[:, :, 0, None, :, None, :]).flatten(1, 3).flatten(2)
        weights = shares[:, :, 1, :, None, :, None] * shares[:, :, 0, None, :, None, :]
        return self._blend(positions, weights.flatten(1, 3).flatten(2)).view(*shape, cells * cells, -1)

    def _blend(self, positions: Tensor, weights: Tensor) -> Tensor:
        # An embedding bag would be exported as a Loop. Torch 2.6 has no `is_exporting`.
        if torch.compiler.is_compiling():
            return weights.unsqueeze(2) @ take(self.table, positions)
        starts = torch.arange(len(self.table), device=positions.device).view(-1, 1, 1) * self.table.shape[1]
        blended = torch.nn.functional.embedding_bag(
            (positions + starts).flatten(0, 1),
            self.table.flatten(0, 1),
            per_sample_weights=weights.flatten(0, 1).to(self.table.dtype),
            mode="sum",
        )
        return blended.float()
