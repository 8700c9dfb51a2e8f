"""Python's `logging` as a backend: one INFO record for each row and each typed value."""

import logging

from ..._utils.config import Config
from ...metrics.export.backend import Backend, Writer
from ...metrics.export.context import RunContext
from ...values.item import Item
from ...values.kinds import KINDS
from ...values.scalars.rows import Rows
from ..stdout import text

_logger = logging.getLogger("callbacks")


class LogBackend(Backend):
    label = "the log"
    has_global_names = False

    def writer(self, context: RunContext) -> Writer:
        return _LogWriter(context)


class _LogWriter(Writer):
    def write_config(self, config: Config) -> None:
        if config:
            self._log(text.config_line(config))

    def write(self, rows: Rows) -> None:
        for row in rows if _logger.isEnabledFor(logging.INFO) else ():
            self._log(f"step {row.step} | {text.cells(row.values)}")

    def takes(self, kind: str) -> bool:
        return kind in KINDS and _logger.isEnabledFor(logging.INFO)

    def write_item(self, item: Item) -> None:
        self._log(f"step {item.step} | {text.item_cell(item)}")

    def _log(self, line: str) -> None:
        _logger.info("[%s] %s", text.printable(self.context.run.name), line)
