"""The encoder and its two heads. It has no positions: only the attention mask knows of any order."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.tasks.diagnosis.vocabulary import CODES_PER_SYMPTOM

UNSEEN = -1e4
"""Added to the score of a key that a query may not see. It fits float16."""


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    heads: int
    hidden: int
    dropout: float


def special_codes(symptoms: int) -> tuple[int, int]:
    """Those of [D], which diagnoses, and [S], which asks. They follow the codes of the findings."""
    return CODES_PER_SYMPTOM * symptoms + 1, CODES_PER_SYMPTOM * symptoms + 2


class Diaformer(nn.Module):
    def __init__(self, size: Size, symptoms: int, diseases: int) -> None:
        super().__init__()
        width = size.width

        def embedding(rows: int) -> nn.Parameter:
            return nn.Parameter(0.02 * torch.randn(rows, width))

        self.questions = embedding(symptoms + 1)
        """Each symptom's token and then END. They are also the weights of the last layer that asks."""
        self.denied = embedding(symptoms)
        self.specials, self.states, self.types = embedding(2), embedding(2), embedding(2)
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(size.dropout)
        self.blocks = nn.ModuleList(_Block(size) for _ in range(size.layers))
        self.ask = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width))
        self.ask_bias = nn.Parameter(torch.zeros(symptoms + 1))
        self.diagnose = nn.Linear(width, diseases)

    def embeddings(self) -> Tensor:
        """A row for each code. The state and the type "none" are part of the special tokens' own rows."""
        stated = torch.stack([self.questions[:-1], self.denied], 1) + self.states
        findings = (stated[:, None] + self.types[:, None]).flatten(0, 2)
        table: Tensor = self.norm(torch.cat([torch.zeros_like(findings[:1]), findings, self.specials]))
        return table

    def encode(self, tokens: Tensor, mask: Tensor, wanted: Callable[[Tensor], Tensor]) -> Tensor:
        """`wanted` picks the tokens that a head reads; the last block spends little on the others."""
        tokens = self.dropout(tokens)
        for block in self.blocks[:-1]:
            tokens = block(tokens, mask, lambda every: every)
        encoded: Tensor = self.blocks[-1](tokens, mask, wanted)
        return encoded

    def forward(
        self, codes: Tensor, mask: Tensor, diagnosing: Tensor, asking: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The logits of diseases and of questions, at those places in the flattened rows."""
        places = torch.cat([diagnosing, asking])
        tokens = functional.embedding(codes, self.embeddings())
        encoded = self.encode(tokens, mask, lambda every: every.flatten(0, 1).index_select(0, places))
        first, second = torch.split(encoded, [len(diagnosing), len(asking)])
        return self.diagnose(first), functional.linear(self.ask(second), self.questions, self.ask_bias)

    def sparse_weights(self) -> list[str]:
        """The heads too: pruning them only at export would change many of the questions."""
        linear = [f"{name}.weight" for name, part in self.named_modules() if isinstance(part, nn.Linear)]
        return [*linear, "questions"]


class _Block(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width, self._heads = size.width, size.heads
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, size.hidden), nn.Linear(size.hidden, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(size.dropout)

    def forward(self, tokens: Tensor, mask: Tensor, wanted: Callable[[Tensor], Tensor]) -> Tensor:
        queries, keys, values = (
            self.project(tokens).unflatten(-1, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        )
        scores = queries @ keys.transpose(-1, -2) * queries.shape[-1] ** -0.5 + mask
        attended = (self.dropout(scores.softmax(-1)) @ values).transpose(1, 2).flatten(2)
        tokens = self.first_norm(wanted(tokens) + self.dropout(self.mix(wanted(attended))))
        result: Tensor = self.second_norm(
            tokens + self.dropout(self.narrow(functional.gelu(self.widen(tokens))))
        )
        return result
