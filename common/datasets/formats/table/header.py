"""Chooses the columns of a table that hold each field."""

import collections
import re
from collections.abc import Sequence
from functools import partial

from sotarl.common.datasets.keys import (
    field_of,
    fits_glob,
    keys_by_field,
    listed,
    named,
    plain_name,
    words_of,
)
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionSpec

# The name in `replay_buffer.columns` of each field that has one.
KEY_OF_FIELD = {
    "observations": "observation",
    "actions": "action",
    "rewards": "reward",
    "terminals": "terminated",
    "timeouts": "truncated",
    "episode": "episode",
    "time": "time",
}
PREFIXES = {"observations": "obs", "actions": "action"}
FLAG_FIELDS = ("terminals", "timeouts", "dones", "episode_starts")
NUMBERED = re.compile(r"(?P<stem>.+?)[_.\[]?(?P<number>\d+)\]?")
NEXT = re.compile(r"(?<![a-z])next(?![a-z])|^next(?=obs)")
# These are often logged beside an action, but are no part of it.
ABOUT_AN_ACTION = re.compile(r"actions?_?(log_?p|(log_?)?(prob|probs|probability|masks?))([_.\[]?\d+\]?)?")
MAYBE_ABOUT_AN_ACTION = re.compile(
    r".* (p|q|q?val(ue)?s?|logits?|(log)?probs?|probability|likelihood|propensity|conf(idence)?|score|adv|"
    r"advantage|entropy|uncertainty|std|sigma|var|variance|noise|cost|reward|latency|time|timestamp)( \d+)?"
)
# What pandas calls an index that it saved with no name.
INDEX = re.compile(r"|unnamed:_\d+|__index_level_\d+__")
# The columns of each field that the table has.
Choice = dict[str, list[str]]


def choose_columns(header: list[str], request: Request) -> Choice:
    asked = {field: names for field, key in KEY_OF_FIELD.items() if (names := request.columns.patterns(key))}
    has_glob = {field: any(re.search("[*?]", x) and x not in header for x in asked[field]) for field in asked}
    fields: Choice = {}
    # Names come first, so that neither a glob nor a usual name takes a column from them.
    for field in sorted(asked, key=has_glob.__getitem__):
        globbed = partial(_globbed, field=field, free=_remaining(header, fields))
        fields[field] = named(request.columns, KEY_OF_FIELD[field], header, "columns", globbed)
    for field, matches in keys_by_field(_remaining(header, fields)).items():
        if field in ("rewards", "episode", *FLAG_FIELDS):
            fields.setdefault(field, matches)
    for field in PREFIXES:
        if field not in fields and (matches := _usual(field, _remaining(header, fields))):
            fields[field] = matches
    _check_complete(fields, header, request.needs_rewards)

    if request.spec:
        fields["actions"] = _in_order_of_parts(fields["actions"], request.spec.action)
    if stored := request.stored_names:
        for field, trained in (("observations", stored.observation), ("actions", stored.action)):
            fields[field] = _as_trained(field, fields[field], trained, field in asked and not has_glob[field])
    if next_columns := _next_observations(fields["observations"], _remaining(header, fields)):
        fields["next_observations"] = next_columns
    _check_distinct(fields, header, several_ids="episode" in asked)
    return {field: fields[field] for field in KEY_OF_FIELD if field in fields} | fields  # In the usual order.


def used_columns(fields: Choice) -> list[str]:
    return list(dict.fromkeys(name for names in fields.values() for name in names))


def describe(fields: Choice, header: list[str]) -> list[str]:
    parts = [f"{KEY_OF_FIELD.get(field, field)}: {listed(names)}" for field, names in fields.items()]
    left = _remaining(header, fields)
    return [f"Columns used. {'; '.join(parts)}.", *([f"Columns left out: {listed(left)}."] if left else [])]


def _remaining(header: list[str], fields: Choice) -> list[str]:
    taken = set(used_columns(fields))
    return [name for name in header if name not in taken]


def _globbed(pattern: str, field: str, free: list[str]) -> list[str]:
    """A glob leaves out an index, the next step's columns, and those with another field's usual name."""
    names = [name for name in free if fits_glob(name, pattern) and not INDEX.fullmatch(plain_name(name))]
    if "next" not in pattern.lower():
        names = [name for name in names if not NEXT.search(plain_name(name))]
    return _in_order([name for name in names if field_of(name) in (None, field)])


def _usual(field: str, free: list[str]) -> list[str]:
    """obs* or action*. Failing that, another spelling of the field, such as state or act_0."""
    matches = _globbed(f"{PREFIXES[field]}*", field, free)
    matches = [name for name in matches if not ABOUT_AN_ACTION.fullmatch(plain_name(name))]
    if whole := keys_by_field(matches).get(field):
        # Beside a column called just action, one such as action_time is no part of the action.
        matches = [name for name in matches if _stem(name) == plain_name(whole[0])]
    return _in_order(matches or [name for name in free if field_of(_stem(name)) == field])


