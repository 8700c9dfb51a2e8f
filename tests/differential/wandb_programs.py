"""Programs made from a seed, each run with `wandb` and with `callbacks.wandb`.

For many of them: python -m tests.differential.wandb_programs --programs 500
"""

import argparse
import contextlib
import json
import os
import random
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
import torch
import wandb

import callbacks.wandb
from callbacks.backends.wandb.client import tables_need_a_server
from tests.support.wandb_files import finished_wandb_run

KEYS = ("loss", "train/lr", "val/acc", "epoch", "step", "a.b", "é x", "iter")
# They hold the time, or an id that is drawn at random.
UNREPEATABLE = ("_timestamp", "_runtime", "_wandb", "artifact_path", "_latest_artifact_path")
CALLS = 60


class Program:
    """After each call it changes all that it has logged, as a training loop does."""

    def __init__(self, seed, module, folder):
        self.draw, self.wandb, self.folder = random.Random(seed), module, Path(folder)
        self.seen, self.step, self.changes = [], 0, []

    def run(self):
        draw = self.draw
        config = {"lr": 0.1, "net": {"width": 8, "acts": ["relu"]}, "none": None}
        config = draw.choice([config, argparse.Namespace(**config), None])
        options = {"name": draw.choice(["base", None]), "tags": ["a"], "group": "g", "notes": "n"}
        if tables_need_a_server():
            options["settings"] = {"allow_offline_artifacts": False}
        options |= {"project": "p", "dir": str(self.folder), "mode": "offline"}
        self.own = self.wandb.init(config=config, **options)
        actions = [self.log] * 12 + [self.log_media, self.write_summary, self.write_config]
        actions += [self.define_metric, self.read, self.log_from_other_code]
        ending = draw.choice(["finish", "with", "raise", "code", "other code"])
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.suppress(ZeroDivisionError))
            if ending in ("with", "raise"):
                assert stack.enter_context(self.own) is self.wandb.run
            for _ in range(CALLS):
                draw.choice(actions)()
                while self.changes:
                    self.changes.pop()()
            if draw.random() < 0.5:
                self.seen.append(dict(self.own.summary))
            self.log()
            if ending == "raise":
                raise ZeroDivisionError
        if ending == "code":
            self.own.finish(3)
        (wandb if ending == "other code" else self.wandb).finish()
        assert self.wandb.run is None
        return self.seen

    def target(self):
        return self.draw.choice([self.wandb, self.own, self.wandb.run])

    def tensor(self, *shape, dtype=torch.float32):
        numbers = [self.draw.uniform(0, 9) for _ in range(int(np.prod(shape)))]
        made = torch.tensor(numbers).reshape(shape).to(dtype)
        self.changes.append(lambda: made.data.zero_())
        return made

    def array(self, *shape):
        return self.tensor(*shape).numpy()

    def value(self, depth=0):
        draw = self.draw
        dtypes = [
            torch.float16,
            torch.bfloat16,
            torch.float64,
            torch.int64,
            torch.uint8,
            torch.bool,
        ]
        makers = [self.tensor] * 6 + [draw.random] * 3
        makers += [
            lambda: self.tensor(dtype=draw.choice(dtypes)),
            lambda: self.tensor().requires_grad_() * 2,
            lambda: self.tensor(*draw.choice([(1,), (1, 1), (2, 2), (40,)])),
            lambda: self.array(*draw.choice([(), (3,), (40,)])),
            lambda: draw.choice([3, -(2**62) - 1, True, None, "text", np.float32(0.1), np.int8(2)]),
            lambda: draw.choice(
                [float("inf"), torch.tensor(float("nan")), torch.tensor(2**62 + 1)]
            ),
            lambda: self.changing([self.tensor(), 1, "a"]),
            lambda: (1.5, 2),
        ]
        if depth < 2:
            makers += [lambda: self.values(depth + 1, ("x", "y/z"))] * 2
        return draw.choice(makers)()

    def changing(self, container):
        self.changes.append(container.clear)
        return container

    def values(self, depth=0, keys=KEYS):
        chosen = self.draw.sample(keys, self.draw.randint(bool(depth), len(keys)))
        is_plain = not depth and self.draw.random() < 0.5
        return self.changing({k: self.tensor() if is_plain else self.value(depth) for k in chosen})

    def placing(self):
        draw, options = self.draw, {}
        self.step += draw.choice([0, 1, 1, 2, 5])
        if draw.random() < 0.5:
            options["step"] = max(self.step - draw.choice([0, 0, 0, 0, 7]), 0)
        if draw.random() < 0.4:
            options["commit"] = draw.random() < 0.5
        return options

    def log(self):
        self.target().log(self.values(), **self.placing())

    def log_from_other_code(self):
        wandb.log(self.values(), **self.placing())

    def log_media(self):
        pixels = (self.array(4, 4, 3) * 28).astype(np.uint8)
        PIL.Image.fromarray(pixels).save(path := self.folder / "reused.png")
        self.changes.append(path.unlink)
        table = self.wandb.Table(columns=["x", "y"], data=[[1, self.draw.random()]])
        self.changes.append(lambda: table.data.append([2, 3.0]))
        makers = [
            lambda: self.wandb.Image(pixels, caption="c"),
            lambda: self.wandb.Image(str(path)),
            lambda: [self.wandb.Image(pixels), self.wandb.Image(pixels[::-1].copy())],
            lambda: {"inner": self.wandb.Image(pixels)},
            lambda: self.wandb.Histogram(self.array(50)),
            lambda: self.wandb.Html("<b>b</b>"),
            lambda: table,
            lambda: self.wandb.plot.line(table, "x", "y"),
        ]
        key = f"media/{self.draw.randrange(3)}"
        self.target().log(
            {key: self.draw.choice(makers)(), "loss": self.tensor()}, **self.placing()
        )

    def write_summary(self):
        summary, value = self.target().summary, self.draw.choice([self.tensor(), "best", {"a": 1}])
        key = self.draw.choice(["loss", "best"])
        ways = [summary.__setitem__, summary.__setattr__, lambda k, v: summary.update({k: v})]
        self.draw.choice(ways)(key, value)
        if self.draw.random() < 0.2:
            del summary[key]

    def write_config(self):
        config, key = self.target().config, self.draw.choice(["lr", "depth", "seed"])
        value = self.draw.choice([0.1, 2, {"a": [1, 2]}, "adam", np.float32(0.5), Path("data")])
        ways = [
            lambda: setattr(config, key, value),
            lambda: config.update({key: value}),
            lambda: config.update(argparse.Namespace(**{key: value}), allow_val_change=True),
            lambda: config.setdefaults({key: value}),
        ]
        try:
            self.draw.choice(ways)()
        except wandb.Error as error:
            self.seen.append(type(error).__name__)
        self.seen += [config[key], getattr(config, key), dict(config), config.get("x", 1)]

    def define_metric(self):
        options = self.draw.choice([{"step_metric": "iter"}, {"summary": "max"}, {"hidden": True}])
        metric = self.target().define_metric(self.draw.choice(["loss", "val/*"]), **options)
        self.seen.append(metric.name)

    def read(self):
        run = self.wandb.run
        self.seen += [run.step, self.target().summary.get("loss"), "epoch" in dict(run.summary)]
        self.seen += [run.name, run.project, run.offline, isinstance(run, type(wandb.run))]


