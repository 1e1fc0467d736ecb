"""Fits the choices to the time: which of them race, with how many envs, and whether compiling repays."""

import math
import statistics
from typing import Any, NamedTuple

from pydantic import BaseModel

from sotarl.auto import choices
from sotarl.auto.choices import Keys
from sotarl.auto.facts import BATCH, Facts, look_at
from sotarl.auto.task import Task
from sotarl.common.config.keys import is_within
from sotarl.common.config.validation import keys_of
from sotarl.common.controllers import RANDOM
from sotarl.common.envs.options import EnvOptions
from sotarl.common.errors import UserError
from sotarl.common.run.evaluation import make_evaluation_envs
from sotarl.policy.controllers import open_controller
from sotarl.scripts import SCRIPTS, Script
from sotarl.settings.overrides import as_typed
from sotarl.settings.presets import presets


class Cost(NamedTuple):
    """Rough seconds on one core. They only decide what races, and the race measures the rest."""

    compiled_frame: float
    eager_frame: float
    # With a cold cache, as a new env has.
    compiling: float
    # With fewer frames, its return says nothing.
    least_frames: int


ON_POLICY = Cost(5e-5, 3e-4, 22, 10_000)
OFF_POLICY = Cost(1.2e-3, 5e-3, 35, 4_000)
COSTS = {
    "xqc": Cost(3.3e-3, 1.5e-2, 60, 7_000),
    "dqn": Cost(1e-4, 6e-4, 25, 10_000),
    "rainbow": Cost(3e-4, 1.5e-3, 35, 8_000),
    "rnd": Cost(6e-5, 2e-4, 35, 10_000),
    "gru": Cost(2e-4, 2e-3, 50, 10_000),
}
# To choose the actions of one step of an evaluation, and to start a run again.
ACT_SECONDS, START_SECONDS = 3e-4, 1.5
# Of the time: the most for compiling, for the first round, and for one evaluation, and the usual for that.
COMPILING, FIRST_ROUND, LONG_EVALUATION, EVALUATION = 0.2, 0.2, 0.07, 0.003
# These change no graph, so settings that differ only in them compile once.
NUMBERS = ("optim.gamma", "optim.lr", "optim.utd_ratio", "loss", "env.frame_skip", "network.log_std_init")
FRAME_KEYS = {"env.frame_skip", "env.frame_stack", "env.from_pixels"}
SIZE_KEYS = {"collector.frames_per_batch", "optim.batch_size", "optim.sequence_length"}


class Candidate(BaseModel):
    script: str
    # What sets it apart, and then all of its keys but the typed ones.
    label: str
    keys: dict[str, Any]
    # Of training in the first round.
    seconds: float
    # Frames a second: a guess, until it has run.
    speed: float
    # One for each round that it has run. Higher is better.
    scores: list[float] = []
    # What a round took, apart from training and compiling.
    overhead: float = START_SECONDS
    sampled: bool = False
    error: str | None = None

    @property
    def outlooks(self) -> list[float]:
        """Its scores, with a part of each gain. Of two that are close, the one that still rises is ahead."""
        before = [*self.scores[:1], *self.scores]
        return [now + 0.2 * (now - earlier) for now, earlier in zip(self.scores, before, strict=False)]


class Plan(BaseModel):
    candidates: list[Candidate]
    evaluation_seconds: float
    random_reward: float
    # Whether the race decides between sampled and greedy play.
    may_sample: bool
    # Whether returns are compared for each step: see `choices.fails_at_once`.
    by_step: bool
    # Of one env's step, if worker processes would repay their cost. Otherwise 0.
    slow_step_seconds: float


