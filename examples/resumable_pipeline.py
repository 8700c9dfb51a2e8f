"""A fit with random augmentation crashes inside an epoch, resumes, and loses nothing."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from digits_data import conv_net, load_splits
from torch.nn.functional import cross_entropy

import callbacks
from callbacks.data import Pipeline, RandomMapTransform

EPOCHS = 3
SAVE_EVERY = 10


class RandomShift(RandomMapTransform):
    """Moves a picture by up to one pixel each way."""

    def random_map(self, element: tuple, rng: np.random.Generator) -> tuple:
        image, label = element
        return image.roll(rng.integers(-1, 2, size=2).tolist(), dims=(1, 2)), label


class CrashError(Exception):
    pass


def train(checkpoint: Path, num_workers: int, crash_at: int | None = None) -> dict[int, float]:
    """Resumes from `checkpoint` if there is one. Returns the loss of each step that it made."""
    pipeline = Pipeline(
        load_splits()[0],
        batch_size=32,
        transforms=[RandomShift()],
        num_epochs=1,
        num_workers=num_workers,
    )
    net = conv_net()
    optimizer = torch.optim.Adam(net.parameters(), lr=0.005)
    suite = [callbacks.TensorBoardCallback("runs"), callbacks.StdoutCallback()]
    hooks = callbacks.CallbackList(suite, optimizer=optimizer, total_steps=EPOCHS * len(pipeline))

    parts = {"net": net, "optimizer": optimizer, "pipeline": pipeline, "hooks": hooks}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)

    losses = {}
    with hooks:
        for epoch in range(pipeline.passes_done, EPOCHS):
            hooks.on_epoch_begin(epoch)
            for i, (images, labels) in enumerate(pipeline):
                loss = cross_entropy(net(images), labels)
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                hooks.on_train_batch_end(i, {"loss": loss})
                losses[hooks.loop.step] = loss.item()
                if hooks.loop.step % SAVE_EVERY == 0:
                    torch.save({name: p.state_dict() for name, p in parts.items()}, checkpoint)
                if hooks.loop.step == crash_at:
                    raise CrashError(f"on purpose, at step {crash_at}")
            hooks.on_epoch_end(epoch)
    return losses


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        unbroken = train(Path(folder, "unbroken.pt"), num_workers=0)
        try:
            train(Path(folder, "broken.pt"), num_workers=2, crash_at=65)
        except CrashError:
            resumed = train(Path(folder, "broken.pt"), num_workers=1)

    same = resumed.items() <= unbroken.items()
    verdict = "are identical" if same else "differ"
    print(f"The two curves {verdict} from step {min(resumed)} to step {max(resumed)}.")


if __name__ == "__main__":
    main()
