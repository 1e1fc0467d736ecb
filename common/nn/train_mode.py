"""Networks are in train mode during an update, and in eval mode at all other times."""

from torch import nn


class TrainMode:
    """Like `train()` on entry and `eval()` on exit, but fast enough to use at every eager update."""

    def __init__(self, agent: nn.Module) -> None:
        self.attributes = [vars(module) for module in agent.train().modules() if module.training]
        agent.eval()

    def __enter__(self) -> None:
        for attributes in self.attributes:
            attributes["training"] = True

    def __exit__(self, *_: object) -> None:
        for attributes in self.attributes:
            attributes["training"] = False
