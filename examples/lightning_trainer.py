"""The same callbacks in Lightning's Trainer, for a fit and then a test in the same run."""

import lightning
import torch
from digits_data import accuracy, conv_net, load_splits
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import callbacks


class Classifier(lightning.LightningModule):
    def __init__(self, lr: float = 0.003) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = conv_net()

    def training_step(self, batch, batch_idx):
        images, labels = batch
        outputs = self.net(images)
        # Returned values are logged too, and cost less than self.log.
        return {"loss": cross_entropy(outputs, labels), "accuracy": accuracy(outputs, labels)}

    def validation_step(self, batch, batch_idx):
        images, labels = batch
        outputs = self.net(images)
        # Lightning's EarlyStopping and ModelCheckpoint see only what goes through self.log.
        self.log("val_loss", cross_entropy(outputs, labels))
        self.log("val_accuracy", accuracy(outputs, labels))

    def test_step(self, batch, batch_idx):
        images, labels = batch
        return {"accuracy": accuracy(self.net(images), labels)}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


def main() -> None:
    train_dataset, eval_dataset = load_splits()
    train_loader = DataLoader(train_dataset, batch_size=32, shuffle=True)
    eval_loader = DataLoader(eval_dataset, batch_size=128)
    trainer = lightning.Trainer(
        callbacks=[
            callbacks.WandbCallback(project="digits", mode="offline"),
            callbacks.TensorBoardCallback("runs"),
            callbacks.StdoutCallback(),
        ],
        max_epochs=5,
        devices=1,
        enable_checkpointing=False,
        logger=callbacks.LightningLogger(),
        enable_progress_bar=False,  # StdoutCallback shows the progress.
    )
    module = Classifier()
    trainer.fit(module, train_loader, eval_loader)
    trainer.test(module, eval_loader, verbose=False)


if __name__ == "__main__":
    main()
