"""The interface of torch's `SummaryWriter`."""
