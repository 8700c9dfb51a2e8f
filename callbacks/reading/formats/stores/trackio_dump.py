"""A script that writes each run of a Trackio project as JSON Lines, in Trackio's own folder.

Trackio fixes its folder when it is imported, so a store elsewhere needs a process of its own.
"""

import json
import os
import sys
from pathlib import Path


def dump(project: str) -> None:
    from trackio.sqlite_storage import SQLiteStorage

    folder, runs = Path(os.environ["TRACKIO_DIR"]), SQLiteStorage.get_run_records(project)
    for number, run in enumerate(runs):
        run["config"] = SQLiteStorage.get_run_config(project, run["name"], run_id=run["id"])
        with (folder / f"{number}.jsonl").open("w") as file:
            for row in SQLiteStorage.get_logs(project, run["name"], run_id=run["id"]):
                print(json.dumps(row), file=file)
    (folder / "runs.json").write_text(json.dumps(runs))


if __name__ == "__main__":
    dump(sys.argv[1])