def _stem(name: str) -> str:
    numbered = NUMBERED.fullmatch(name)
    return plain_name(numbered["stem"] if numbered else name)


def _in_order(names: list[str]) -> list[str]:
    """By number if the names differ only in that, as text sorts obs_10 before obs_2. Otherwise as saved."""
    numbers = {name: int(found["number"]) for name in names if (found := NUMBERED.fullmatch(name))}
    if len(numbers) < len(names) or len(set(map(_stem, names))) > 1:
        return names
    return sorted(names, key=numbers.__getitem__)


def _in_order_of_parts(names: list[str], action: ActionSpec) -> list[str]:
    """If the columns are named after a Dict action's keys, as action_power is, the names give their order."""
    paths = [" ".join(key for key in part.path if isinstance(key, str)) for part in action.parts]
    keys = [set(words_of(path).split()) for path in paths]
    own_keys = {}
    for name in names:
        words = {*words_of(name).split(), *words_of(_stem(name)).split()}
        own_keys[name] = max((key for key in keys if key <= words), key=len, default=set())
    if not all(own_keys.values()) or any(key not in own_keys.values() for key in keys):
        return names
    return sorted(names, key=lambda name: keys.index(own_keys[name]))


def _next_observations(observations: list[str], free: list[str]) -> list[str]:
    """next_x or x_next for each observation column x. Failing that, any that are spelt as next_obs_0 is."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", NEXT.sub("", plain_name(name)))

    by_letters = {letters(name): name for name in free if NEXT.search(plain_name(name))}
    if all(letters(name) in by_letters for name in observations):
        return [by_letters[letters(name)] for name in observations]
    spelt = _in_order([name for name in free if field_of(_stem(name)) == "next_observations"])
    is_parallel = len(spelt) == len(observations) and observations == _usual("observations", observations)
    return spelt if is_parallel else []


def _as_trained(field: str, chosen: list[str], trained: Sequence[str], is_renamed: bool) -> list[str]:
    """Saved networks get their columns in the order that they learnt, wherever those now stand."""
    by_plain_name = {plain_name(name): name for name in chosen}
    if set(trained) <= set(chosen):
        return list(trained)
    if all(plain_name(name) in by_plain_name for name in trained):
        return [by_plain_name[plain_name(name)] for name in trained]
    if is_renamed:
        return chosen
    raise UserError(
        f"the policy was trained on the columns {listed(trained)}, but this table has {listed(chosen)}. "
        f"Rename them, or list them in the policy's order in replay_buffer.columns.{KEY_OF_FIELD[field]}."
    )


def check_one_action(names: list[str]) -> None:
    """action* may also match what was logged about the action."""
    families = [[name for name in names if field_of(_stem(name)) == "actions"]]
    families.append([name for name in names if not MAYBE_ABOUT_AN_ACTION.fullmatch(words_of(name))])
    for family in families:
        if family and (others := [name for name in names if name not in family]):
            raise UserError(
                f"beside {listed(family)}, it has {listed(others)}, which may be no part of the action. If "
                f"all are the action, set 'replay_buffer.columns.action=[{','.join(names)}]'. To leave out "
                f"{listed(others)}, set 'replay_buffer.columns.action=[{','.join(family)}]'."
            )


def _check_complete(fields: Choice, header: list[str], needs_rewards: bool) -> None:
    usual_names = {"observations": "obs* or observation*", "actions": "action*"}
    if needs_rewards:
        usual_names["rewards"] = "reward"
    for field, usual in usual_names.items():
        if field not in fields:
            key = KEY_OF_FIELD[field]
            advice = " With no rewards, use bc." if field == "rewards" else ""
            raise UserError(
                f"it has no {key} column. Its header has: {listed(header)}. Call one {usual}, or name it "
                f"with replay_buffer.columns.{key}=NAME.{advice}"
            )
    if needs_rewards and fields.keys().isdisjoint(("episode", *FLAG_FIELDS)):
        raise UserError(
            f"no column marks its episodes. Its header has: {listed(header)}. Add episode, terminated or "
            "truncated, or name one, as in replay_buffer.columns.episode=NAME."
        )


def _check_distinct(fields: Choice, header: list[str], several_ids: bool) -> None:
    counts = collections.Counter(header)
    uses = collections.Counter(name for names in fields.values() for name in names)
    for field, names in fields.items():
        for name in names:
            if counts[name] > 1:
                raise UserError(f"there are two columns named '{name}'. Rename one of them.")
            if field == "actions" and uses[name] > 1:
                raise UserError(f"'{name}' is the action, and cannot also be another field. Name it once.")
        takes_one = field in ("rewards", *FLAG_FIELDS) or (field == "episode" and not several_ids)
        if takes_one and len(names) > 1:
            key = KEY_OF_FIELD.get(field)
            fix = f"Name one with replay_buffer.columns.{key}=NAME" if key else "Remove or rename one"
            raise UserError(f"the columns {listed(names)} could each be the {key or field}. {fix}.")
