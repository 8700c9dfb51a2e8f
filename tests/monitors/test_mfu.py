"""MFU with no figure from the user, beside the usual formula. Every step takes a second."""

import contextlib
import io
import os
import pickle
import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import callbacks
from callbacks.monitors.flops import meter
from callbacks.monitors.flops.shapes import FlopsByShape
from callbacks.testing import FakeClock
from tests.support.datatables import table_curves
from tests.support.gpt import GPT, LAYERS, PEAKS, VOCABULARY, WIDTH, cpu_named, usual_flops
from tests.support.hosts import QUIET
from tests.support.loops import Memory
from tests.support.ranks import run_ranks
from tests.support.reads import counting_reads
from tests.support.versions import shards_on_a_cpu

pytestmark = pytest.mark.skipif(
    not hasattr(torch.compiler, "set_stance"), reason="counting FLOPs needs torch 2.6"
)
SHAPES = [(2, 32)] * 2


@pytest.fixture(autouse=True)
def clock():
    with FakeClock() as clock, cpu_named():
        yield clock


def train(clock, net, shapes=SHAPES, accumulate=1, within=contextlib.nullcontext, **figures):
    """Returns the curves, and what was printed."""
    suite = [memory := Memory(), callbacks.StdoutCallback(stream := io.StringIO())]
    suite += [] if figures.pop("plain", False) else [callbacks.StepCounter(1, **figures)]
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    with callbacks.CallbackList(suite, model=net) as hooks:
        for index, shape in enumerate(shapes, 1):
            ids = torch.randint(VOCABULARY, shape)
            with within():
                loss = net(ids)
            (loss := getattr(loss, "logits", loss).mean()).backward()
            if updated := index % accumulate == 0:
                optimizer.step(), optimizer.zero_grad(), clock.advance(1)
            hooks.on_train_batch_end(index, {"loss": loss, "tokens": ids.numel()}, updated=updated)
    return memory.curves, stream.getvalue()


def flops_in(curves, precision="float32"):
    return [mfu * PEAKS[precision] for _, mfu in curves["throughput/mfu"]]


def usual(shapes=SHAPES, **options):
    return pytest.approx([usual_flops(*shape, **options) for shape in shapes], rel=0.02)


def bfloat16():
    return torch.autocast("cpu", torch.bfloat16)


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_a_small_gpt_has_the_usual_flops_whatever_is_recomputed(clock, reentrant):
    with counting_reads() as reads:
        curves, _ = train(clock, GPT(reentrant), [(2, 256)] * 2)  # Attention is a third of them.
    assert (flops_in(curves), len(reads)) == (usual([(2, 256)] * 2), 0)
    assert curves["throughput/tokens_per_sec_per_device"] == [(1, 512), (2, 512)]


def test_micro_batches_of_any_shape_add_up_from_a_few_counts(clock, monkeypatch):
    counts, count, draw = [], meter.count_flops, random.Random(0)
    monkeypatch.setattr(meter, "count_flops", lambda *given: counts.append(1) or count(*given))
    shapes = [(draw.randint(1, 3), draw.randint(4, 99)) for _ in range(24)]
    each = [usual_flops(*shape) for shape in shapes]
    curves, _ = train(clock, GPT(), shapes, accumulate=2)
    assert flops_in(curves) == pytest.approx(np.add(each[::2], each[1::2]), rel=0.02)
    assert len(counts) == 4


def test_flops_that_are_not_quadratic_are_counted_for_each_shape():
    table = FlopsByShape()
    found = [table.find(((), (1, n)), lambda n=n: n**3) for n in range(1, 17)]
    assert found == [n**3 for n in range(1, 17)]
    with pytest.raises(Exception, match="too many shapes"):
        table.find(((), (1, 17)), lambda: 17**3)


def test_a_tensor_that_the_model_makes_on_its_gpu_by_name_is_made_on_none():
    class NamesItsDevice(GPT):
        def forward(self, ids):
            return super().forward(ids + torch.tensor([0], device="cuda"))

    inputs = meter.blanks(((torch.ones(SHAPES[0], dtype=torch.long),), {}))
    assert [meter.count_flops(NamesItsDevice(), inputs)] * 2 == usual()


class CastsInside(GPT):
    def forward(self, ids):
        with bfloat16():
            return super().forward(ids)


@pytest.mark.parametrize(
    ("make", "within"),
    [(GPT, bfloat16), (CastsInside, contextlib.nullcontext), (lambda: GPT().bfloat16(), None)],
)
def test_the_peak_is_that_of_the_precision_in_use(clock, make, within):
    curves, _ = train(clock, make(), within=within or contextlib.nullcontext)
    assert flops_in(curves, "bfloat16") == usual()


def test_tensor_cores_count_where_32_bits_may_use_them(clock, monkeypatch):
    monkeypatch.setattr(torch, "get_float32_matmul_precision", lambda: "high")
    assert flops_in(train(clock, GPT())[0], "tfloat32") == usual()


