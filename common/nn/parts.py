"""Splits a batch of encoded observations into its parts."""

from torch import Tensor

from sotarl.common.spec import ObservationSpec


def split_state_and_images(spec: ObservationSpec, observation: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """The state [B, size] and the images [B, C, H, W]. Either is None if the observation has none."""
    observation = spec.without_mask(observation)
    if spec.image_shape is None:
        return observation, None
    if not spec.state_size:
        return None, observation
    state, pixels = observation.tensor_split([spec.state_size], 1)
    return state, pixels.unflatten(1, spec.image_shape)


def split_parts(spec: ObservationSpec, state: Tensor | None, images: Tensor | None) -> list[Tensor]:
    """One tensor [B, *part.encoded_shape] for each of the spec's parts, in their order."""
    state_sizes = [part.encoded_shape[0] for part in spec.parts if not part.is_image]
    channel_counts = [part.encoded_shape[0] for part in spec.parts if part.is_image]
    state_parts = iter(() if state is None else state.split(state_sizes, 1))
    image_parts = iter(() if images is None else images.split(channel_counts, 1))
    return [next(image_parts if part.is_image else state_parts) for part in spec.parts]


def category_columns(spec: ObservationSpec) -> list[int]:
    """The columns of the state that hold one-hot codes."""
    columns: list[int] = []
    start = 0
    for part in spec.parts:
        size = 0 if part.is_image else part.encoded_shape[0]
        if part.kind == "categories":
            columns.extend(range(start, start + size))
        start += size
    return columns