def repeatable(value):
    if hasattr(value, "keys"):
        return {k: repeatable(value[k]) for k in value.keys() if k not in UNREPEATABLE}  # noqa: SIM118
    return list(map(repeatable, value)) if isinstance(value, list) else value


def all_that_wandb_has(folder):
    run = finished_wandb_run(folder)
    files = run.paths[0].parent / "files"
    found = {"rows": run.history, "config": run.config, "summary": run.summary}
    found["metrics"] = sorted(map(str, run.metrics))  # Those of one row come in any order.
    found["media"] = sorted(str(path.relative_to(files)) for path in files.glob("media/**/*.*"))
    info = run.info
    found["run"] = [info.project, info.display_name, info.run_group, info.notes, *info.tags]
    return repeatable(found | {"exit code": run.exit_code})


def outcomes(seed, folder):
    """The real module's and ours, as text, in which NaN is equal to NaN and True is not 1."""
    for module in (wandb, callbacks.wandb):
        (own := Path(folder, module.__name__)).mkdir(parents=True)
        found = {"read": repeatable(Program(seed, module, own).run())}
        text = json.dumps(found | all_that_wandb_has(own), indent=1, sort_keys=True)
        yield text.splitlines()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--programs", type=int, default=500)
    options = parser.parse_args()
    os.environ.update(WANDB_SILENT="true", WANDB_ERROR_REPORTING="false", WANDB_CONSOLE="off")
    differing = []
    for seed in range(options.first_seed, options.first_seed + options.programs):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            real, ours = outcomes(seed, folder)
        differing += [seed] * (real != ours)
    print(f"{len(differing)} of {options.programs} programs differ: {differing}")
    raise SystemExit(bool(differing))


if __name__ == "__main__":
    main()
