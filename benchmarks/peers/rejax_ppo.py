"""Rejax's PPO on gymnax's envs, in turns. It runs in Rejax's own venv."""

import sys

import jax
from rejax import PPO

from benchmarks.peers.tensor_cases import CASES, TURNS, Case, TurnClock


def main(case: Case) -> None:
    algorithm = PPO.create(
        env=case.env,
        agent_kwargs={"activation": case.activation, "hidden_layer_sizes": (64, 64)},
        num_envs=case.envs,
        num_steps=case.steps,
        num_epochs=case.epochs,
        num_minibatches=case.rollout // case.minibatch,
        max_grad_norm=0.5,
    )

    # The loop of Rejax's own `train`, without its evaluation.
    @jax.jit
    def train_for_a_turn(state: object) -> object:
        return jax.lax.fori_loop(0, case.rollouts_in_a_turn, lambda _, s: algorithm.train_iteration(s), state)

    # The first call changes the types of some numbers, so the second compiles again.
    state = train_for_a_turn(algorithm.init_state(jax.random.PRNGKey(0)))
    clock = TurnClock()
    for _ in range(TURNS + 1):
        state = jax.block_until_ready(train_for_a_turn(state))
        clock.end_turn()
    clock.write_result()


if __name__ == "__main__":
    main(CASES[sys.argv[1]])
