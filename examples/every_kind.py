"""Trains on the digits, and logs every kind of value to W&B, TensorBoard and the datatables."""

import math

import torch
from digits_data import accuracy, conv_net, load_splits

import callbacks

BIG_POINTS = {"material": {"cls": "PointsMaterial", "size": 0.6}}
SAMPLE_RATE = 8000


class Report(callbacks.Callback):
    """Looks at the net after each epoch. No value is read here, so the device runs on."""

    def __init__(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        self.images, self.labels = images, labels

    @torch.no_grad()
    def on_epoch_end(self, epoch, logs=None):
        net = self.loop.model
        images, labels = (part.to(net[0].weight.device) for part in (self.images, self.labels))
        outputs, maps = net(images), net[:2](images[:1])[0]
        confidence, guesses = outputs.softmax(dim=1).max(dim=1)
        hardest = confidence.argsort()[:8]
        time = torch.arange(SAMPLE_RATE // 4, device=images.device) / SAMPLE_RATE
        # Each of the first guesses is a note.
        melody = torch.sin(2 * math.pi * 262 * 2 ** (guesses[:8, None] / 12) * time).flatten() / 2
        palette = torch.rand(10, 3, generator=torch.Generator().manual_seed(0)).to(images.device)
        columns = {"label": labels, "guess": guesses, "confidence": confidence}
        self.loop.log(
            {
                "report/hardest": callbacks.Image(enlarged(images[hardest[:4]])),
                "report/feature_maps": callbacks.Video(
                    enlarged(maps[:, None]), fps=4, value_range=(0, 1)
                ),
                "report/weights": callbacks.Histogram(net[-1].weight),
                "report/melody": callbacks.Audio(melody, SAMPLE_RATE),
                "report/net": callbacks.Text(str(net)),
                "report/guesses": callbacks.Table({k: v[hardest] for k, v in columns.items()}),
                "report/logits_3d": callbacks.PointCloud(
                    outputs[:, :3], palette[labels], BIG_POINTS
                ),
                "report/is_an_8": callbacks.PRCurve(labels == 8, outputs.softmax(dim=1)[:, 8]),
                "report/features": callbacks.Embedding(net[:-1](images), labels),
                "report/logits": callbacks.Array(outputs),
            }
        )


def enlarged(pictures: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.interpolate(pictures, scale_factor=12)


def main() -> None:
    train_dataset, eval_dataset = load_splits()
    suite = [
        Report(*eval_dataset[:]),
        callbacks.WandbCallback(project="digits", mode="offline"),
        callbacks.TensorBoardCallback("runs"),
        callbacks.DatatableCallback("runs"),
        callbacks.StdoutCallback(),
    ]
    net = conv_net()
    model = callbacks.Model(net)
    model.prepare(torch.optim.Adam(net.parameters(), 0.003), torch.nn.CrossEntropyLoss(), accuracy)
    model.fit(train_dataset, eval_dataset, epochs=3, callbacks=suite)


if __name__ == "__main__":
    main()
