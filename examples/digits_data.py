"""The data and the net that the examples share.

The data is scikit-learn's copy of the UCI Optical Recognition of Handwritten Digits set, by
E. Alpaydin and C. Kaynak: 1,797 pictures of 8 by 8 pixels.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import Dataset, TensorDataset, random_split


def load_splits() -> list[Dataset]:
    """Returns the training set and the evaluation set."""
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    dataset = TensorDataset(images, torch.tensor(digits.target))
    return list(random_split(dataset, [0.8, 0.2], torch.Generator().manual_seed(0)))


def load_arrays() -> list[tuple[np.ndarray, np.ndarray]]:
    """The same two sets, each as flat pictures and labels."""
    return [(part[:][0].flatten(1).numpy(), part[:][1].numpy()) for part in load_splits()]


def conv_net(seed: int = 0) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def accuracy(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return (outputs.argmax(dim=1) == targets).float().mean()
