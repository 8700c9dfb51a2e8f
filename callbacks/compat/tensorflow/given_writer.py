"""A summary writer that the user has opened, as a backend: torch's, ours or TensorFlow's kind."""

import sys
from typing import Any

from ...metrics.export.backend import Backend, RowWriter, Writer
from ...metrics.export.context import RunContext
from ...values.embedding import Embedding
from ...values.item import Item
from ...values.kinds import KINDS
from ...values.native import TensorBoardEvents
from ...values.scalars.rows import Row


class GivenWriterBackend(Backend):
    label = "summary_writer"
    has_global_names = False

    def __init__(self, given: Any) -> None:
        self._given = given

    def writer(self, context: RunContext) -> Writer:
        return _GivenWriter(context, self._given)


class _GivenWriter(RowWriter):
    """It is flushed, and left open for its owner."""

    def __init__(self, context: RunContext, given: Any) -> None:
        super().__init__(context)
        self._given = given

    def takes(self, kind: str) -> bool:
        return kind in (*KINDS, TensorBoardEvents.kind)

    def write_item(self, item: Item) -> None:
        from ...backends.tensorboard.summaries import summary_of

        if isinstance(value := item.value, Embedding):  # It is files, and no summary.
            self._given.add_embedding(value.vectors, value.labels, None, item.step, item.key)
        elif isinstance(value, TensorBoardEvents):
            for event in value.content:
                self._add(event.summary, item.step)
        else:
            self._add(summary_of(item.key, value), item.step)

    def close(self, error: BaseException | None) -> None:
        if hasattr(self._given, "flush"):
            self._given.flush()

    def _add(self, summary: Any, step: int) -> None:
        taker = self._summary_taker()
        if type(taker).__module__.startswith("tensorboardX"):  # It has a class of its own.
            theirs = sys.modules["tensorboardX.proto.summary_pb2"].Summary
            summary = theirs.FromString(summary.SerializeToString())
        taker.add_summary(summary, step)

    def _summary_taker(self) -> Any:
        """torch's `SummaryWriter` leaves `add_summary` to a writer inside it."""
        if hasattr(self._given, "add_summary"):
            return self._given
        if self._given.file_writer is None:  # It is closed, and any call opens it again.
            self._given.add_scalars("", {})
        return self._given.file_writer

    def write_row(self, row: Row) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        if hasattr(self._given, "add_scalar"):
            for key, value in row.values.items():
                self._given.add_scalar(key, value, row.step)
        else:
            entries = [Summary.Value(tag=key, simple_value=v) for key, v in row.values.items()]
            self._given.add_summary(Summary(value=entries), row.step)
