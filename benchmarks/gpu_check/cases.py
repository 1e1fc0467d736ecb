"""What `make gpu-check` runs. The tests run the same families on a pretend GPU."""

from typing import NamedTuple

PATHS = {
    "Eager": "compile.compile=false compile.cudagraphs=false",
    "Eager in CUDA graphs": "compile.compile=false compile.cudagraphs=true",
    "Compiled": "compile.compile=true compile.cudagraphs=false",
    "Compiled in CUDA graphs": "compile.compile=true compile.cudagraphs=true",
}
# The tables of the report, and their columns.
COLUMNS = {
    "Agreement with eager": [*list(PATHS)[1:], "Resume"],
    "Learning": ["Return", "Return of the saved policy on the CPU"],
    "Frames a second": ["Eager", "Compiled", "Compiled in CUDA graphs"],
    "Tests": ["Result"],
}
AGREEMENT, LEARNING, TIMING, TESTS = COLUMNS


class Case(NamedTuple):
    table: str
    script: str = ""
    overrides: str = ""
    # The largest gap to eager, the least return, or the frames in one timed call.
    number: float = 0


def family(script: str, overrides: str, tolerance: float = 0.02) -> Case:
    return Case(AGREEMENT, script, f"budget=smoke env.max_episode_steps=30 {overrides}", tolerance)


PENDULUM = "env.name=Pendulum-v1"
CARTPOLE = "env.name=CartPole-v1"
NORMALIZED = "env.normalize_observation=true env.normalize_reward=true"
MEMORY = "network.recurrent=lstm network.recurrent_size=8 optim.sequence_length=8"
# At DreamerV3's own rate, its first advantages are hardly larger than their rounding.
FAMILIES = {
    "world_model": family("dreamer_v3", f"{PENDULUM} optim.lr=1e-3"),
    "off_policy": family("sac", f"{PENDULUM} {NORMALIZED}"),
    "prioritised": family("dqn", f"{CARTPOLE} replay_buffer.prb=true replay_buffer.n_step=2"),
    "on_policy": family("ppo", f"{PENDULUM} {NORMALIZED}"),
    "recurrent": family("a2c", f"{CARTPOLE} {MEMORY} network.shared=true"),
    "tensor_envs": family("dqn", f"{CARTPOLE} env.library=tensor collector.env_per_collector=2"),
    "offline": family("td3_bc", PENDULUM),
    "transformer": family("dt", PENDULUM),
    "images": family("dqn", "env.name=benchmarks.gpu_check.spot:Spot env.frame_stack=2"),
    "batch_norm": family("crossq", PENDULUM),
}
TENSOR_PPO = f"{CARTPOLE} env.library=tensor optim.epochs=4 optim.batch_size=32768"
TENSOR_PPO += " collector.env_per_collector=4096 collector.frames_per_batch=131072"
# The slowest to compile come first.
CASES = {
    "dreamer_v3_halfcheetah": Case(TIMING, "dreamer_v3", "", 2),
    **FAMILIES,
    "sac_halfcheetah": Case(TIMING, "sac", "env.name=HalfCheetah-v5 collector.init_random_frames=1000", 16),
    "ppo_4096_cartpoles": Case(TIMING, "ppo", TENSOR_PPO, 131_072),
    "sac_pendulum": Case(LEARNING, "sac", "preset=sac/pendulum", -250),
    "ppo_tensor_cartpole": Case(LEARNING, "ppo", "preset=ppo/cartpole_tensor", 400),
    # Rounding soon parts these runs. They show that the graph check raises no false alarm.
    "bf16": family("sac", f"{PENDULUM} precision=bf16", tolerance=1),
    "tf32": family("ppo", f"{PENDULUM} precision=tf32", tolerance=1),
    "pytest": Case(TESTS),
}
