"""The start of a run at step 0: with new networks, or with those that `pretrained=` names."""

from pathlib import Path

from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError
from sotarl.common.run.identity import Identity, changed_spaces
from sotarl.common.run.pretrained import load_pretrained, pretrained_part, read_pretrained
from sotarl.common.run.trainer import Trainer
from sotarl.common.spec import Spec


class NewStart:
    """It has the members of `Resume` that a run with something to train needs."""

    summary = None
    was_compiled = None
    data_checksum = None
    has_new_scores = False
    holds_out = True

    def __init__(self, now: Identity) -> None:
        self.now = now
        self.source = now.cfg.pretrained
        self.state = read_pretrained(Path(self.source)) if self.source else {}
        self.spec = Spec(**self.state["spec"]) if self.state else None

    def check_opened(self, spec: Spec, dataset: Dataset | None) -> None:
        if self.spec and (words := changed_spaces(self.spec, spec, self.now.cfg)):
            raise UserError(
                f"pretrained={self.source} does not fit: {words}. Use the env as it was, or leave out "
                "pretrained."
            )

    def identity(self) -> Identity:
        return self.now.with_parts(pretrained_part(self.state) if self.state else {})

    def load_into(self, trainer: Trainer) -> None:
        if self.source:
            load_pretrained(trainer.loop.agent, self.state, Path(self.source))
