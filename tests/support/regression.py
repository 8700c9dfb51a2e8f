"""One small regression, for each host to train from the same weights and data."""

import torch
from torch.nn.functional import mse_loss

import callbacks

LR = 0.1


def batches(sizes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [tuple(torch.randn(n, k, generator=generator) for k in (3, 1)) for n in sizes]


def loader(data):
    return torch.utils.data.DataLoader(data, batch_size=None)


def new_net():
    torch.manual_seed(0)
    return torch.nn.Linear(3, 1)


def mae(outputs, targets):
    return (outputs - targets).abs().mean()


def batch_logs(net, batch):
    outputs = net(batch[0])
    return {"loss": mse_loss(outputs, batch[1]), "mae": mae(outputs, batch[1])}


class Host:
    """What a host cannot give, or gives beyond the others."""

    has_gradients = True
    runs_the_net = True  # Otherwise it trains a copy of the weights.
    reads_at_the_start = 0
    extra_keys = missing_keys = ()
    weighs_batches = True
    ends_groups_with_epochs = True
    accumulates_streams = True
    hears_of_exceptions = True


class HandWritten(Host):
    def fit(self, net, suite, train, evaluation=None, epochs=1, accumulate=1):
        optimizer = torch.optim.SGD(net.parameters(), LR)
        with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
            self.train(
                hooks, net, optimizer, train, evaluation, epochs, accumulate, torch.Tensor.backward
            )

    def train(self, hooks, net, optimizer, train, evaluation, epochs, accumulate, backward):
        for epoch in range(epochs):
            hooks.on_epoch_begin(epoch)
            data = list(train)
            for index, batch in enumerate(data):
                hooks.on_train_batch_begin(index)
                logs = batch_logs(net, batch)
                backward(logs["loss"] / accumulate)
                updated = (index + 1) % accumulate == 0 or index + 1 == len(data)
                if updated:
                    hooks.on_gradients()
                    optimizer.step()
                    optimizer.zero_grad()
                logs["batch_size"] = len(batch[0])
                hooks.on_train_batch_end(index, logs, updated=updated)
                if hooks.loop.stop_requested:
                    break
            if evaluation:
                self._evaluate(hooks, net, evaluation)
            hooks.on_epoch_end(epoch)
            if hooks.loop.stop_requested:
                break

    def evaluate(self, net, suite, data):
        self._evaluate(callbacks.CallbackList(suite, model=net), net, data)

    @torch.no_grad()
    def _evaluate(self, hooks, net, data):
        hooks.on_eval_begin({"steps": len(data)})
        for index, batch in enumerate(data):
            hooks.on_eval_batch_end(index, {**batch_logs(net, batch), "batch_size": len(batch[0])})
        hooks.on_eval_end()


def expected_curves(train, evaluation, epochs, accumulate, host=Host):
    """The same training, with the curves worked out from plain floats."""
    net = new_net()
    optimizer = torch.optim.SGD(net.parameters(), LR)
    curves, step = {}, 0

    def add_means(phase, group):
        for name in ("loss", "mae"):
            weighed = host.weighs_batches or (phase, name) != ("train", "loss")
            sizes = [len(batch[0]) if weighed else 1 for batch in group]
            total = sum(
                n * batch_logs(net, b)[name].item() for n, b in zip(sizes, group, strict=True)
            )
            curves.setdefault(f"{phase}/{name}", []).append((step, total / sum(sizes)))

    for _ in range(epochs):
        for start in range(0, len(train), accumulate):
            group, step = train[start : start + accumulate], step + 1
            add_means("train", group)
            curves.setdefault("train/lr", []).append((step, LR))
            count = accumulate if host.weighs_batches else len(group)
            sum(batch_logs(net, batch)["loss"] / count for batch in group).backward()
            optimizer.step()
            optimizer.zero_grad()
        if evaluation:
            add_means("eval", evaluation)
    return {key: points for key, points in curves.items() if key not in host.missing_keys}


def assert_same_curves(found, expected, host=Host):
    found = {key: points for key, points in found.items() if key not in host.extra_keys}
    assert found.keys() == expected.keys()
    for key, points in expected.items():
        assert [step for step, _ in found[key]] == [step for step, _ in points], (key, found[key])
        values = [torch.tensor([float(v) for _, v in curve]) for curve in (found[key], points)]
        torch.testing.assert_close(*values, equal_nan=True, rtol=1e-5, atol=1e-7)
