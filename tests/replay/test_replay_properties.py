"""Every combination of options against the plain Python model."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from replay_model import Model, assert_same, drawn, numbered
from tensordict import TensorDict

from sotarl.common.errors import UserError
from sotarl.common.replay import ReplayBuffer, frames, tree

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=70)
SAMPLING = [{}, {"prioritized": True}, {"replacement": False}, {"slice_length": 3}]
SAMPLING += [{"slice_length": 2, "prioritized": True}]


def in_form(form, leaves):
    if form == "arrays":
        return {key: leaf.numpy() for key, leaf in leaves.items()}
    return leaves if form == "tensors" else TensorDict(leaves, leaves["number"].shape)


@seeded
@given(
    size=st.integers(9, 30),
    envs=st.integers(1, 3),
    depth=st.sampled_from([1, 2, 4]),
    n_step=st.sampled_from([1, 2, 4]),
    sampling=st.sampled_from(SAMPLING),
    script=st.lists(st.sampled_from([1, 1, 2, 5, 35, "restart", "reload"]), max_size=8),
    form=st.sampled_from(["arrays", "tensors", "tensordict"]),
    on_disk=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_history_matches_the_model(
    tmp_path_factory, size, envs, depth, n_step, sampling, script, form, on_disk, seed
):
    folder = tmp_path_factory.mktemp("history")
    options = {"num_envs": envs, "frame_stack": depth, "n_step": n_step, "gamma": 0.5, **sampling}
    options["scratch_dir"] = folder if on_disk else None
    model = Model(size, envs, depth, seed)
    buffer = ReplayBuffer(size, seed=seed, **options)
    for action in [1, *script]:
        if action == "restart":
            model.restart()
            buffer.end_episodes()
        elif action == "reload":
            buffer.save(folder)
            buffer = ReplayBuffer(size, **options)
            buffer.load(folder)
        else:
            buffer.extend(in_form(form, model.play(action)))

        assert len(buffer) == len(model.held())
        reachable = model.slice_starts(sampling.get("slice_length", 1))
        if not reachable:
            with pytest.raises(UserError, match="slice_length"):
                buffer.sample(1)
            continue
        batch = buffer.sample(700 if sampling.get("replacement", True) else len(buffer))
        model.assert_matches(batch, n_step)
        numbers = batch["number"].view(len(batch), -1)
        assert set(numbers[:, 0].tolist()) == reachable
        assert (numbers.diff(dim=1) == envs).all()


@pytest.mark.filterwarnings("ignore:The replay buffer is out of frames")
@settings(seeded, max_examples=35)
@given(
    size=st.integers(9, 60),
    envs=st.integers(1, 3),
    depth=st.sampled_from([2, 4]),
    sampling=st.sampled_from(SAMPLING[:3]),
    chunks=st.lists(st.sampled_from([1, 2, 7, 70]), min_size=3, max_size=8),
    end_rate=st.sampled_from([0.1, 0.5, 1.0]),
)
def test_running_out_of_frames_drops_only_the_oldest_rows(size, envs, depth, sampling, chunks, end_rate):
    model = Model(size, envs, depth, end_rate=end_rate)
    buffer = ReplayBuffer(size, seed=0, num_envs=envs, frame_stack=depth, n_step=2, gamma=0.5, **sampling)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "MIN_SPARE_FRAMES", 0)
        for steps in chunks:
            buffer.extend(model.play(steps))
            batch = buffer.sample(1500 if sampling.get("replacement", True) else len(buffer))
            model.assert_matches(batch, n_step=2)
            assert set(batch["number"].tolist()) == set(model.held()[-len(buffer) :])
            assert len(buffer) >= min(len(model.held()), size // (2 * depth))


@settings(seeded, max_examples=35)
@given(
    size=st.integers(1, 600),
    alpha=st.sampled_from([0.0, 0.5, 1.0]),
    script=st.lists(st.integers(1, 400) | st.dictionaries(st.integers(0, 599), st.floats(0, 50)), max_size=6),
)
def test_priorities_match_a_list_of_weights(size, alpha, script):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tree, "MAX_TOP_WIDTH", 2)  # up to four levels
        buffer = ReplayBuffer(size, seed=0, prioritized=True, alpha=alpha, beta=0.7, eps=0.01)
    weights = {}
    largest = 1.0
    written = 0
    for action in [1, *script]:
        if isinstance(action, int):
            buffer.extend(numbered(written, action))
            weights |= {number % size: largest for number in range(written, written + action)}
            written += action
        elif update := {slot: priority for slot, priority in action.items() if slot in weights}:
            buffer.update_priority(torch.tensor(list(update)), torch.tensor(list(update.values())))
            weights |= {slot: (priority + 0.01) ** alpha for slot, priority in update.items()}
            largest = max(largest, *weights.values())

    batch = buffer.sample(10_000)
    expected = torch.tensor([weights[slot] for slot in range(len(weights))])
    assert torch.equal(batch["number"] % size, batch["index"])
    torch.testing.assert_close(batch["priority_weight"], (expected.min() / expected[batch["index"]]) ** 0.7)
    frequencies = torch.bincount(batch["index"], minlength=len(weights)) / len(batch)
    assert (frequencies - expected / expected.sum()).cumsum(0).abs().max() < 0.025


@settings(seeded, max_examples=30)
@given(size=st.integers(1, 12), chunks=st.lists(st.integers(1, 15), min_size=1, max_size=4))
def test_list_storage_holds_and_draws_what_tensor_storage_does(size, chunks):
    tensors, items = (ReplayBuffer(size, 16, seed=0, storage=storage) for storage in ("tensor", "list"))
    written = 0
    for count in chunks:
        tensors.extend(numbered(written, count))
        items.extend(list(numbered(written, count)))
        written += count
        assert_same(items.sample().contiguous(), tensors.sample())
    assert drawn(tensors) == set(range(written)[-size:])
