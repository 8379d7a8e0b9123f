"""What QuantCheck makes of a checkpoint, which is what a loader should."""

from pathlib import Path

import torch
from safetensors.torch import load_file

# Of the logits' relative error. Sound loads stay below 0.005, and the misreadings that we know are above 0.05.
TOLERANCE = 0.02


class Reference:
    def __init__(self, case: Path) -> None:
        self.folder = str(case / "checkpoint")
        self.source = str(case / "source/model")
        self.weights = load_file(case / "weights.safetensors")
        scored = load_file(case / "logits.safetensors")
        self.ids = scored["input_ids"][:1].long()
        self.logits = scored["logits"][0].float()

    def compare(self, logits: torch.Tensor) -> str:
        """How the logits of `ids` differ from ours; empty if they do not."""
        # Some loaders pad the vocabulary.
        theirs = logits.flatten(0, -2)[:, : self.logits.shape[1]].float()
        errors = (theirs - self.logits).norm(dim=1) / self.logits.norm(dim=1)
        # The median, since rounding can send a token to another expert.
        error = errors.median().item()
        return "" if error <= TOLERANCE else f"its logits are off by {error:.0%}"
