"""Trains every row of docs/results.md, and rewrites that page's table, figure and commands.

Finished runs are skipped and the others resume, so it can be stopped and started again.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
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


def train(plan: dict, folder: Path, only: list[str]) -> None:
    for name, row in plan["rows"].items():
        if only and name not in only:
            continue
        dataset = re.search(r"dataset=(\S+)", row)
        if dataset and not (folder / dataset[1]).exists():
            if dataset[1] not in plan["datasets"]:
                print(f"Skipping {name}: put {dataset[1]} in {folder}.")
                continue
            for arguments in plan["datasets"][dataset[1]]:
                sotarl(arguments, folder)
        sotarl(f"{command(name, row)} hydra/launcher=joblib", folder)


def publish(plan: dict, folder: Path) -> None:
    sotarl(f"report runs --published {shlex.quote(str(HERE / 'published.yaml'))}", folder)
    rows = [re.split(r"(?<!\\)\|", line) for line in (folder / "report/scores.md").read_text().splitlines()]
    shown = [index for index, name in enumerate(rows[0]) if name.strip() in SHOWN_COLUMNS]
    table = "\n".join(f"|{'|'.join(row[index] for index in shown)}|" for row in rows if len(row) > 1)
    ran = {name: row for name, row in plan["rows"].items() if (folder / "runs" / name).exists()}
    commands = list(dict.fromkeys(line for lines in plan["datasets"].values() for line in lines))
    commands += [command(name, row) for name, row in ran.items()]
    parts = {"scores": table, "commands": "\n".join(["```text", *(f"sotarl {x}" for x in commands), "```"])}
    page = (DOCS / "results.md").read_text()
    for name, text in parts.items():
        before, mark, rest = page.partition(f"<!-- {name} -->\n")
        page = before + mark + text + "\n" + rest[rest.index("<!-- end -->") :]
    (DOCS / "results.md").write_text(page)
    shutil.copy(folder / "report/curves.png", DOCS / "images/curves.png")
    if pictured := [f"runs/{name}" for name in plan["readme"] if name in ran]:
        sotarl(f"report {' '.join(pictured)} --out readme", folder)
        shutil.copy(folder / "readme/curves.png", DOCS / "images/readme.png")


def main() -> None:
    plan = yaml.safe_load((HERE / "plan.yaml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("results"), help="holds the runs and datasets")
    parser.add_argument(
        "--only", nargs="+", choices=plan["rows"], default=[], metavar="ROW", help="train these"
    )
    parser.add_argument("--no-training", action="store_true", help="publish the runs that are there")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if not arguments.no_training:
        train(plan, arguments.folder, arguments.only)
    if not arguments.only:
        publish(plan, arguments.folder)


if __name__ == "__main__":
    main()
