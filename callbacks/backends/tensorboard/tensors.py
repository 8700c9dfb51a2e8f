"""Arrays as TensorBoard's tensors. Up to 2.17, its own function for that fails under NumPy 2."""

from typing import Any

import numpy as np
from tensorboard.compat.proto.tensor_pb2 import TensorProto

_FLOATS = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}


def tensor_of(array: np.ndarray[Any, Any]) -> Any:
    shape = {"dim": [{"size": size} for size in array.shape]}
    if array.dtype.kind in "OSU":
        texts = [one.encode() if isinstance(one, str) else one for one in array.ravel().tolist()]
        return TensorProto(dtype="DT_STRING", tensor_shape=shape, string_val=texts)
    name = _FLOATS.get(array.dtype.name, array.dtype.name.upper())
    content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return TensorProto(dtype=f"DT_{name}", tensor_shape=shape, tensor_content=content)
