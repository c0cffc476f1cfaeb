"""One step of a dialogue, in the form that is exported: findings in, and both heads' logits out."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.arrays import Array
from edgekit.models.diagnosis.network import UNSEEN, Diaformer, special_codes
from edgekit.tasks.diagnosis.vocabulary import DISEASES, FINDINGS, QUESTIONS, finding_code


class Step(nn.Module):
    """Findings come in the order in which they were learnt, and [D] and [S] are put after them.

    It holds a copy of the network's embeddings, so make a new one after training further.
    """

    embeddings: Tensor
    by_code: Tensor
    by_place: Tensor
    specials: Tensor

    @torch.no_grad()
    def __init__(self, network: Diaformer, slots: int) -> None:
        super().__init__()
        symptoms, width = network.denied.shape
        self.network = network
        self.questions = nn.utils.skip_init(nn.Linear, width, symptoms + 1)  # type: ignore[no-untyped-call]
        self.questions.load_state_dict({"weight": network.questions, "bias": network.ask_bias})
        self.register_buffer("embeddings", network.embeddings())
        self.register_buffer("specials", torch.tensor([special_codes(symptoms)], dtype=torch.int32))

        # A key is hidden where these two add up to less than zero. Every token sees itself and what was
        # volunteered; an answer is seen only from later places; [D], [S] and empty slots by no other.
        by_code = torch.full((len(self.embeddings), 1), -1.0)
        for symptom in range(symptoms):
            for is_present in (True, False):
                by_code[finding_code(symptom, is_present, False)] = 1
                by_code[finding_code(symptom, is_present, True)] = 0
        self.register_buffer("by_code", by_code)
        self.register_buffer("by_place", torch.eye(slots + 2) - torch.ones(slots + 2, slots + 2).triu(1))
        self.to(network.denied.device)

    def forward(self, findings: Tensor) -> tuple[Tensor, Tensor]:
        codes = torch.cat([findings, self.specials.expand(findings.shape[0], -1)], 1)
        shown = functional.embedding(codes, self.by_code).view(-1, 1, 1, codes.shape[1]) + self.by_place
        mask = shown.clamp(-1, 0) * -UNSEEN
        tokens = functional.embedding(codes, self.embeddings)
        encoded = self.network.encode(tokens, mask, lambda every: every[:, -2:])
        return self.network.diagnose(encoded[:, 0]), self.questions(self.network.ask(encoded[:, 1]))

    @torch.no_grad()
    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Like an engine's."""
        outputs = self(torch.from_numpy(inputs[FINDINGS]).to(self.embeddings.device))
        return {name: out.cpu().numpy() for name, out in zip((DISEASES, QUESTIONS), outputs, strict=True)}
