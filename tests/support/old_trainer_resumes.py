"""A pytest plugin: transformers 4.46 loads NumPy's random state, which torch 2.6 refuses."""

import numpy as np
import torch

_rebuild = np.empty(0).__reduce__()[0]
torch.serialization.add_safe_globals([_rebuild, np.ndarray, np.dtype, type(np.dtype("uint32"))])
