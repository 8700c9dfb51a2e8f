"""`DivergenceMonitor` with CUDA graphs and with several GPUs. It must still find the NaN."""

import pytest
import torch

import callbacks
from tests.support.gpu import counting_syncs, ours
from tests.support.loops import Memory


class BadGradientAtZero(torch.nn.Module):
    def forward(self, inputs):
        return inputs.abs().sqrt()


@pytest.mark.parametrize("captures_the_hook", [False, True])
def test_a_captured_optimizer_step_with_a_tensor_for_a_rate(captures_the_hook, gpu, warned):
    net = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False), BadGradientAtZero()).to(gpu)
    rate, graph = torch.full((), 0.25, device=gpu), torch.cuda.CUDAGraph()
    optimizer = torch.optim.Adam(net.parameters(), rate, capturable=True, foreach=False)
    suite = [Memory(), monitor := callbacks.DivergenceMonitor()]
    with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
        for index in range(6):
            hooks.on_train_batch_begin(index)
            optimizer.zero_grad(set_to_none=False)
            loss = net(torch.full((1, 1), float(index != 4), device=gpu)).sum()
            loss.backward()
            if index == 1:
                with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
                    if captures_the_hook:
                        hooks.on_gradients()
                    optimizer.step()
            graph.replay() if index else optimizer.step()
            hooks.on_train_batch_end(index, {"loss": loss})
    (finding,) = monitor.findings
    assert (finding.kind, finding.step, finding.layer) == ("gradient", 5, "1")
    assert [figures.lr for figures in finding.history] == [0.25] * 5
    assert ["Alert" in message for message in warned()] == [True]


@pytest.mark.parametrize("shows_the_optimizer", [False, True])
def test_a_model_on_two_gpus(shows_the_optimizer, warned):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")

    class Split(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = (torch.nn.Linear(1, 1).cuda(index) for index in range(2))

        def forward(self, inputs):
            return sum(
                layer(x).sum().to("cuda:0")
                for layer, x in zip(self.children(), inputs, strict=True)
            )

    net = Split()
    optimizer = torch.optim.SGD(net.parameters(), 0.1, foreach=False)
    monitors = [callbacks.GradientMonitor(1), callbacks.WeightSummary(2), callbacks.StepCounter(2)]
    suite = [memory := Memory(), monitor := callbacks.DivergenceMonitor(2), *monitors]
    shown = {"optimizer": optimizer} if shows_the_optimizer else {}
    with callbacks.CallbackList(suite, model=net, **shown) as hooks, counting_syncs() as syncs:
        for index in range(4):
            hooks.on_train_batch_begin(index)
            values = (1.0, torch.nan if index == 3 else 1.0)
            inputs = [torch.full((1,), value, device=at) for at, value in enumerate(values)]
            optimizer.zero_grad()
            (loss := net(inputs)).backward()
            hooks.on_gradients()
            optimizer.step()
            hooks.on_train_batch_end(index, {"loss": loss})
    (finding,) = monitor.findings
    assert (finding.kind, finding.step, finding.layer) == ("loss", 4, "second")
    assert memory.curves["grad/norm"][0] == (1, 2) and not ours(syncs)
    assert all("Alert" in message for message in warned())
