"""Real processes: totals, losses and norms are the same however the work is split."""

import json
import re

import pytest
import torch

import callbacks
from tests.support.datatables import table_curves
from tests.support.ranks import run_ranks
from tests.support.split_training import expected_curves
from tests.support.versions import SHARDS_ON_A_CPU, needs

# With neither "mesh" nor "sizes", the layout has to come from the model.
SPLITS = [
    ({"dp": 4}, ""),
    ({"dp": 4}, "fsdp"),
    ({"tp": 4}, "sequence"),
    ({"dp": 2, "tp": 2}, ""),
    ({"dp": 2, "tp": 2}, "fsdp"),
    ({"pp": 2, "dp": 2}, "sizes"),
    ({"pp": 2, "dp": 2}, "fsdp"),
    ({"pp": 2, "tp": 2}, ""),
    ({"dp": 2, "cp": 2}, "mesh"),
    ({"dp": 2, "cp": 2}, "fsdp whole"),
    ({"cp": 2, "tp": 2}, ""),
    ({"pp": 2, "cp": 2}, "mesh whole"),
]
if not SHARDS_ON_A_CPU:
    SPLITS = [(sizes, how) for sizes, how in SPLITS if "fsdp" not in how]


def warnings_in(outputs):
    return re.findall("LoggingWarning: (.*)", "".join(outputs))


def close_to(curves):
    return {
        key: [(step, pytest.approx(value, rel=1e-4)) for step, value in curve]
        for key, curve in curves.items()
    }


def test_one_model_split_in_each_way_gives_the_figures_of_plain_torch():
    outputs = run_ranks(
        """
        import json
        from tests.support.split_training import Split

        torch.set_num_threads(1)
        for seed, (sizes, how) in enumerate(json.loads(sys.argv[1])):
            Split(sizes, how, seed).train(f"runs-{seed}")
        """,
        4,
        json.dumps(SPLITS),
    )
    assert warnings_in(outputs) == []
    for seed, split in enumerate(SPLITS):
        expected, found = expected_curves(seed), table_curves(f"runs-{seed}")
        assert {key: found.get(key) for key in expected} == close_to(expected), split
        rates = zip(found["throughput/tokens_per_sec"], found["global_step/sec"], strict=True)
        tokens = [(step, tokens / steps) for (step, tokens), (_, steps) in rates]
        assert tokens == close_to(expected)["train/tokens"], split


TWO_RANKS = """
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import parallel

def suite(name, *monitors):
    return [callbacks.DatatableCallback(name), callbacks.StepCounter(1), *monitors]

def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))

def train(name, net, *monitors, mesh=None, inputs=torch.ones(2, 16, 4), **logs):
    optimizer = torch.optim.SGD(net.parameters(), 0.0)
    described = {"model": net, "optimizer": optimizer, "mesh": mesh}
    with callbacks.CallbackList(suite(name, *monitors), **described) as hooks:
        for index in range(4):
            (loss := net(inputs).square().mean()).backward()
            hooks.on_gradients()
            optimizer.step()
            optimizer.zero_grad()
            hooks.on_train_batch_end(index, {"loss": loss, "batch_size": 2, "tokens": 32, **logs})
"""


def totals(name):
    curves = table_curves(name)
    return [curves.get(f"throughput/total_{n}", [(0, None)])[-1][1] for n in ("samples", "tokens")]


