"""Reads a folder of event files, or one such file."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from ...._utils.growing_files import FileVersion, Rewound, version_of
from ....runs.store import RUN_RECORD
from ... import columns
from ...goodput import goodput_in
from ...reader import About, Entry, LogReader
from ..datatables import record_in, status_of
from ..settings import LIGHTNINGS_NAME, folder_name, settings_in
from . import summaries
from .folders import Part, event_files, parts_of
from .framing import EventRecords, records_of
from .keras_fits import KerasFits
from .simple_values import Scalars, simple_values


@dataclass
class _ReadPosition:
    version: FileVersion | None = None
    offset: int = 0
    has_values: bool = False


class EventReader(LogReader):
    seconds_a_row = 1

    def begin(self) -> None:
        super().begin()
        self._is_folder = self.path.is_dir()
        self._folder = self.path if self._is_folder else self.path.parent
        self._has_an_end = False
        self._keys: set[str] = set()
        self._fits = KerasFits()
        self._places: dict[Path, _ReadPosition] = {}
        self._plugins: dict[str, str] = {}  # Some writers name it only in a tag's first event.

    def read_as_written(self) -> Iterator[Any]:
        if self._is_folder:
            files = [(p, part) for part in parts_of(self.path) for p in event_files(part.folder)]
        else:
            files = [(self.path, Part(self._folder))]
        for path, part in files:
            place, version = self._places.setdefault(path, _ReadPosition()), version_of(path)
            if version == place.version:
                continue
            if not version.extends(place.version):
                if place.has_values:
                    raise Rewound
                place.offset, self._has_an_end = 0, False
            place.version = version
            for records in records_of(path, place.offset):
                place.offset = records.next_offset
                decoded = self._decoded(records, part)
                if part.is_of_keras:
                    decoded = self._fits.counted_on(list(decoded), path)
                for found in decoded:
                    place.has_values = True
                    yield found

    def about(self) -> About:
        about = super().about()
        if (record := record_in(self._folder / RUN_RECORD)) is not None:
            status = status_of(record, self._folder, is_closed=self._has_an_end)
            about.goodput, about.record = goodput_in(record), record
            return replace(about, name=record.name, status=status, config=record.config)
        about.name, about.fits = folder_name(self._folder), self._fits.count
        if not about.config or (self._folder / LIGHTNINGS_NAME).exists():
            about.config = settings_in(self._folder) or about.config
        return about

    def _decoded(self, records: EventRecords, part: Part) -> Iterator[Any]:
        scalars, tags, others = simple_values(records)
        self._plugins = dict.fromkeys(tags, "scalars") | self._plugins
        ids = {tag: number for number, tag in enumerate(tags)}
        if more := (yield from self._by_protobuf(records, others, ids, part)):
            both = list(map(np.append, scalars, zip(*more, strict=True)))
            order = both[0].argsort(kind="stable")
            scalars = Scalars(*(column[order] for column in both))
        if len(scalars.steps):
            keys = list(map(part.key_of, ids))
            if part.is_of_hparams:  # Its one point, at step 0, must not pass for a restart.
                keys = [f"hparams/{key}" if key in self._keys else key for key in keys]
            else:
                self._keys.update(keys)
            steps, times, key_ids, values = scalars[1:]
            yield columns.batch_of(steps, part.epoch, times, keys, key_ids, values)

    def _by_protobuf(
        self, records: EventRecords, chosen: Any, ids: dict[str, int], part: Part
    ) -> Generator[Entry, None, list[tuple[Any, ...]]]:
        """Yields the typed values, and returns the scalars."""
        scalars = []
        for number in chosen.tolist():
            event = Event.FromString(records.data[records.starts[number] : records.ends[number]])
            step, time = event.step, event.wall_time
            for entry in event.summary.value:
                tag = entry.tag or entry.node_name
                if named := entry.metadata.plugin_data.plugin_name:
                    self._plugins[tag] = named
                plugin = self._plugins.get(tag, "")
                if (value := summaries.scalar_in(entry, plugin)) is not None:
                    scalars.append((number, step, time, ids.setdefault(tag, len(ids)), value))
                elif plugin == "hparams":
                    self._has_an_end |= summaries.note_hparams(entry, self.found)
                elif plugin not in summaries.LAYOUTS:
                    if plugin == "text":
                        tag = tag.removesuffix(summaries.TEXT_SUFFIX)
                        summaries.note_settings_in_text(tag, entry, self.found)
                    kind, load = summaries.typed_value_in(entry, plugin)
                    yield Entry(step, part.epoch, time, part.key_of(tag), kind, load)
        return scalars