def make_plan(task: Task, seconds: float, cores: int) -> Plan:
    typed = task.typed
    rival, label = RANDOM, ""
    for key in filter(typed.get, ("teacher", "logger.baseline")):
        rival, label = open_controller(task.controllers.get(key, typed[key]), key), f"{key}={typed[key]}"
    # Any script's config can hold the env's keys. This one asks nothing of the number of envs.
    env_keys = {key: x for key, x in typed.items() if is_within(key, ("env", "seed", "logger.test_env"))}
    with task.open("bc", env_keys | {"logger.num_test_envs": 1}) as run:
        options = EnvOptions(given=run.request.env)
        facts = look_at(run.cfg, options, min(0.03 * seconds, 1 + 0.01 * seconds), rival, label)
        if run.cfg.logger.test_env:  # Only the winner plays in it, which is too late to find a mistake.
            make_evaluation_envs(run.cfg, run.request.evaluation_options(run.cfg, facts.spec)).close()
    seconds /= facts.slowness
    shared, _, evaluation_seconds = _evaluation(facts, typed, seconds)
    is_single = not (facts.spec.action.agents or facts.spec.turn_based)
    if is_single:
        # Atari's own skip and stack are a part of the env.
        shared["env.self_contained"] = facts.takes_wrappers or FRAME_KEYS.isdisjoint(typed)

    # Repeats would change the task: a wrapper sees only the last of them, and limits would count decisions.
    may_repeat = typed.keys().isdisjoint(["env.wrappers", "logger.max_test_steps"])
    rows = choices.choices(facts, may_repeat and typed.get("env.self_contained", True))
    if "loss.cost_limit" in typed:
        rows = [(f"{script}_lagrangian", keys) for script, keys in rows if script in ("ppo", "sac")] or rows
    others: list[tuple[str, Keys]] = [(name, {}) for name in SCRIPTS if f"{name}/small" in presets(name)]
    refusals: list[UserError] = []
    for field in (rows, others):  # A typed key may belong to none of the usual scripts.
        if candidates := _admit(task, facts, field, shared, seconds, cores, refusals):
            break
    else:
        raise min(refusals, key=lambda error: str(error).startswith(("Unknown key", "preset=")))
    return Plan(
        candidates=candidates[:1] if typed.get("budget") == "smoke" else candidates,
        evaluation_seconds=evaluation_seconds * facts.slowness,
        random_reward=statistics.fmean([episode.reward for episode in facts.episodes] or [0]),
        may_sample=is_single and not facts.spec.action.continuous_size and "logger.test_sample" not in typed,
        by_step=choices.fails_at_once(facts),
        slow_step_seconds=facts.step_seconds * facts.slowness * (choices.is_slow(facts) and not facts.count),
    )


def _is_slow_to_build(facts: Facts, seconds: float) -> bool:
    return not (facts.count or facts.is_batched) and facts.build_seconds > seconds / 1_000


def _evaluation(facts: Facts, typed: Keys, seconds: float) -> tuple[Keys, float, float]:
    """The keys that fit an evaluation into its share of the time. Then its seconds: early on, and at most."""
    keys: Keys = {"logger.num_test_envs": 1} if _is_slow_to_build(facts, seconds) else {}
    envs = min(facts.count or 10, (keys | typed).get("logger.num_test_envs", 10)) or 1

    def step(episodes: int) -> float:
        """The seconds for one step of each episode. Only one evaluation of about four is the rival's."""
        batches = math.ceil(episodes / envs)
        steps = batches if facts.is_batched else episodes
        return batches * ACT_SECONDS + steps * facts.step_seconds + episodes * facts.rival_seconds / 4

    limit = facts.step_limit
    if choices.needs_time_limit(facts):
        limit = keys["env.max_episode_steps"] = 1_000
    longest = max((episode.length for episode in facts.episodes), default=limit or 1_000)
    most = limit or max(2 * longest, 1_000, min(int(EVALUATION * seconds / step(5)), 10_000))
    early = min(most, 3 * longest)
    episodes = 10 if most * step(10) <= 5 * EVALUATION * seconds else 5
    for count in (20, 50, 100):
        if max(early, most / 7) * step(count) <= EVALUATION * seconds:
            episodes = count
    # With no time for five whole episodes, it cuts them. If only an end may pay, it plays fewer first.
    allowed = max(LONG_EVALUATION * seconds, 1)
    while facts.pays_rarely and episodes > 1 and longest * step(episodes) > allowed:
        episodes -= 1
    keys["logger.num_test_episodes"] = episodes = typed.get("logger.num_test_episodes") or episodes
    if not limit or most * step(episodes) > allowed or most > 10_000:
        most = keys["logger.max_test_steps"] = min(math.ceil(allowed / step(episodes)), most)
    most = (keys | typed).get("logger.max_test_steps", most)
    return keys, min(early, most) * step(episodes), most * step(episodes)