def test_two_ranks_that_share_their_batches_count_them_once_or_say_that_they_cannot():
    outputs = run_ranks(
        TWO_RANKS
        + """
plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel(use_local_output=False)}
split = parallel.parallelize_module(layers(), init_device_mesh("cpu", (2,)), plan)
train("unnamed", split, monitor := callbacks.DivergenceMonitor())  # Its loss is a DTensor.
with torch.no_grad():
    split[0].weight.mul_(float("nan"))
train("diverged", split, monitor)
print("found at", [finding.step for finding in monitor.findings])

stage, last_only = layers()[RANK], {} if RANK else {"loss": None}
train("unknown", stage, callbacks.GradientMonitor(1), **last_only)
train("stages", stage, callbacks.GradientMonitor(1), mesh={"pp": 2}, **last_only)
train("by hand", stage, callbacks.GradientMonitor(1), mesh={"tp": 2})
for parameter in stage.parameters():
    parameter.tensor_model_parallel = True
train("marked", stage, callbacks.GradientMonitor(1), mesh={"tp": 2})
for name, tokens in ("whole", 32), ("cut", 16):
    train(name, layers(), mesh={"cp": 2}, inputs=torch.ones(2, 8, 4), tokens=tokens)
"""
    )
    for name in ("unnamed", "stages", "by hand", "marked", "whole", "cut"):
        assert totals(name) == [8, 128], name
    assert all("found at [1]" in output for output in outputs)
    *_, unknown, by_hand = others = [w for w in warnings_in(outputs) if not w.startswith("Alert")]
    assert len(others) == 2
    assert "ranks 0 and 1 hold different weights" in unknown and "mesh=" in unknown
    assert "cannot tell which weights" in by_hand and "grad/norm" not in table_curves("by hand")

    torch.manual_seed(0)
    stages = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(2))
    losses = [stage(torch.ones(4)).square().mean() for stage in stages]
    sum(losses).backward()
    norm = torch.cat([parameter.grad.flatten() for parameter in stages.parameters()]).norm()
    for name in ("stages", "marked"):
        assert table_curves(name)["grad/norm"][-1] == (4, pytest.approx(norm.item()))
    for name in ("stages", "unknown"):
        assert table_curves(name)["train/loss"][-1] == (4, pytest.approx(losses[1].item()))
    assert not [key for key in table_curves("unknown") if re.search("tokens|samples|norm", key)]


@needs("lightning", "2.3", "ModelParallelStrategy")
@needs("torch", "2.6", "tensor parallelism")
def test_each_host_gives_its_layout_and_model_fit_counts_each_example_once():
    outputs = run_ranks(
        TWO_RANKS
        + """
import accelerate, lightning, transformers
from lightning.fabric.strategies import ModelParallelStrategy as FabricStrategy
from lightning.pytorch.strategies import ModelParallelStrategy
from tests.support.hosts import QUIET

CPU = {"accelerator": "cpu"}
rows = [{"input_ids": torch.arange(8), "attention_mask": (torch.arange(8) < 3).long()}] * 8
loader = torch.utils.data.DataLoader(rows, 2)

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(8, 2)

    def configure_model(self):
        pass  # It stays whole, so only the host knows that both ranks get the same batches.

    def forward(self, input_ids, attention_mask):
        return {"loss": self.embedding(input_ids).mean()}

    def training_step(self, batch):
        return self(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

options = {"strategy": ModelParallelStrategy(1, 2), "devices": 2, "max_epochs": 1, **QUIET}
lightning.Trainer(callbacks=suite("lightning"), **options).fit(Module(), loader)

strategy = FabricStrategy(lambda module, mesh: module, 1, 2)
fabric = lightning.Fabric(strategy=strategy, devices=2, callbacks=suite("fabric"), **CPU)
fabric.launch()
for index, batch in enumerate(fabric.setup_dataloaders(loader)):
    fabric.call("on_train_batch_begin", index, {"batch": batch})
    fabric.call("on_train_batch_end", index, {"batch_size": 2})
fabric.call("on_train_end")

model = callbacks.Model(nn.PReLU())
model.prepare(torch.optim.SGD(model.net.parameters(), 0), nn.L1Loss())
uneven = torch.utils.data.TensorDataset(torch.zeros(5), torch.tensor([10.0, 0, 0, 0, 0]))
model.fit(uneven, uneven, 2, 2, suite("model"), **CPU)
options = {"shuffle": False, "num_epochs": 1, "num_workers": 0, "batch_drop_remainder": False}
piped = callbacks.data.Pipeline(uneven, batch_size=2, **options)
model.fit(uneven, piped, 2, 2, suite("piped"), **CPU)

accelerate.ParallelismConfig._validate_accelerator = lambda *_: None  # It refuses the CPU.
config = accelerate.ParallelismConfig(tp_size=2)
accelerator = accelerate.Accelerator(cpu=True, parallelism_config=config)
with callbacks.CallbackList(suite("accelerate")) as hooks:
    for index, batch in enumerate(accelerator.prepare(loader)):
        hooks.on_train_batch_begin(index, {"batch": batch})
        hooks.on_train_batch_end(index, {"batch_size": len(batch["input_ids"])})

sizes = dict(hidden_size=8, intermediate_size=8, num_attention_heads=2, num_hidden_layers=1)
if RANK == 0:
    config = transformers.LlamaConfig(vocab_size=8, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained("llama")
dist.barrier()
llama = transformers.LlamaForCausalLM.from_pretrained("llama", tp_plan="auto")
arguments = transformers.TrainingArguments(
    "out", per_device_train_batch_size=2, num_train_epochs=1, use_cpu=True, save_strategy="no"
)
labelled = [{**row, "labels": row["input_ids"]} for row in rows]
transformers.Trainer(llama, arguments, None, labelled, callbacks=suite("transformers")).train()
"""
    )
    assert warnings_in(outputs) == []
    for host in ("lightning", "fabric", "accelerate", "transformers"):
        assert totals(host) == [8, 24], host
    for name in ("model", "piped"):
        assert [value for _, value in table_curves(name)["eval/loss"]] == [2, 2]


