"""What a LightningModule gives to `self.log`."""
