"""Reference figures, from a YAML file of `preset: text` and `task: {algorithm: text}`."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from sotarl.common.errors import UserError
from sotarl.report.groups import Group

LAYOUT = "Write lines such as `sac/pendulum: -157`, or `Hopper-v5: {ppo: 2609}`."
Published = dict[tuple[str, ...], str]


def read_published(path: Path) -> Published:
    try:
        # As nodes, so that each figure stays as it was typed and has a line number.
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except OSError as error:
        raise UserError(f"--published {path}: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(
            f"{path} is not YAML in UTF-8: {error}\nIndent with spaces. Quote a text with ': '."
        ) from None
    if not isinstance(root, yaml.MappingNode):
        raise UserError(f"{path} is not a YAML mapping. {LAYOUT}")
    published: Published = {}
    for names, node in _entries(root, ()):
        place = f"{path}, line {node.start_mark.line + 1}"
        if not isinstance(node, yaml.ScalarNode):
            raise UserError(f"{place}: {': '.join(names)} needs one text. Put it in quotes.")
        if not node.value:
            raise UserError(f"{place}: {': '.join(names)} has no figure. Add one, or remove the line.")
        if names in published:
            raise UserError(f"{place}: {': '.join(names)} is given twice. Keep one.")
        published[names] = node.value
    return published


def attach_published(published: Published, groups: list[Group]) -> list[str]:
    """Gives each group its figure, and returns the entries that match no group."""
    used = set()
    for group in groups:
        dataset = str(group.settings.get("replay_buffer.dataset"))
        for names in ((group.task, group.algorithm), (dataset, group.algorithm), (group.preset,)):
            if names in published:
                group.published = published[names]
                used.add(names)
                break
    return [": ".join(names) for names in published if names not in used]


def _entries(mapping: yaml.Node, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], yaml.Node]]:
    for key, node in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise UserError(f"--published: line {key.start_mark.line + 1} has no name. {LAYOUT}")
        if isinstance(node, yaml.MappingNode) and not above:
            yield from _entries(node, (key.value,))
        else:
            yield (*above, key.value), node
