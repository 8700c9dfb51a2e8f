"""A whole array as a value to log."""

from collections.abc import Mapping
from typing import Any

from .._utils.config import flatten_config
from .arrays import as_array, detached
from .value import Finish, Value


class Array(Value):
    """Any array of numbers or text, kept whole for later analysis.

    In its normal form, `data` is a NumPy array of the same shape and dtype; bfloat16 becomes
    float32.

    Args:
        data: A tensor or an array.
        metadata: A dict to store beside it, or a TensorBoard `SummaryMetadata` that names the
            plugin to show it.
    """

    kind = "array"
    array_names = ("data",)
    setting_names = ("metadata", "summary_metadata")

    def __init__(self, data: Any, metadata: Any = None) -> None:
        self.data = detached(data)
        self.metadata: dict[str, Any] | None = None
        self.summary_metadata: str | None = None  # The proto's bytes, in hex.
        if hasattr(metadata, "plugin_data") and hasattr(metadata, "SerializeToString"):
            self.summary_metadata = metadata.SerializeToString().hex()
        elif isinstance(metadata, Mapping):
            self.metadata = flatten_config(metadata)
        elif metadata is not None:
            raise TypeError(f"metadata={metadata!r} is not a dict or a SummaryMetadata.")

    def capture(self) -> tuple[dict[str, Any], Finish]:
        settings = {name: getattr(self, name) for name in self.setting_names}
        data = as_array(self.data, kinds="biufcSU")
        return {"data": data}, lambda arrays, note: Array.normal(**arrays, **settings)

    def describe(self) -> str:
        return f"{self.data.dtype} array of shape {self.data.shape}"