def test_only_rank_0_evaluates_and_saves():
    source = """
        from callbacks.metrics.aggregation import aggregator

        # A save that waited for an evaluation on rank 1, or for its next report, would never end.
        aggregator.INTERVAL = aggregator._SECONDS_FOR_OTHER_RANKS = 1000
        callbacks._utils.clock.now = lambda: now
        now, announces = 0.0, sys.argv[1] == "resumed"
        hooks = callbacks.CallbackList([tables, callbacks.StepCounter(1)])
        if announces:
            hooks.load_state_dict(torch.load("state.pt"))
        with hooks:
            while hooks.loop.step < 22:
                pauses = hooks.loop.step in (10, 20)
                if pauses and RANK == 0:
                    hooks.on_eval_begin()
                    now += 60
                    hooks.on_eval_end({"train/loss": 9.0, "val/loss": 8.0})
                    torch.save(hooks.state_dict(), "state.pt")
                now += 60 * pauses * RANK  # It waits for rank 0.
                dist.barrier()
                if hooks.loop.step == 20 and not announces:
                    os._exit(0)
                if announces:
                    hooks.on_train_batch_begin(0)
                now += 0.5
                hooks.on_train_batch_end(0, {"loss": 0.5, "tokens": 100})
        """
    outputs = run_ranks(source, 2, "killed") + run_ranks(source, 2, "resumed")
    curves, steps = table_curves(), range(1, 23)
    assert curves["throughput/total_tokens"] == [(step, 200 * step) for step in steps]
    assert curves["train/loss"] == [(step, 0.5) for step in steps]
    assert curves["eval/loss"] == [(10, 8), (20, 8)]
    assert {value for _, value in curves["throughput/tokens_per_sec"]} == {400}
    assert 21 in dict(curves["throughput/tokens_per_sec"])
    assert {value for _, value in curves["ranks/slowest_step_time"]} == {0.5}
    assert all(w.startswith("'train/loss' was logged more than once") for w in warnings_in(outputs))


@pytest.mark.parametrize(
    ("mesh", "error", "message"),
    [
        ({"rows": 2}, ValueError, "named 'rows', which does not say"),
        ({"dp_cp": 2}, ValueError, "named 'dp_cp'"),
        ({"tp": 0}, ValueError, "not a whole number above zero"),
        ({"tp": 2}, ValueError, "2 ranks, which does not divide the job's 1"),
        ((2, 2), TypeError, "is a tuple. Pass a DeviceMesh"),
    ],
)
def test_a_mesh_that_says_too_little_is_refused(mesh, error, message):
    with pytest.raises(error, match=message):
        callbacks.CallbackList(callbacks.DatatableCallback(), mesh=mesh).on_train_begin()
