"""The writers of one `rebuild`: who gets what, and users' own writers in PyMarlin's style."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..._utils.modes import effective_mode
from ..._utils.problems import Reporter, describe, warn
from ..._utils.ranks import may_be_rank_zero
from ..._utils.tensors.scalars import flattened
from ...backends.backend_callback import BackendCallback
from ...backends.destination import Destination, handle_of
from ...backends.stdout.callback import StdoutCallback
from ...backends.tensorboard.backend import TensorBoardBackend
from ...values.histogram import Histogram
from ...writers.direct_run import DirectRun, as_destinations
from .build_writer import ARGUMENTS_OF
from .held import Held

_OWN_METHODS = ("log_scalar", "log_multi", "log_model", "log_image", "log_histogram", "log_args")


class StatWriters:
    """`run` has all destinations. `own` are the others, which are called on the caller's thread."""

    def __init__(self, writers: Any) -> None:
        is_several = isinstance(writers, Iterable) and not isinstance(writers, str)
        listed = list(writers) if is_several else [writers]
        self.given = listed
        self._destinations = as_destinations("writers", [w for w in listed if not _is_own(w)])
        is_on = may_be_rank_zero() and effective_mode(None) != "disabled"
        self.own = [writer for writer in listed if is_on and _is_own(writer)]
        # With no destination at all, the run would take no snapshots.
        self.run = DirectRun(self._destinations + [BackendCallback()] * bool(self.own), is_new=True)
        self.is_on = is_on and bool(listed)
        backends = (handle_of(one).backend for one in self._destinations)
        self.has_tensorboard = any(isinstance(one, TensorBoardBackend) for one in backends)
        self._partial_runs: dict[tuple[int, ...], DirectRun] = {}
        self._histograms_missed: dict[str, bool] = {}  # Whether TensorBoard has never had the key.
        self._reporter = Reporter()

    def tell(self, method: str, *arguments: Any, **keywords: Any) -> None:
        self._call_each(self.own, method, *arguments, **keywords)

    def _call_each(self, writers: list[Any], method: str, *arguments: Any, **keywords: Any) -> None:
        for writer in (writer for writer in writers if hasattr(writer, method)):
            try:
                getattr(writer, method)(*arguments, **keywords)
            except Exception as error:
                self._reporter.report(
                    (id(writer), method),
                    f"{type(writer).__name__}.{method} failed ({describe(error)}), so that writer "
                    "is missing the values of this call. The other writers are not affected.",
                )

    def _log_group_as_scalars(self, key: str, values: Any, step: int) -> None:
        """A writer with `log_scalar` alone would lose them."""
        plain = [writer for writer in self.own if not hasattr(writer, "log_multi")]
        for name, value in values.items() if plain else ():
            self._call_each(plain, "log_scalar", f"{key}/{name}", value, step)

    def warn_once(self, key: str, message: str) -> None:
        self._reporter.report(key, message)

    def share_a_chart(self, key: str, values: Mapping[str, Any]) -> None:
        """In the folders that torch's `add_scalars` makes."""
        for destination in self._destinations:
            backend, args = handle_of(destination).backend, ARGUMENTS_OF.get(handle_of(destination))
            if isinstance(backend, TensorBoardBackend) and args and args.tb_log_multi:
                for name, _ in flattened(values):
                    backend.lines[f"{key}/{name}"] = (key, f"{key.replace('/', '_')}_{name}")

    def write(self, step: int, held: Held) -> None:
        self.run.write(step, held.parts())
        histograms = {
            key: sys.modules["torch"].cat(parts) for key, parts in held.histograms.items()
        }
        if histograms:
            self._write_histograms(step, {key: Histogram(one) for key, one in histograms.items()})
        if not self.own:
            return
        scalars, groups = held.read()
        for key, value in scalars.items():
            self.tell("log_scalar", key, value, step)
        for key, group in groups.items():
            self.tell("log_multi", key, group, step)
            self._log_group_as_scalars(key, group, step)
        for key, tensor in histograms.items():
            self.tell("log_histogram", key, tensor, step)
        for (method, _), (arguments, keywords) in held.calls.items():
            if method == "log_image":  # As PyMarlin passes them.
                self.tell(method, *arguments, step, **keywords)
            else:
                self.tell(method, *arguments, step=step, **keywords)

    def _write_histograms(self, step: int, histograms: Mapping[str, Any]) -> None:
        self._note_histograms(step, histograms)
        self._write(step, histograms, lambda one: _takes_histograms(one, step))

    def _note_histograms(self, step: int, keys: Iterable[str]) -> None:
        is_missed = any(not _takes_histograms(one, step) for one in self._destinations)
        for key in keys:
            self._histograms_missed[key] = is_missed and self._histograms_missed.get(key, True)

    def write_model(
        self, step: int, norms: Mapping[str, Any], histograms: Mapping[str, Any]
    ) -> None:
        self._write(step, norms, _takes_models)
        self._note_histograms(step, ["weights/*"] if histograms else [])
        self._write(
            step, histograms, lambda one: _takes_models(one) and _takes_histograms(one, step)
        )

    def close(self, error: BaseException | None) -> None:
        with contextlib.ExitStack() as stack:
            for run in (self.run, *self._partial_runs.values()):
                stack.callback(run.close, error)
            self.tell("finish")
        if missed := [key for key, is_missed in self._histograms_missed.items() if is_missed]:
            warn(
                f"TensorBoard has no histogram of {', '.join(map(repr, missed))}: none was logged "
                "at a step that is a multiple of tb_log_hist_steps. Lower that setting in "
                "WriterInitArgs."
            )

    def _write(
        self, step: int, values: Mapping[str, Any], takes: Callable[[Destination], bool]
    ) -> None:
        """A destination that two runs use at once keeps one run."""
        if values and (chosen := list(filter(takes, self._destinations))):
            run, ids = self.run, tuple(map(id, chosen))
            if len(chosen) < len(self._destinations):
                run = self._partial_runs.setdefault(ids, DirectRun(chosen, is_new=False))
            run.write(step, run.snapshot(values))


def _is_own(writer: Any) -> bool:
    is_instance = not isinstance(writer, Destination | type)
    return is_instance and any(hasattr(writer, method) for method in _OWN_METHODS)


def _takes_histograms(destination: Destination, step: int) -> bool:
    handle = handle_of(destination)
    args = ARGUMENTS_OF.get(handle) if isinstance(handle.backend, TensorBoardBackend) else None
    return args is None or step % args.tb_log_hist_steps == 0


def _takes_models(destination: Destination) -> bool:
    args = ARGUMENTS_OF.get(handle_of(destination))
    is_debugging = args is not None and args.model_log_level == "DEBUG"
    return is_debugging or not isinstance(destination, StdoutCallback)
