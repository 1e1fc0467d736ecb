"""Trains every row of docs/results.md, and rewrites that page's tables, figures and commands.

Finished runs are skipped and the others resume, so it can be stopped and started again.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import yaml

HERE = Path(__file__).resolve().parent
DOCS = HERE.parents[1] / "docs"
SOTARL = str(Path(sys.executable).with_name("sotarl"))
SHOWN_COLUMNS = ("Task", "Preset", "Frames", "Updates", "Mean", "Each seed", "Published")


def command(name: str, row: str) -> str:
    """A row is a preset, then any overrides. It has seeds 0 to 2 unless it names others."""
    preset, _, overrides = row.partition(" ")
    seeds = "" if "seed=" in overrides else "seed=0,1,2"
    words = ["train", preset.partition("/")[0], "-m", f"preset={preset}", overrides, seeds]
    return " ".join([*filter(None, words), f"hydra.sweep.dir=runs/{name}"])


def sotarl(arguments: str, folder: Path) -> None:
    subprocess.run([SOTARL, *shlex.split(arguments)], cwd=folder, check=True)


def dataset_of(row: str) -> str:
    return row.partition("dataset=")[2].partition(" ")[0]


def train(plan: dict, section: str, folder: Path) -> None:
    for name, row in plan["sections"][section].items():
        dataset = dataset_of(row)
        if dataset and not (folder / dataset).exists():
            if dataset not in plan["datasets"]:
                print(f"Skipping {name}: put {dataset} in {folder}.")
                continue
            for arguments in plan["datasets"][dataset]:
                sotarl(arguments, folder)
        sotarl(f"{command(name, row)} hydra/launcher=joblib", folder)


def report(names: Iterable[str], picture: str, folder: Path, metric: str | None = None) -> str:
    """Draws these rows' curves into the docs, and returns their table."""
    runs = " ".join(f"runs/{name}" for name in names)
    # The published figures are returns.
    option = f"--metric {metric}" if metric else f"--published {shlex.quote(str(HERE / 'published.yaml'))}"
    sotarl(f"report {runs} {option}", folder)
    shutil.copy(folder / "report/curves.png", DOCS / picture)
    rows = [re.split(r"(?<!\\)\|", line) for line in (folder / "report/scores.md").read_text().splitlines()]
    header = [name.strip() for name in rows[0]]
    labels = [(row[header.index("Task")], row[header.index("Preset")]) for row in rows if len(row) > 1]
    # A group's name tells apart the rows of one preset on one task.
    columns = SHOWN_COLUMNS if len(set(labels)) == len(labels) else (*SHOWN_COLUMNS, "Group")
    shown = [index for index, name in enumerate(header) if name in columns]
    return "\n".join(f"|{'|'.join(row[index] for index in shown)}|" for row in rows if len(row) > 1)


def publish(plan: dict, section: str, folder: Path) -> None:
    """A section with no runs in the folder stays as it is."""
    rows = {name: row for name, row in plan["sections"][section].items() if (folder / "runs" / name).exists()}
    if not rows:
        return
    picture = f"images/curves-{section}.png"
    recipes = [plan["datasets"].get(dataset_of(row), []) for row in rows.values()]
    commands = list(dict.fromkeys(line for recipe in recipes for line in recipe))
    commands += [command(name, row) for name, row in rows.items()]
    parts = [
        f"![Learning curves]({picture})",
        report(rows, picture, folder, plan["metrics"].get(section)),
        "<details><summary>Commands</summary>",
        "\n".join(["```text", *(f"sotarl {line}" for line in commands), "```"]),
        "</details>",
    ]
    before, mark, rest = (DOCS / "results.md").read_text().partition(f"<!-- {section} -->\n")
    after = rest[rest.index("\n<!-- end -->") :]
    (DOCS / "results.md").write_text(before + mark + "\n\n".join(parts) + after)
    if rows.keys() >= set(plan["readme"]):
        report(plan["readme"], "images/readme.png", folder)


def main() -> None:
    plan = yaml.safe_load((HERE / "plan.yaml").read_text())
    sections = list(plan["sections"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("results"), help="holds the runs and datasets")
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--no-training", action="store_true", help="publish the runs that are there")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for section in arguments.sections:
        if not arguments.no_training:
            train(plan, section, arguments.folder)
        publish(plan, section, arguments.folder)


if __name__ == "__main__":
    main()
