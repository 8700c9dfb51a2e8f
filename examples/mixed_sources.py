"""A character model is fed three parts of prose to one of sums, and resumes inside the mix."""

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import callbacks
from callbacks.data import Mix, Pipeline

LENGTH = 24
PROSE = [
    "the river rose in the night and took the lower field",
    "she counted the sheep twice and got two answers",
    "a cold wind came down the valley before the rain",
    "nobody in the village could remember a wetter spring",
    "they mended the bridge with what the water had left",
    "by summer the field was green and the sheep were back",
]


def random_crop(line: str, rng: np.random.Generator) -> dict:
    start = rng.integers(max(len(line) - LENGTH, 0) + 1)
    return {"text": line[start:], "is_prose": True}


def written_sum(number: int) -> dict:
    left, right = divmod(number, 1000)
    return {"text": f"{left} + {right} = {left + right}", "is_prose": False}


def tokenized(example: dict) -> dict:
    text = example.pop("text")[:LENGTH].ljust(LENGTH)
    return {**example, "tokens": list(text.encode())}


def mixture() -> Mix:
    # The few lines of prose repeat, in a new order each time. No sum comes twice.
    prose = Pipeline(PROSE, transforms=[random_crop])
    sums = Pipeline(range(1_000_000), transforms=[written_sum])
    return Mix([prose, sums], weights=[3, 1], transforms=[tokenized], batch_size=32, num_workers=0)


def main() -> None:
    torch.manual_seed(0)
    net, data = torch.nn.Embedding(128, 128), mixture()
    optimizer = torch.optim.Adam(net.parameters(), 0.1)
    suite = [callbacks.TensorBoardCallback(), callbacks.StdoutCallback()]
    with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
        for index, batch in zip(range(100), data, strict=False):
            loss = cross_entropy(net(batch["tokens"][:, :-1]).mT, batch["tokens"][:, 1:])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            hooks.on_train_batch_end(
                index, {"loss": loss, "prose": batch["is_prose"].float().mean()}
            )

    restarted = mixture()
    restarted.load_state_dict(data.state_dict())
    is_same = next(iter(restarted))["tokens"].equal(data[100]["tokens"])
    print(f"A restarted mix goes on with batch 100: {is_same}")


if __name__ == "__main__":
    main()
