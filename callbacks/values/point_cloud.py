"""Points in space as a value to log."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._utils.problems import BadValueError
from .arrays import as_array, detached
from .pixels import to_bytes
from .value import Arrays, Finish, Note, Value, check_limit, counted

MAX_CLOUDS = 100
MAX_POINTS = 10_000_000


class PointCloud(Value):
    """Points in space: one cloud, or a batch.

    In its normal form, `points` is float32 of shape (clouds, n, 3), and `colors` is uint8 of that
    shape or None.

    Args:
        points: A tensor or an array of shape (n, 3) or (clouds, n, 3).
        colors: RGB for each point, or one for all. Floats are 0..1, and integers 0..255.
        config: Camera, lights and material, for TensorBoard's mesh plugin.
    """

    kind = "point_cloud"
    array_names = ("points", "colors")
    setting_names = ("config",)

    def __init__(
        self, points: Any, colors: Any = None, config: Mapping[str, Any] | None = None
    ) -> None:
        self.points = detached(points)
        self.colors = detached(colors)
        try:
            self.config = None if config is None else json.loads(json.dumps(dict(config)))
        except (TypeError, ValueError) as error:
            raise TypeError(f"config={config!r} is not a dict of JSON values.") from error

    def capture(self) -> tuple[dict[str, Any], Finish]:
        given, config = {"points": as_array(self.points)}, self.config
        shape = tuple(given["points"].shape)
        if len(shape) not in (2, 3) or shape[-1] != 3 or 0 in shape:
            raise BadValueError(f"its points have shape {shape}. Pass (n, 3) or (clouds, n, 3).")
        clouds = shape[0] if len(shape) == 3 else 1
        check_limit(clouds, MAX_CLOUDS, "clouds")
        check_limit(clouds * shape[-2], MAX_POINTS, "points")
        if self.colors is not None:
            given["colors"] = as_array(self.colors)
            if (found := tuple(given["colors"].shape)) not in (shape, shape[-2:], (3,)):
                raise BadValueError(f"its colors have shape {found}. Pass {shape}, or one RGB.")

        def finish(arrays: Arrays, note: Note) -> Value:
            points, colors = arrays["points"].astype(np.float32).reshape(clouds, -1, 3), None
            if not np.isfinite(points).all():
                note("some of its points are not finite, and no viewer shows those")
            if "colors" in arrays:
                colors = np.broadcast_to(arrays["colors"], points.shape)
                colors = to_bytes(colors, None, note, fix="Scale the colors to that range.")
            return PointCloud.normal(points=points, colors=colors, config=config)

        return given, finish

    def describe(self) -> str:
        clouds, points, _ = self.points.shape
        return f"{counted(clouds, 'cloud')} of {counted(points, 'point')}"
