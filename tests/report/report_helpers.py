"""Writes run folders as training does, and calls the command."""

import csv
import json

import yaml

from sotarl.cli.parser import parse_command


def write_run(folder, values=(0.0, 1.0), settings=(), steps=None, row=(), **summary):
    """`settings` are dotted config keys, where None removes a key. `row` is added to each row of metrics."""
    flat = {"seed": 0, "device": "cpu", "env.name": "Pendulum-v1", "collector.total_frames": 200}
    flat |= {"optim.lr": 0.001} | dict(settings)
    config = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        if value is not None:
            (config.setdefault(section, {}) if section else config)[name] = value
    steps = steps or range(100, 100 * len(values) + 1, 100)
    rows = [
        {"step": step, "time/collect": 1.0, "time/update": 2.0, "time/speed": 25.0, "time/elapsed": 4.0 * n}
        | ({} if value is None else {"eval/reward": value})
        | dict(row)
        for n, (step, value) in enumerate(zip(steps, values, strict=True), 1)
    ]
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))
    summary = {"format_version": 1, "status": "finished", "algorithm": "sac", "variant": None} | summary
    (folder / "summary.json").write_text(json.dumps(summary))
    return folder


def report(*words):
    arguments = parse_command(["report", *map(str, words)])
    arguments.run(arguments)


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
