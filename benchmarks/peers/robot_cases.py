"""The sizes of rsl_rl's recipe for a legged robot."""

ENVS, STEPS, EPOCHS, MINIBATCHES = 512, 24, 5, 4
INPUTS, HIDDEN, ACTIONS = 48, [512, 256, 128], 12
ROLLOUT = ENVS * STEPS
