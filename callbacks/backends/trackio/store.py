"""One run in Trackio's store, through its bulk calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from trackio import fragments, utils
from trackio.sqlite_storage import SQLiteStorage

from ..._utils.config import Config


class Database:
    """Each call is one transaction, so a retry writes nothing twice."""

    def __init__(self, project: str, name: str, run_id: str) -> None:
        self._run = {"project": project, "run": name, "run_id": run_id}

    def log(
        self, rows: list[dict[str, Any]], steps: list[int], times: ArrayLike, config: Config | None
    ) -> None:
        SQLiteStorage.bulk_log(
            **self._run, metrics_list=rows, steps=steps, timestamps=stamps(times), config=config
        )

    def alert(self, title: str, text: str, step: int, time: float) -> None:
        alert = {"titles": [title], "texts": [text], "levels": ["warn"], "steps": [step]}
        SQLiteStorage.bulk_alert(**self._run, **alert, timestamps=stamps([time]))

    def rows(self) -> Sequence[dict[str, Any]]:
        return SQLiteStorage.get_logs(**self._run)  # type: ignore[no-any-return]


class Inbox:
    """SQLite is not safe on a network disk, so there Trackio's dashboard imports plain files."""

    def __init__(self, project: str, name: str, run_id: str) -> None:
        self._run = {"project": project, "run": name, "run_id": run_id}
        self._files = fragments.FragmentWriter()

    def log(
        self, rows: list[dict[str, Any]], steps: list[int], times: ArrayLike, config: Config | None
    ) -> None:
        entries = [
            {**self._run, "metrics": row, "step": step, "timestamp": stamp}
            for row, step, stamp in zip(rows, steps, stamps(times), strict=True)
        ]
        entries[0]["config"] = config
        self._files.write_local(list(map(fragments.metric_record, entries)))

    def alert(self, title: str, text: str, step: int, time: float) -> None:
        alert = {"title": title, "text": text, "level": "warn", "step": step}
        entry = {**self._run, **alert, "timestamp": stamps([time])[0]}
        self._files.write_local([fragments.alert_record(entry)])

    def rows(self) -> Sequence[dict[str, Any]]:
        return ()


def open_store(project: str, name: str, run_id: str) -> Database | Inbox:
    SQLiteStorage.validate_project_name(project)
    return (Inbox if utils.get_storage_mode() == "jsonl" else Database)(project, name, run_id)


def stamps(times: ArrayLike) -> list[str]:
    moments = np.rint(np.multiply(times, 1e6)).astype("datetime64[us]")
    return [f"{moment}+00:00" for moment in np.datetime_as_string(moments).tolist()]
