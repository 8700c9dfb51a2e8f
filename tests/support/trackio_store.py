"""Trackio's real store, read by its own calls."""

import sys
from collections import defaultdict


def keep_in(folder, monkeypatch):
    """Trackio fixes its folder at its import, and its modules each keep a copy."""
    monkeypatch.setenv("TRACKIO_DIR", str(folder))
    modules = list(sys.modules.items()) if "trackio" in sys.modules else []
    for module in (one for name, one in modules if name.startswith("trackio")):
        for name, path in (("TRACKIO_DIR", folder), ("MEDIA_DIR", folder / "media")):
            if name in vars(module):
                setattr(module, name, path)


def storage():
    from trackio.sqlite_storage import SQLiteStorage

    return SQLiteStorage


def trackio_names(project="default"):
    return [record["name"] for record in storage().get_run_records(project)]


def trackio_rows(name=None, project="default"):
    (name,) = [name] if name else trackio_names(project)
    return storage().get_logs(project, name)


def trackio_config(name=None, project="default"):
    (name,) = [name] if name else trackio_names(project)
    return storage().get_run_config(project, name)


def trackio_curves(name=None, project="default"):
    curves = defaultdict(list)
    for row in trackio_rows(name, project):
        for key in row.keys() - {"step", "timestamp"}:
            curves[key].append((row["step"], row[key]))
    return dict(curves)
