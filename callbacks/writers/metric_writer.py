"""Writes dicts of values at given steps, with the interface of Kauldron's writer."""

import json
import os
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any

from .._utils.arguments import check_inside, checked_store, checked_text
from .._utils.config import Config, flatten_config
from .._utils.nesting import MAX_DEPTH, Refused
from .._utils.problems import warn
from .._utils.shutdown import failure_in
from .._utils.tensors.scalars import flattened
from ..backends.datatable.callback import DatatableCallback
from ..backends.destination import Destination, Options
from ..backends.python_log.backend import LogBackend
from ..backends.tensorboard.backend import TensorBoardBackend
from ..values.array import Array
from ..values.audio import Audio
from ..values.histogram import MAX_BINS, Histogram
from ..values.image import Image
from ..values.kinds import as_typed
from ..values.notices import RunFile
from ..values.point_cloud import PointCloud
from ..values.table import Table
from ..values.text import Text
from ..values.video import Video
from .direct_run import DirectRun, as_destinations, checked_step
from .structure import Leaf, context_of, leaves
from .summary.protos import values_in

Values = Mapping[str, Any]
_MESH_SECTIONS = ("camera", "lights", "material")


class MetricWriter:
    """Writes to Python's log, TensorBoard and the datatables, with or without a fit loop.

    Keys and steps are written as given. No method but `flush` and `close` waits for a device, a
    disk or a network. A writer of a folder that exists adds to it.

    Args:
        workdir: The folder to give to `tensorboard --logdir`.
        collection: This writer's folder in it, such as `"train"` or `"eval"`.
        add_artifacts: Whether the config, the overviews and the run's locations are also kept as
            files of the run, in `<workdir>/<collection>/artifacts`.
        backends: Further destinations, such as a `WandbCallback`.
        mode: As for a destination. It also holds for `backends`.
        strict, close_timeout: As for a destination, for the three that are built in.

    Example:
        with MetricWriter("runs/baseline", "train") as writer:
            writer.write_scalars(step, {"loss": loss})
    """

    def __init__(
        self,
        workdir: str | os.PathLike[str],
        collection: str = "train",
        add_artifacts: bool = True,
        *,
        backends: Any = (),
        mode: str | None = None,
        strict: bool = False,
        close_timeout: float = 60,
    ) -> None:
        self.workdir = checked_store("workdir", workdir)
        check_inside("workdir", collection=checked_text("collection", collection))
        self.collection = collection
        self.add_artifacts = add_artifacts
        options: Options = {"mode": mode, "strict": strict, "close_timeout": close_timeout}
        options["continue_run"] = collection
        built_in = [
            Destination(TensorBoardBackend(self.workdir, None, shares_folder=True), **options),
            DatatableCallback(self.workdir, **options),
            Destination(LogBackend(), **options),
        ]
        self._run = DirectRun(
            [*built_in, *as_destinations("backends", backends)], is_new=False, mode=mode
        )
        self._config: Config = {}

    def write_scalars(self, step: int, scalars: Values) -> None:
        """Writes numbers or tensors of one value. Typed values may be among them."""
        self._write(step, scalars)

    def add_summary(self, summary: Any, global_step: int | None = None) -> None:
        """Writes what a TensorBoard `Summary` holds, or the bytes of one."""
        self._write(0 if global_step is None else global_step, values_in(summary))

    def write_summaries(self, step: int, values: Values, metadata: Any = None) -> None:
        """Writes any arrays. `metadata` has a dict or a `SummaryMetadata` for some of the keys."""
        self._write_each(step, values, lambda key, data: Array(data, _of(metadata, key, values)))

    def write_images(self, step: int, images: Values) -> None:
        """Writes arrays of shape (n, h, w, c) or (h, w, c). Floats are 0..1."""
        layouts = {3: "hwc", 4: "nhwc"}
        self._write_each(step, images, lambda key, data: Image(data, layouts.get(_ndim(data))))

    def write_histograms(
        self, step: int, arrays: Values, num_buckets: Mapping[str, int] | int | None = None
    ) -> None:
        """Writes each array's distribution. `num_buckets` has a count for some of the keys."""

        def histogram(key: str, data: Any) -> Histogram:
            bins = num_buckets.get(key) if isinstance(num_buckets, Mapping) else num_buckets
            if isinstance(bins, int) and bins > MAX_BINS:
                warn(
                    f"num_buckets asks for {bins} buckets for {key!r}, but the limit is "
                    f"{MAX_BINS}, so the histogram has {MAX_BINS}."
                )
                bins = MAX_BINS
            return Histogram(data) if bins is None else Histogram(data, bins)

        self._write_each(step, arrays, histogram)

    def write_videos(self, step: int, videos: Values) -> None:
        """Writes arrays of shape (n, t, h, w, c) or (t, h, w, c)."""
        layouts = {4: "thwc", 5: "nthwc"}
        self._write_each(
            step, videos, lambda key, data: Video(data, layout=layouts.get(_ndim(data)))
        )

    def write_audios(self, step: int, audios: Values, *, sample_rate: int) -> None:
        """Writes arrays of shape (n, t, c) or (t, c), in -1..1."""
        layouts = {2: "tc", 3: "ntc"}
        self._write_each(
            step, audios, lambda key, data: Audio(data, sample_rate, layouts.get(_ndim(data)))
        )

    def write_texts(self, step: int, texts: Mapping[str, str]) -> None:
        self._write_each(step, texts, lambda key, text: Text(text))

    def write_pointcloud(
        self,
        step: int,
        point_clouds: Values,
        *,
        point_colors: Any = None,
        configs: Values | None = None,
    ) -> None:
        """Writes arrays of shape (n, 3). Each keyword is by key, or for all: see `PointCloud`."""

        def cloud(key: str, points: Any) -> PointCloud:
            colors = point_colors.get(key) if isinstance(point_colors, Mapping) else point_colors
            return PointCloud(points, colors, _of(configs, key, point_clouds))

        self._write_each(step, point_clouds, cloud)

    def write_hparams(self, hparams: object, *after_a_step: object) -> None:
        """Adds hyperparameters: a mapping, a dataclass or an `argparse.Namespace`.

        CLU's `write_values` puts a step before them, which hyperparameters do not have.
        """
        if after_a_step:
            checked_step(hparams)
            (hparams,) = after_a_step
        config = flatten_config(hparams)
        self._open()
        self._run.write_config(config)

    def write_config(self, config: object) -> None:
        """As `write_hparams`, and also as the text `config` at step 0."""
        if config is None:
            return
        self.write_hparams(config)
        self._config |= flatten_config(config)
        text = json.dumps(self._config, indent=1, ensure_ascii=False)
        self._write(0, {"config": Text(text), **self._artifact("config.json", text)})

    def write_param_overview(self, step: int, params: Any) -> None:
        """Writes the table `param_overview`, for a module or a dict of its parameters."""
        if isinstance(params, Iterator):  # `named_parameters()` or `parameters()`.
            params = dict(p if isinstance(p, tuple) else (n, p) for n, p in enumerate(params))
        found = list(leaves(params))
        total = ["total", None, None, sum(leaf.size or 0 for leaf in found)]
        self._write_structure(step, "param_overview", found, total)

    def write_element_spec(self, step: int, element_spec: Any) -> None:
        """Writes the table `element_spec`, for a batch or for anything with shapes and dtypes."""
        self._write_structure(step, "element_spec", list(leaves(element_spec)))

    def write_context_structure(
        self, step: int, context: Any = None, *, trainer: Any = None
    ) -> None:
        """Writes the table `context_structure`, for what a step holds.

        Args:
            context: A dict or a dataclass. Its modules show their parameters, and its optimizers
                their state, as in `{"batch": x, "outputs": y, "params": net, "opt": optimizer}`.
            trainer: In its place: Kauldron's, or one with a model and optimizers.
        """
        if context is not None and trainer is not None:
            raise TypeError("write_context_structure got a context and a trainer. Pass one.")
        found = leaves(context_of(context if trainer is None else trainer))
        self._write_structure(step, "context_structure", list(found))

    def flush(self) -> None:
        """Waits until all that was written is delivered, for at most `close_timeout` seconds."""
        self._run.flush()

    def close(self) -> None:
        """Delivers everything. The end of the process does the same, and a later write reopens."""
        self._run.close()

    def __enter__(self) -> "MetricWriter":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._run.close(failure_in(error))

    def _open(self) -> None:
        if not self._run.is_open and self.add_artifacts:
            places = {place.label: place.where for place in self._run.locations}
            text = json.dumps({"workdir": self.workdir, **places}, indent=1)
            self._run.write(0, self._run.snapshot(self._artifact("locations.json", text)))

    def _write(self, step: int, values: Values) -> None:
        step = checked_step(step)
        self._open()
        self._run.write(step, self._run.snapshot(values))

    def _write_each(self, step: int, values: Values, typed: Any) -> None:
        if isinstance(values, Mapping):
            given = ((key, data) for key, data in flattened(values) if data is not None)
            values = {
                key: data if isinstance(data, Refused) else as_typed(data) or typed(key, data)
                for key, data in given
            }
        self._write(step, values)

    def _write_structure(self, step: int, key: str, found: list[Leaf], *more: list[Any]) -> None:
        columns = ["name", "shape", "dtype", "count"]
        rows = [[leaf.name, leaf.shape, leaf.dtype, leaf.size] for leaf in found] + list(more)
        lines = ",\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in rows)
        self._write(
            step, {key: Table(rows, columns), **self._artifact(f"{key}.json", f"[\n{lines}\n]")}
        )

    def _artifact(self, name: str, text: str) -> dict[str, RunFile]:
        return {name: RunFile(f"{text}\n")} if self.add_artifacts else {}


def opened_run(writer: MetricWriter) -> DirectRun:
    writer._open()  # noqa: SLF001
    return writer._run  # noqa: SLF001


def _of(settings: Any, key: str, values: Values) -> Any:
    """Settings are by key if they name any, and otherwise for all. CLU passes them so."""
    if not isinstance(settings, Mapping):
        return settings
    is_by_key = any(name in settings for name, _ in flattened(values))
    is_by_key = is_by_key or all(_is_for_one_key(*pair) for pair in settings.items())
    return settings.get(key) if is_by_key else settings


def _is_for_one_key(name: str, setting: Any) -> bool:
    is_whole = isinstance(setting, Mapping) or hasattr(setting, "plugin_data") or setting is None
    return is_whole and name not in _MESH_SECTIONS


def _ndim(data: Any, depth: int = 0) -> int:
    if isinstance(data, list | tuple) and data and depth < MAX_DEPTH:
        return _ndim(data[0], depth + 1)
    return depth + len(getattr(data, "shape", ()))
