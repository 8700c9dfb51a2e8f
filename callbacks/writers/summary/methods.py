"""The `add_` methods of `torch.utils.tensorboard.SummaryWriter`, with the same arguments."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...values.pixels import pixels_of

Step = Any  # A number, a tensor of one, or None.
Time = float | None


class FileWriter:
    """What subclasses of torch's writer use to add events of their own."""

    def __init__(self, add: Callable[..., None], get_logdir: Callable[[], Any]) -> None:
        self._add, self.get_logdir = add, get_logdir

    def add_event(self, event: Any, step: Step = None, walltime: Time = None) -> None:
        event.wall_time = time.time() if walltime is None else walltime
        event.step = event.step if step is None else int(step)
        self._add("add_events", events=[copy.deepcopy(event)], global_step=event.step)

    def add_summary(self, summary: Any, global_step: Step = None, walltime: Time = None) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self.add_event(Event(summary=summary), global_step, walltime)


class SummaryMethods(ABC):
    """See torch's documentation for each. All of them end in `_add`."""

    @abstractmethod
    def _add(self, method: str, **arguments: Any) -> None:
        """Gets the name of torch's method, and that method's keywords."""

    @abstractmethod
    def get_logdir(self) -> Any: ...

    @property
    def file_writer(self) -> FileWriter:
        return self._get_file_writer()

    def _get_file_writer(self) -> FileWriter:
        return FileWriter(self._add, self.get_logdir)

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        self._add("add_scalar", **_given(locals()))

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        self._add("add_scalars", **_given(locals()))

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: Step = None,
    ) -> None:
        self._add("add_hparams", **_given(locals()))

    def add_tensor(
        self, tag: str, tensor: Any, global_step: Step = None, walltime: Time = None
    ) -> None:
        self._add("add_tensor", **_given(locals()))

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Step = None,
        bins: Any = "tensorflow",
        walltime: Time = None,
        max_bins: int | None = None,
    ) -> None:
        self._add("add_histogram", **_given(locals()))

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        self._add("add_histogram_raw", **_given(locals()))

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "CHW",
    ) -> None:
        self._add("add_image", **_given(locals()))

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "NCHW",
    ) -> None:
        self._add("add_image", **_given(locals()))

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Any = None,
    ) -> None:
        self._add("add_image_with_boxes", **_given(locals()))

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Step = None,
        close: bool = True,
        walltime: Time = None,
    ) -> None:
        """It is drawn at once, since matplotlib is not safe across threads."""
        figures = figure if isinstance(figure, list) else [figure]
        pixels = np.stack([pixels_of(one)[..., :3] for one in figures])
        if close:
            from matplotlib import pyplot

            for one in figures:
                pyplot.close(one)
        picture, layout = (pixels, "NHWC") if figures is figure else (pixels[0], "HWC")
        self.add_image(tag, picture, global_step, walltime, layout)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Step = None,
        fps: float = 4,
        walltime: Time = None,
    ) -> None:
        self._add("add_video", **_given(locals()))

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Step = None,
        sample_rate: int = 44100,
        walltime: Time = None,
    ) -> None:
        self._add("add_audio", **_given(locals()))

    def add_text(
        self, tag: str, text_string: str, global_step: Step = None, walltime: Time = None
    ) -> None:
        self._add("add_text", **_given(locals()))

    def add_onnx_graph(self, prototxt: Any) -> None:
        self._add("add_onnx_graph", prototxt=prototxt)

    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """The model is traced at once, on the caller's thread."""
        self._add("add_graph", **_given(locals()))

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Step = None,
        tag: str = "default",
        metadata_header: Any = None,
    ) -> None:
        self._add("add_embedding", **_given(locals()))

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Time = None,
    ) -> None:
        self._add("add_pr_curve", **_given(locals()))

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Time = None,
    ) -> None:
        self._add("add_pr_curve_raw", **_given(locals()))

    def add_custom_scalars_multilinechart(
        self, tags: list[str], category: str = "default", title: str = "untitled"
    ) -> None:
        self._add("add_custom_scalars_multilinechart", **_given(locals()))

    def add_custom_scalars_marginchart(
        self, tags: list[str], category: str = "default", title: str = "untitled"
    ) -> None:
        self._add("add_custom_scalars_marginchart", **_given(locals()))

    def add_custom_scalars(self, layout: Mapping[str, Any]) -> None:
        self._add("add_custom_scalars", layout=layout)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Mapping[str, Any] | None = None,
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        self._add("add_mesh", **_given(locals()))


def _given(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if name != "self"}
