"""A program that was written against a release keeps working."""

import json
import re
from pathlib import Path

import pytest

from tests.release import surface
from tests.support.loops import run_script
from tests.support.tensorboard_files import run_folders
from tests.support.wandb_files import wandb_runs
from tests.test_docs import ROOT, snippets

FIRST, *LATER = RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)

# CHANGELOG.md has the upgrade step of each.
INTENDED = [["grace_time", "KEYWORD_ONLY", "'60s'"]]


def snippets_of(release):
    return {path.stem: path.read_text("utf-8") for path in sorted(release.glob("snippets/*.txt"))}


def breaks(released, now):
    """The released parameters that no longer mean the same, and new ones that a call must pass."""
    if released is None:
        return []
    if now is None:
        return ["it is no longer a function"]
    required = {name for name, _, default in released if default is None}
    now = [[*p[:2], None] if p[0] in required else p for p in now]  # It may have become optional.
    by_place = [p for p in released if "POSITIONAL" in p[1]]
    changed = [p for i, p in enumerate(by_place) if now[i : i + 1] != [p]]
    changed += [p for p in released if p not in by_place and p not in now]
    names = {name for name, _, _ in released}
    required = [p for p in now if p[0] not in names and p[2] is None and "VAR_" not in p[1]]
    return changed + required


@every_release
def test_every_released_name_takes_its_released_calls(release):
    released, now = json.loads((release / "signatures.json").read_text()), surface.surface()
    assert released.keys() - now.keys() == set()
    broken = {name: breaks(released[name], now[name]) for name in released}
    assert [(name, p) for name in broken for p in broken[name] if p not in INTENDED] == []


@pytest.mark.parametrize(
    ("changed", "is_a_break"),
    [
        (lambda a, b=1, *, c=2, new=3: None, False),
        (lambda a, b=1, new=3, *, c=2: None, False),
        (lambda a, new=3, b=1, *, c=2: None, True),
        (lambda a, b=5, *, c=2: None, True),
        (lambda a, b=1: None, True),
        (lambda a, b=1, *, c=2, new: None, True),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(changed, is_a_break):
    released = surface.parameters(lambda a, b=1, *, c=2: None)
    assert bool(breaks(released, surface.parameters(changed))) == is_a_break


@every_release
def test_every_released_flag_is_still_there(release):
    released, now = json.loads((release / "flags.json").read_text()), surface.flags()
    assert {name: set(released[name]) - set(now[name]) for name in released} == {
        name: set() for name in released
    }


@every_release
def test_the_released_readme_runs(release):
    done = run_script(snippets_of(release)["README"])
    assert [len(run.curves["train/loss"]) for run in wandb_runs()] == [75, 25, 25]
    assert "LoggingWarning" not in done.stderr


def test_the_first_releases_docs_run():
    """Its pages go on from the README's setup."""
    snippets = snippets_of(FIRST)
    setup = snippets.pop("README").partition("model.fit")[0]
    done = run_script("\n".join(setup + text for text in snippets.values()))
    assert len(run_folders()) > 3
    assert "LoggingWarning" not in done.stderr


def changed_pages():
    """Those whose snippets are still in the docs are run from there."""
    for release in LATER:
        for name, text in snippets_of(release).items():
            page = ROOT / "docs" / f"{name}.md"
            if name != "README" and not (page.exists() and "\n".join(snippets(page)) == text):
                yield pytest.param(name, text, id=f"{release.name}-{name}")


@pytest.mark.parametrize(("name", "text"), list(changed_pages()))
def test_a_released_pages_snippets_run_by_themselves(name, text):
    warnings = re.findall(r"LoggingWarning: (\w+)", run_script(text).stderr)
    assert warnings == (["Alert"] if name == "divergence" else [])