def test_the_users_figures_win(clock):
    assert flops_in(train(clock, GPT(), flops_per_token=10)[0]) == pytest.approx([640, 640])
    with cpu_named("Tomorrow's GPU"):
        assert flops_in(train(clock, GPT(), peak_flops=PEAKS["bfloat16"])[0], "bfloat16") == usual()


@pytest.mark.parametrize(
    "name", ["Tomorrow's GPU", "NVIDIA L40S", "NVIDIA RTX A4000", "NVIDIA A100-SXM4 MIG 1g.5gb"]
)
def test_an_unknown_device_gives_no_curve(clock, name, warned):
    with cpu_named(name):
        assert "throughput/mfu" not in train(clock, GPT())[0]
        assert warned() == []
        train(clock, GPT(), flops_per_token=10)
    assert ["peak_flops=" in message for message in warned()] == [True]


@pytest.mark.parametrize(
    ("does", "why"),
    [(torch.Tensor.tolist, "meta"), (torch.Tensor.data_ptr, "a kernel of its own")],
)
def test_an_unknown_model_gives_no_curve_and_the_summary_says_why(clock, does, why):
    class Unknown(GPT):
        def forward(self, ids):
            does(ids)
            return super().forward(ids)

    curves, printed = train(clock, Unknown())
    assert ("throughput/mfu" in curves, len(curves["train/loss"])) == (False, 2)
    assert why in next(line for line in printed.splitlines() if line.startswith("No MFU"))


class Busy(GPT):
    """Its forward pass draws from every generator, keeps statistics and logs."""

    def __init__(self):
        super().__init__()
        random.seed(0), np.random.seed(0)
        self.own, self.seen, self.stats = random.Random(0), [], SimpleNamespace(calls=0)
        self.norm = torch.nn.BatchNorm1d(1)

    def forward(self, ids):
        noise = random.random() + np.random.rand() + torch.rand(()).item() + self.own.random()
        self.seen.append(ids)
        self.stats.calls += 1
        callbacks.log({"calls": 1}, reduce="sum")
        return super().forward(ids) * noise + self.norm(ids.float().view(-1, 1)).mean()


def test_counting_changes_nothing_in_training(clock):
    shapes = [(2, 8), (2, 9), (2, 8)]
    plain, _ = train(clock, expected := Busy(), shapes, plain=True)
    curves, _ = train(clock, net := Busy(), shapes)
    assert flops_in(curves) == usual(shapes)
    assert {key: curves[key] for key in plain} == plain
    assert (len(net.seen), net.stats.calls) == (3, 3)
    torch.testing.assert_close(net.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_a_model_that_is_saved_whole_in_a_fit_does_not_need_the_package():
    with callbacks.CallbackList([Memory(), callbacks.StepCounter()], model=(net := GPT())):
        saved = pickle.dumps(net)
    assert b"callbacks" not in saved
    assert pickle.loads(saved)(torch.zeros(1, 2, dtype=torch.long)).isfinite()


@pytest.mark.parametrize("part", ["whole", "blocks"])
def test_a_compiled_model_is_counted_and_compiled_as_often_as_before(clock, part):
    def fit(**options):
        torch.compiler.reset()
        net, how = GPT(), {"backend": (counter := CompileCounter()), "fullgraph": True}
        for block in net.blocks if part == "blocks" else ():
            block.compile(**how)
        net = torch.compile(net, **how) if part == "whole" else net
        curves, _ = train(clock, net, within=bfloat16, **options)
        return curves, (counter.frame_count, counter.op_count)

    (plain, expected), (curves, graphs) = fit(plain=True), fit()
    torch.compiler.reset()
    assert (flops_in(curves, "bfloat16"), graphs) == (usual(), expected)
    assert curves["train/loss"] == plain["train/loss"]


def test_a_model_that_is_called_only_by_compiled_code_keeps_its_one_graph(clock):
    torch.compiler.reset()
    counter, net = CompileCounter(), GPT(reentrant=False)
    compiled = torch.compile(net, backend=counter, fullgraph=True)
    with callbacks.CallbackList([memory := Memory(), callbacks.StepCounter(1)], model=net) as hooks:
        for index in range(3):
            compiled(torch.ones(2, 8, dtype=torch.long)).backward()
            clock.advance(1)
            hooks.on_train_batch_end(index)
    torch.compiler.reset()
    assert (counter.frame_count, "throughput/mfu" in memory.curves) == (1, False)


def test_other_layers_agree_with_torchs_counter_on_the_real_model(clock):
    nn = torch.nn
    net = nn.Sequential(
        nn.Embedding(VOCABULARY, 16).requires_grad_(False),
        checkpoint_wrapper(nn.Conv1d(32, 32, 3)),
        nn.LazyLinear(4),
    )
    curves, _ = train(clock, net)
    net[1] = nn.Conv1d(32, 32, 3)
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        net(torch.ones(SHAPES[0], dtype=torch.long)).sum().backward()
    # cuDNN takes TF32 by default.
    assert flops_in(curves, "tfloat32") == pytest.approx([counter.get_total_flops()] * 2)


def test_the_trainers_autocast_is_seen_inside_accelerates_wrapper(clock, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Older Trainers set the precision there.
    transformers = pytest.importorskip("transformers")

    class Ticks(callbacks.Callback):
        def on_train_batch_begin(self, step, logs):
            clock.advance(0.5)

    sizes = {"n_embd": WIDTH, "n_layer": LAYERS, "n_head": 4, "vocab_size": VOCABULARY}
    net = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(VOCABULARY, (4, 32))]
    batches = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "max_steps": 2}
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    arguments = transformers.TrainingArguments("out", bf16=True, **batches, **quiet)
    suite = [memory := Memory(), callbacks.StepCounter(1), Ticks()]
    try:
        transformers.Trainer(net, arguments, train_dataset=rows, callbacks=suite).train()
    finally:  # Accelerate keeps the precision for the whole process.
        sys.modules["accelerate"].state.AcceleratorState._reset_state(reset_partial_state=True)
    assert flops_in(memory.curves, "bfloat16") == usual()


