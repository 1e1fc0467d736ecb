import pytest
import torch

from sotarl.common.carries import ActionQueue, History


@pytest.mark.parametrize("length", [1, 3])
def test_a_history_repeats_the_first_observation_of_each_rows_episode(length):
    history = History(length, (1, 2))
    carry = torch.zeros(2, history.size)
    episodes = [[], []]
    for step in range(7):
        if step == 4:
            carry[1] = 0
            episodes[1] = []
        observation = torch.tensor([[[step, 0]], [[0, 200 + step]]], dtype=torch.uint8)
        stack, carry = history.step(observation, carry)
        for row, seen in enumerate(episodes):
            seen.append(observation[row])
            assert torch.equal(stack[row], torch.stack((length * seen[:1] + seen)[-length:]))
    assert stack.dtype == torch.uint8


@pytest.mark.parametrize(("length", "plans"), [(1, [0, 1, 2, 3, 4, 5, 6, 7]), (3, [0, 3, 4, 6, 7])])
def test_a_queue_takes_a_plan_only_in_rows_that_have_none(length, plans):
    queue = ActionQueue(length, 2, torch.int64)
    carry = torch.zeros(2, queue.size)
    waiting = [[], []]
    planned = []
    for step in range(8):
        if step == 4:
            carry[1] = 0
            waiting[1] = []
        plan = 100 * step + torch.arange(4 * length).reshape(2, length, 2)
        needs_plan = queue.needs_plan(carry)
        planned += [step] * needs_plan
        action, carry = queue.step(plan if needs_plan else None, carry)
        for row in range(2):
            waiting[row] = waiting[row] or plan[row].tolist()
            assert action[row].tolist() == waiting[row].pop(0)
    assert action.dtype == torch.int64
    assert planned == plans
