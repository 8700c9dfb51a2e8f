"""`global_stats`, the collector that any code in the process can give values to."""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

from ..._utils import shutdown
from ..._utils.config import flatten_config
from ..._utils.problems import LoggingError, describe
from ..._utils.threads import reset_after_fork
from ...values.embedding import Embedding
from ...values.histogram import Histogram
from ...values.image import Image
from ...values.pixels import pixels_of
from ...values.pr_curve import PRCurve
from ...values.text import Text
from ...writers.direct_run import checked_step
from .arguments import StatInitArgs
from .held import Held
from .measures import flat_parameters, graph_of, system_stats
from .writers import StatWriters

_Method = TypeVar("_Method", bound=Callable[..., None])


def _also_as_k_and_v(*names: str) -> Callable[[_Method], _Method]:
    """PyMarlin's names for the first two arguments."""
    ours = dict(zip("kv", names, strict=True))

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def call(*arguments: Any, **keywords: Any) -> None:
            method(*arguments, **{ours.get(name, name): value for name, value in keywords.items()})

        return cast(_Method, call)

    return decorate


class GlobalStats:
    """Collects values from anywhere, and writes them when told the step. Safe across threads.

    Until `rebuild` gives it writers it does nothing, so library code can keep its calls.
    """

    _writers: StatWriters | None
    _last_steps: dict[bool, int]
    _highest_step: int

    def __init__(self) -> None:
        self._reset()
        reset_after_fork(self._reset_after_fork)  # A data worker has no threads to write through.

    @property
    def args(self) -> StatInitArgs:
        return self._args

    @property
    def writers(self) -> list[Any]:
        return [] if self._writers is None else list(self._writers.given)

    @property
    def scalars_short(self) -> dict[str, float]:
        """The frequent scalars that are held. Reading these waits for the device."""
        return self._read(frequent=True)[0]

    @property
    def scalars_long(self) -> dict[str, float]:
        return self._read(frequent=False)[0]

    @property
    def multi_short(self) -> dict[str, dict[str, float]]:
        return self._read(frequent=True)[1]

    @property
    def multi_long(self) -> dict[str, dict[str, float]]:
        return self._read(frequent=False)[1]

    def rebuild(self, args: StatInitArgs | None = None, writers: Any = ()) -> None:
        """Finishes the run so far, and begins a new one. No log is cleared.

        Args:
            writers: What `build_writer` returns, other destinations, or objects with PyMarlin's
                methods, such as `log_scalar(k, v, step)`. With none, it is switched off.
        """
        if not isinstance(args, StatInitArgs | None):
            raise TypeError(f"args={args!r} is not a StatInitArgs.")
        new = StatWriters(() if writers is None else writers)
        with self._lock:
            self.finish()
            self._args = copy.copy(args) or StatInitArgs()
            if new.is_on:
                self._writers = new
                new.run.write_config({})  # Opens it, so that our exit handler comes before its own.
                shutdown.close_at_exit(self._finish)
                if self._args.update_system_stats:
                    system_stats()  # The processors' use counts from here.

    def reset(self) -> None:
        """Drops all that is held."""
        with self._lock:
            self._held = {True: Held(), False: Held()}  # By whether they are frequent.

    def reset_short(self) -> None:
        with self._lock:
            self._held[True] = Held()

    def reset_long(self) -> None:
        with self._lock:
            self._held[False] = Held()

    @_also_as_k_and_v("key", "value")
    def update(self, key: str, value: Any, frequent: bool = False, *, reduce: str = "mean") -> None:
        """Takes a snapshot of a scalar or a typed value. It waits for no device.

        Args:
            frequent: Whether it goes out with `log_stats`, and not with `log_long_stats`.
            reduce: How the key's scalars since the last write become one point: `"mean"`, `"sum"`,
                `"min"`, `"max"` or `"last"`.
        """
        with self._lock:
            if self._writers is not None:
                self._held[bool(frequent)].add(self._writers.run.snapshot({key: value}, reduce))

    @_also_as_k_and_v("key", "values")
    def update_multi(
        self, key: str, values: Mapping[str, Any], frequent: bool = False, *, reduce: str = "mean"
    ) -> None:
        """As `update`, for each `<key>/<name>`."""
        with self._lock:
            self.update(key, values, frequent, reduce=reduce)
            if self._writers is not None and isinstance(values, Mapping):
                self._held[bool(frequent)].groups[str(key)] = None
                self._writers.share_a_chart(str(key), values)

    def update_image(self, k: str, v: Any, dataformats: str = "HW") -> None:
        """This and the next four go out with `log_long_stats`."""
        self._update_typed(
            k, lambda: Image(v, dataformats), "log_image", k, v, dataformats=dataformats
        )

    def update_matplotlib_figure(self, fig: Any, tag: str) -> None:
        if self._writers is not None:
            with self._guarded(tag):
                self.update_image(tag, pixels_of(fig), "HWC")

    def update_pr(self, k: str, preds: Any, labels: Any) -> None:
        """A precision-recall curve, from probabilities and binary labels."""
        self._update_typed(
            k, lambda: PRCurve(labels, preds), "log_pr_curve", k, preds=preds, labels=labels
        )

    def update_embedding(self, k: str, embs: Any, labels: Any) -> None:
        self._update_typed(
            k, lambda: Embedding(embs, labels), "log_embedding", tag=k, mat=embs, labels=labels
        )

    def update_histogram(self, k: str, vals: Any, extend: bool = False) -> None:
        """With `extend`, the values join those that the key has had since the last write."""
        with self._lock, self._guarded(k):
            if self._writers is not None:
                import torch

                held = self._held[False].histograms
                earlier = held.get(k, []) if extend else []
                values = (
                    torch.as_tensor(vals, device=vals.device if torch.is_tensor(vals) else "cpu")
                    .detach()
                    .flatten()
                )
                earlier.append(values.to((earlier or [values])[0].device, copy=True))
                held[k] = earlier

    def update_system_stats(self) -> None:
        """Takes the use of memory and processors, as frequent stats under `system/`."""
        for key, value in system_stats().items() if self._writers is not None else ():
            self.update(key, value, frequent=True)

    def log_stats(self, step: int, force: bool = False) -> None:
        """Writes the frequent stats, if `step` is a multiple of `log_steps` or with `force`."""
        step = checked_step(step)
        is_due = force or step % self._args.log_steps == 0
        if is_due and self._args.update_system_stats:
            self.update_system_stats()
        self._write(step, frequent=True, is_due=is_due)

    def log_long_stats(self, step: int) -> None:
        """Writes the stats that are not frequent."""
        self._write(checked_step(step), frequent=False, is_due=True)

    def log_args(self, args: object) -> None:
        """Adds hyperparameters: a mapping, a dataclass or an `argparse.Namespace`."""
        config = flatten_config(args)
        with self._lock:
            if self._writers is not None:
                self._writers.run.write_config(config)
                self._writers.tell("log_args", args)

    def log_model(self, step: int, model: Any, force: bool = False, grad_scale: Any = 1) -> None:
        """Writes each parameter's and gradient's norm and histogram, every `log_model_steps`.

        Args:
            grad_scale: What the gradients are divided by, as under mixed precision.
        """
        is_due = checked_step(step) % self._args.log_model_steps == 0 or force
        with self._lock, self._guarded("The model"):
            if (writers := self._writers) is None or not is_due:
                return
            weights, gradients = flat_parameters(model, self._args.exclude_list, grad_scale)
            norms, histograms = {}, {}
            for kind, tensors in (("weight", weights), ("grad", gradients)):
                for name, tensor in tensors.items():
                    norms[f"{kind}_norm/{name}"] = tensor.float().norm()
                    histograms[f"{kind}s/{name}"] = Histogram(tensor)
            writers.write_model(checked_step(step), norms, histograms)
            writers.tell("log_model", weights, gradients, step)

    def log_graph(self, model: Any, device: Any) -> None:
        """Writes the text `model`, and to TensorBoard the graph of `model.get_sample_input()`."""
        with self._lock, self._guarded("The model's graph"):
            if (writers := self._writers) is not None:
                writers.tell("log_graph", model, device=device)
                writers.run.write(0, writers.run.snapshot({"model": Text(str(model))}))
                if writers.has_tensorboard:
                    writers.run.write(0, writers.run.snapshot({"graph": graph_of(model, device)}))

    def finish(self) -> None:
        """Writes what is still held, and delivers everything. So does an exit."""
        self._finish(None)

    @contextlib.contextmanager
    def _guarded(self, subject: str) -> Iterator[None]:
        try:
            yield
        except LoggingError:
            raise
        except Exception as error:
            if self._writers is not None:
                message = f"{subject} was not logged ({describe(error)}). Check the arguments."
                self._writers.warn_once(subject, message)

    def _update_typed(
        self, key: str, make: Callable[[], Any], method: str, *arguments: Any, **keywords: Any
    ) -> None:
        with self._lock, self._guarded(key):
            if self._writers is not None:
                self.update(key, make())
                if self._writers.own:
                    self._held[False].calls[method, key] = (arguments, keywords)

    def _read(self, frequent: bool) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
        with self._lock:
            return self._held[frequent].read()

    def _write(self, step: int, frequent: bool, is_due: bool) -> None:
        with self._lock:
            # What is still held at the end goes to the next step that has no such row yet.
            self._last_steps[frequent] = step + is_due
            self._highest_step = max(self._highest_step, step)
            if self._writers is not None and is_due:
                held, self._held[frequent] = self._held[frequent], Held()
                self._writers.write(step, held)

    def _finish(self, error: BaseException | None) -> None:
        with self._lock:
            writers, self._writers = self._writers, None
            steps, self._last_steps = self._last_steps, {}
            highest, self._highest_step = self._highest_step, 0
            shutdown.forget(self._finish)
            if writers is not None:
                all_held = self._held
                self.reset()
                try:
                    for frequent, held in all_held.items():
                        writers.write(max(steps.get(frequent, 0), highest), held)
                finally:
                    writers.close(error)

    def _reset_after_fork(self) -> None:
        self._parents_writers = self._writers  # Once freed, a user's may flush its file again.
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._writers, self._args = None, StatInitArgs()
        self.reset()
        self._last_steps = {}
        self._highest_step = 0


global_stats = GlobalStats()