def test_a_transformers_model_goes_by_its_config_and_agrees_with_the_counter(clock, monkeypatch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 128}
    config = transformers.LlamaConfig(**sizes, **heads, attn_implementation="eager")
    net, shapes = transformers.LlamaForCausalLM(config), [(2, 16), (1, 200)]
    monkeypatch.setattr(meter, "count_flops", None)

    def counted_for_real(shape):
        with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
            net(torch.randint(VOCABULARY, shape)).logits.mean().backward()
        return counter.get_total_flops()

    weights = net.num_parameters(exclude_embeddings=True)
    assert flops_in(train(clock, net, shapes)[0]) == usual(shapes, weights=weights)
    config.num_hidden_layers = 8
    net = transformers.LlamaForCausalLM(config)
    for name, parameter in net.named_parameters():  # As with adapters.
        parameter.requires_grad_("q_proj" in name)
    expected = pytest.approx(list(map(counted_for_real, shapes)), rel=0.05)
    assert flops_in(train(clock, net, shapes)[0]) == expected


def test_lightning_needs_no_forward_method(clock):
    lightning = pytest.importorskip("lightning.pytorch")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = GPT()

        def training_step(self, batch):
            clock.advance(1)
            return self.net(batch)

        def validation_step(self, batch):
            self.net(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    suite = [memory := Memory(), callbacks.StepCounter(1)]
    data = torch.utils.data.DataLoader(torch.randint(VOCABULARY, (2, 32)), 2)
    trainer = lightning.Trainer(max_epochs=2, precision="bf16-mixed", callbacks=suite, **QUIET)
    trainer.fit(Module(), data, data)
    assert flops_in(memory.curves, "bfloat16") == usual()


SPLITS = """
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    from torch.distributed.tensor import parallel
    from callbacks.testing import FakeClock
    from tests.support.gpt import GPT, cpu_named

    def fsdp(net):
        for part in (*net.blocks, net):
            fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
        return net

    def tensor(net):
        mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
        plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
        for block in net.blocks:
            parallel.parallelize_module(block, mesh, plan)
        return net

    def collective(net):
        class Meets(GPT):
            def forward(self, ids):
                dist.barrier()
                return super().forward(ids)

        return Meets()

    ddp = lambda net: torch.nn.parallel.DistributedDataParallel(net)
    os.environ |= {"LOCAL_RANK": "0", "GROUP_RANK": str(RANK)}  # Each is a node.
    for name in ("ddp", "fsdp", "tensor", "collective"):
        net = globals()[name](GPT())
        suite = [callbacks.DatatableCallback(name), callbacks.StepCounter(1)]
        suite.append(callbacks.SystemMonitor())
        with FakeClock() as clock, cpu_named(), callbacks.CallbackList(suite, model=net) as hooks:
            for step in range(2):
                net(torch.ones(2, 32, dtype=torch.long)).backward()
                clock.advance(1)
                hooks.on_train_batch_end(step, {"tokens": 64})
    dist.destroy_process_group()
"""


@shards_on_a_cpu
def test_however_the_work_is_split_over_two_nodes():
    assert "LoggingWarning" not in "".join(run_ranks(SPLITS))
    ddp, fsdp, tensor, collective = map(table_curves, ("ddp", "fsdp", "tensor", "collective"))
    assert flops_in(ddp) == usual()
    assert flops_in(fsdp, "bfloat16") == usual()
    assert flops_in(tensor) == usual([(1, 32)] * 2)  # Each device does half of the one batch.
    rates = [one["throughput/tokens_per_sec_per_device"][-1] for one in (ddp, fsdp, tensor)]
    assert rates == [(2, 64), (2, 64), (2, 32)]
    assert "throughput/mfu" not in collective
    assert {"system/memory_percent", "system/node1/memory_percent"} <= ddp.keys()
