"""Tensors for a batch's Python numbers, which go to the device in one copy."""

import torch
from torch import Tensor

from ...._utils.tensors import cuda

_BLOCK = 128  # In float32, the least that CUDA's allocator hands out.


class NumberTensors:
    """A tensor that it hands out has its value only after `fill`."""

    def __init__(self) -> None:
        self._numbers: list[float] = []
        self._block: Tensor
        self._form: tuple[torch.dtype, torch.device] | None = None

    def tensor_for(self, number: float, dtype: torch.dtype, device: torch.device) -> Tensor:
        if len(self._numbers) == _BLOCK or self._form != (dtype, device):
            self.fill()
        if not self._numbers:
            self._block = torch.empty(_BLOCK, dtype=dtype, device=device)
            self._form = (dtype, device)
        self._numbers.append(number)
        return self._block[len(self._numbers) - 1]

    def fill(self) -> None:
        numbers, self._numbers = self._numbers, []
        if not numbers:
            return
        with torch.inference_mode():  # The block may have been made in that mode.
            if len(numbers) == 1:
                self._block.fill_(numbers[0])
            else:
                values = torch.tensor(numbers, dtype=self._block.dtype, device="cpu")
                values = cuda.pinned(values) if self._block.is_cuda else values
                self._block[: len(numbers)].copy_(values, non_blocking=self._block.is_cuda)