def _admit(
    task: Task,
    facts: Facts,
    rows: list[tuple[str, Keys]],
    shared: Keys,
    seconds: float,
    cores: int,
    refusals: list[UserError],
) -> list[Candidate]:
    """The first row that can run, and each later one for which there is still time."""
    typed = task.typed
    scoring = 1.5 * _evaluation(facts, typed, seconds)[1] + START_SECONDS
    left_to_compile, left_to_train = (share * seconds * cores for share in (COMPILING, FIRST_ROUND))
    graphs: list[tuple] = []
    candidates: list[Candidate] = []
    for name, row in rows:
        known = keys_of(Script(name).config_type)
        own = {key: x for key, x in row.items() if key in known and key not in typed and x is not None}
        label = " ".join([name, *(f"{key}={as_typed(value)}" for key, value in own.items())])
        if any(label == other.label for other in candidates):
            continue
        graph = (name, {key: value for key, value in own.items() if not is_within(key, NUMBERS)})
        usual = ON_POLICY if Script(name).config_type.loop == "on_policy" else OFF_POLICY
        cost = COSTS.get("gru" if (own | typed).get("network.recurrent") else name, usual)
        compiled, eager = _frame_seconds(facts, cost, own | typed)
        saving = (0.4 if candidates else 0.7) * seconds * (1 - compiled / eager)
        compiles = graph in graphs or saving > cost.compiling
        frame = compiled if compiles else eager
        compiling = cost.compiling * (compiles and graph not in graphs)
        first_round = max(5, min(seconds / 70, 120), frame * cost.least_frames)
        if candidates and (compiling > max(left_to_compile, 0) or first_round + scoring > left_to_train):
            continue
        keys = own | shared | _sizes(facts, name, typed, seconds, seconds / 2 / frame, cores)
        keys["compile.compile"] = compiles and "auto"
        if steps := shared.get("logger.max_test_steps"):  # In decisions. The facts had any typed skip.
            keys["logger.max_test_steps"] = math.ceil(steps / own.get("env.frame_skip", 1))
        try:
            with task.open(name, keys | typed) as run:
                if run.cfg.needs_dataset or "loss.cost_limit" in known.keys() - typed.keys():
                    continue
                run.script.load().check_actions(run.cfg, facts.spec)
        except UserError as error:
            refusals.append(error)
            continue
        graphs += [graph] * compiles
        left_to_compile -= compiling
        left_to_train -= first_round + scoring
        first_round = min(first_round, 0.15 * seconds) * facts.slowness
        speed = 1 / (frame * facts.slowness)
        candidates.append(Candidate(script=name, label=label, keys=keys, seconds=first_round, speed=speed))
    return candidates


def _frame_seconds(facts: Facts, cost: Cost, keys: Keys) -> tuple[float, float]:
    """Compiled and eager. Compiling saves a fixed time, however large the observation is."""
    env = facts.step_seconds / (facts.count or (BATCH if facts.is_batched else 1))
    size = 1 + facts.spec.observation.zeros(1).size / 1_000
    repeat = max(env - 1e-4, env / 5)  # It skips the encoding and the checks.
    compiled = env + repeat * ((keys.get("env.frame_skip") or 1) - 1) + cost.compiled_frame * size
    return compiled, compiled + cost.eager_frame - cost.compiled_frame


def _sizes(facts: Facts, name: str, typed: Keys, seconds: float, frames: float, cores: int) -> Keys:
    """The presets suit a quick env that can be copied, and some 100,000 frames. `frames` is a guess."""
    is_on_policy = Script(name).config_type.loop == "on_policy"
    count = typed.get("collector.env_per_collector") or facts.count
    if not count and typed.get("logger.num_test_envs") == 0:  # A simulator that opens once.
        count = 1
    elif not count and facts.is_batched and facts.step_seconds < choices.SLOW_STEP_SECONDS:
        count = 64 if is_on_policy else None
    elif not count and (choices.is_slow(facts) or _is_slow_to_build(facts, seconds) or frames < 20_000):
        count = 2 ** min(max(cores.bit_length() - 1, 1), 4)
    keys: Keys = {"collector.env_per_collector": count} if count else {}
    if not is_on_policy and frames < 50_000:
        keys["collector.init_random_frames"] = min(int(frames / 10), 2_000)
        if "loss.annealing_frames" in keys_of(Script(name).config_type):
            keys["loss.annealing_frames"] = min(math.ceil(frames / 2), 20_000)
    if count and SIZE_KEYS.isdisjoint(typed) and is_on_policy:
        steps = 16 * max(round(min(frames / 40, 2_048) / count / 16), 1)
        parts = 2 ** min(max(count * steps // 128, 1).bit_length() - 1, 4)
        keys |= {"collector.frames_per_batch": count * steps, "optim.batch_size": count * steps // parts}
    elif count and SIZE_KEYS.isdisjoint(typed):
        keys["collector.frames_per_batch"] = count * math.ceil(8 / count)
    return keys
