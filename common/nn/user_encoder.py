"""`network.encoder=module:Class`: a user's module, which sees observations in the env's own structure."""

import copy
import functools
import traceback
from typing import Any, Self

import torch
from torch import Tensor, nn

from sotarl.common.errors import UserError
from sotarl.common.imports import name_of, resolve
from sotarl.common.nn.encoder_base import Encoder
from sotarl.common.nn.parts import split_parts
from sotarl.common.spec import ObservationSpec, Part
from sotarl.common.spec.paths import nest

CONTRACT = (
    "An encoder is an nn.Module, or a class or functools.partial that builds one from the observation space. "
    "Its forward takes a batch in that space's structure, and returns one tensor [batch, features]."
)
# Two sizes, so that an output whose width depends on the batch is found out.
TRIAL_BATCHES = (1, 3)


class UserEncoder(Encoder):
    keeps_own_layers = True

    def __init__(self, spec: ObservationSpec, choice: Any) -> None:
        super().__init__(spec, choice if isinstance(choice, str) else name_of(choice))
        self.module = self._own_module(
            resolve(choice, "network.encoder") if isinstance(choice, str) else choice
        )
        self.left_in_eval_mode = {name for name, part in self.module.named_modules() if not part.training}
        self.size = self._count_features()

    def _own_module(self, given: Any) -> nn.Module:
        """It shares no weights with the user's objects, and so none with another network, run or policy."""
        module = given
        if not isinstance(given, nn.Module):
            with torch.random.fork_rng(devices=[]):
                other = self._build(given)
            module = self._build(given)
            if _addresses(module).isdisjoint(_addresses(other)):
                return module
        try:
            return copy.deepcopy(module).cpu()
        except Exception as error:
            raise self._refusal(
                f"would be shared by all networks, and copy.deepcopy failed on it: {_explain(error)}"
            ) from error

    def _build(self, given: Any) -> nn.Module:
        is_class = isinstance(given, type) and issubclass(given, nn.Module)
        if not is_class and not isinstance(given, functools.partial):
            raise self._refusal("is not a subclass of torch.nn.Module")
        space = self.spec.space()
        try:
            module = given(space)
        except Exception as error:
            raise self._refusal(f"could not be built from {space}: {_explain(error)}") from error
        if not isinstance(module, nn.Module):
            raise self._refusal(f"gave a {type(module).__name__}")
        return module

    def train(self, mode: bool = True) -> Self:
        """What the user's constructor left in eval mode, such as a frozen backbone, stays so."""
        super().train(mode)
        for name in self.left_in_eval_mode:
            self.module.get_submodule(name).training = False
        return self

    def encode(self, state: Tensor | None, images: Tensor | None) -> Tensor:
        return self.module(self._as_in_env(state, images)).float()

    def _as_in_env(self, state: Tensor | None, images: Tensor | None) -> Any:
        encoded = split_parts(self.spec, state, images)
        pairs = zip(self.spec.parts, encoded, strict=True)
        return nest({part.path: _decode(part, values) for part, values in pairs})

    @torch.no_grad()
    def _count_features(self) -> int:
        """Runs the module on blank observations. In eval mode, that leaves its statistics alone."""
        self.module.eval()
        widths = {self._try_batch(count) for count in TRIAL_BATCHES}
        self.train()
        if len(widths) > 1:
            raise self._refusal("returns a number of features that depends on the size of the batch")
        return widths.pop()

    def _try_batch(self, count: int) -> int:
        image_shape = self.spec.image_shape
        state = torch.zeros(count, self.spec.state_size) if self.spec.state_size else None
        images = None if image_shape is None else torch.zeros(count, *image_shape)
        batch = self._as_in_env(state, images)
        try:
            features = self.module(batch)
        except Exception as error:
            raise self._refusal(f"failed on the batch {_outline(batch)}: {_explain(error)}") from error
        is_matrix = isinstance(features, Tensor) and features.dim() == 2
        if not is_matrix or len(features) != count or not features.shape[1]:
            raise self._refusal(f"returned {_outline(features)} for the batch {_outline(batch)}")
        return features.shape[1]

    def _refusal(self, problem: str) -> UserError:
        return UserError(f"network.encoder={self.encoder_name} {problem}. {CONTRACT}")


def _addresses(module: nn.Module) -> set[int]:
    """Of its submodules, and of the memory of its parameters and buffers."""
    tensors = [*module.parameters(), *module.buffers()]
    filled = [each for each in tensors if not nn.parameter.is_lazy(each) and each.layout == torch.strided]
    return ({*map(id, module.modules())} | {each.untyped_storage().data_ptr() for each in filled}) - {0}


def _decode(part: Part, values: Tensor) -> Tensor:
    """A batch of one part in its space's shape. It is a copy, so the module may change it in place."""
    if part.kind == "categories":
        one_hots = zip(values.split(list(part.counts), 1), part.starts, strict=True)
        values = torch.stack([one_hot.argmax(1) + start for one_hot, start in one_hots], 1)
    elif part.kind == "image_hwc":
        channels = part.shape[-1]
        values = values.unflatten(1, (-1, channels)).movedim(2, -1) / 255
    elif part.is_image:
        values = values / 255
    return values.reshape(-1, *part.shape).clone(memory_format=torch.contiguous_format)


def _outline(value: Any) -> str:
    """As in "{'camera': float32 [3, 8, 8]}"."""
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_outline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        return "(" + ", ".join(_outline(item) for item in value) + ")"
    return type(value).__name__


def _explain(error: Exception) -> str:
    """The error, with the last line outside torch and this file that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    skipped = (torch.__path__[0], __file__)
    own_frames = [frame for frame in frames if not frame.filename.startswith(skipped)]
    place = f" ({own_frames[-1].filename}, line {own_frames[-1].lineno})" if own_frames else ""
    return f"{type(error).__name__}: {error}{place}"
