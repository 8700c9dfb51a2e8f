"""Trains one tiny language model, split over the ranks in any way. Its sizes come from a seed."""

import random
from collections import OrderedDict

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.functional import cross_entropy

import callbacks

STEPS, LR, WORDS, WIDTH = 3, 0.5, 11, 8


def new_model(seed):
    torch.manual_seed(seed)
    layers = OrderedDict(embed=nn.Embedding(WORDS, WIDTH))
    for block in "ab":
        layers[f"{block}_norm"] = nn.LayerNorm(WIDTH)
        layers[f"{block}_up"], layers[f"{block}_act"] = nn.Linear(WIDTH, 16), nn.Tanh()
        layers[f"{block}_down"] = nn.Linear(16, WIDTH)
    return nn.Sequential(OrderedDict(**layers, head=nn.Linear(WIDTH, WORDS)))


def data(seed):
    """For each step, its micro-batches of ids and their mask. No part of a row is all padding."""
    sizes, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    shape = (STEPS, sizes.randint(1, 3), 4 * sizes.randint(1, 2), 4 * sizes.randint(2, 3))
    mask = torch.rand(shape, generator=generator) < 0.6
    mask[..., ::2] = True
    ids = torch.randint(WORDS, shape, generator=generator)
    return [list(zip(*step, strict=True)) for step in zip(ids, mask, strict=True)]


def summed_loss(logits, ids, mask):
    return (cross_entropy(logits.mT, (ids + 1) % WORDS, reduction="none") * mask).sum()


def expected_curves(seed):
    """By plain torch in one process."""
    net, rows, totals = new_model(seed), [], {"samples": 0, "tokens": 0}
    for batches in data(seed):
        ids, mask = map(torch.cat, zip(*batches, strict=True))
        (loss := summed_loss(net(ids), ids, mask) / mask.sum()).backward()
        totals = {"samples": totals["samples"] + len(ids), "tokens": totals["tokens"] + mask.sum()}
        row = {f"throughput/total_{name}": total for name, total in totals.items()}
        row |= {"train/loss": loss, "train/tokens": mask.sum(), "train/ones": (ids == 1).sum()}
        row |= {"grad/norm": _norm(p.grad for p in net.parameters()), "grad/non_finite": 0}
        for name in ("a_norm", "b_up"):
            row[f"grad_norm/{name}"] = _norm(p.grad for p in getattr(net, name).parameters())
        row["grad/update_ratio"] = LR * row["grad/norm"] / _norm(net.parameters())
        torch.optim.SGD(net.parameters(), LR).step()
        net.zero_grad()
        rows.append(row | {"weight_norm/all": _norm(net.parameters())})
    curves = {key: [(n, _number(row[key])) for n, row in enumerate(rows, 1)] for key in rows[0]}
    curves["eval/loss"] = [(STEPS, _number(summed_loss(net(ids), ids, mask) / mask.sum()))]
    return curves | {"eval/tokens": [(STEPS, int(mask.sum()))]}


def _number(value):
    return torch.as_tensor(value).item()


def _norm(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors]).norm()


class Split:
    """One rank's part of the job.

    Args:
        sizes: Of some of `pp`, `dp`, `cp` and `tp`.
        how: Words for `fsdp`, `sequence` parallel norms, counting the `whole` batch's tokens under
            context parallelism, and giving the callbacks the `mesh` or its `sizes`.
    """

    def __init__(self, sizes, how, seed):
        self.sizes, self.how, self.seed, self.net = sizes, how, seed, new_model(seed)
        # New names, or torch's caches would hand out an equal slice of an earlier mesh.
        names = tuple(f"{name}{seed}" for name in sizes)
        self.whole = init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=names)
        self.mesh = mesh = {name: self.whole[f"{name}{seed}"] for name in sizes}
        self.is_first, self.is_last = self.place("pp") == 0, self.place("pp") == self.size("pp") - 1
        if self.size("pp") > 1:
            self.net = self.net[:5] if self.is_first else self.net[5:]
        if self.size("tp") > 1:
            self._split_the_layers()
        if "fsdp" in how:
            from torch.distributed.fsdp import fully_shard

            fully_shard(self.net, mesh=mesh["dp"])

    def size(self, name):
        return self.sizes.get(name, 1)

    def place(self, name):
        return self.mesh[name].get_local_rank() if self.size(name) > 1 else 0

    def train(self, folder):
        mesh = self.whole if "mesh" in self.how else self.sizes if "sizes" in self.how else None
        suite = [callbacks.DatatableCallback(folder), callbacks.StepCounter(1)]
        suite += [callbacks.GradientMonitor(1), callbacks.WeightSummary(1, bins=None)]
        optimizer = torch.optim.SGD(self.net.parameters(), LR, foreach=False)
        with callbacks.CallbackList(suite, model=self.net, mesh=mesh) as hooks:
            for batches in data(self.seed):
                for index, (ids, mask) in enumerate(batches):
                    hooks.on_train_batch_begin(index)
                    logs = self._run(ids, mask, sum(mask.sum() for _, mask in batches))
                    callbacks.log({"loss": logs.pop("loss")}, weight=logs["tokens"])
                    if is_update := index == len(batches) - 1:
                        self._add_up_gradients()
                        hooks.on_gradients()
                        optimizer.step()
                        optimizer.zero_grad()
                    logs["batch_size"] = len(ids) // self.size("dp")
                    hooks.on_train_batch_end(index, logs, updated=is_update)
            with torch.no_grad():
                for index, batch in enumerate(batches):
                    hooks.on_eval_batch_end(index, self._run(*batch, None))
            hooks.on_eval_end()

    def _split_the_layers(self):
        from torch.distributed._tensor import Replicate, Shard  # Public only since torch 2.5.
        from torch.distributed.tensor import parallel

        plan, is_sequence = {}, "sequence" in self.how
        between = Shard(1) if is_sequence else Replicate()
        for block in (block for block in "ab" if hasattr(self.net, f"{block}_up")):
            plan[f"{block}_up"] = parallel.ColwiseParallel(input_layouts=between)
            plan[f"{block}_down"] = parallel.RowwiseParallel(output_layouts=between)
            plan |= {f"{block}_norm": parallel.SequenceParallel()} if is_sequence else {}
        if is_sequence:
            plan["embed"] = parallel.ColwiseParallel(output_layouts=between)
            plan["b_down"] = parallel.RowwiseParallel()
        parallel.parallelize_module(self.net, self.mesh["tp"], plan)

    def _run(self, ids, mask, tokens_of_the_step):
        ids, whole = (one.chunk(self.size("dp"))[self.place("dp")] for one in (ids, mask))
        ids, mask = (one.chunk(self.size("cp"), 1)[self.place("cp")] for one in (ids, whole))
        inputs, logs = ids, {"tokens": (whole if "whole" in self.how else mask).sum()}
        if not self.is_first:
            inputs = self._receive(ids).requires_grad_()
        outputs = self.net(inputs)
        if not self.is_last:
            self._send(outputs)
            if tokens_of_the_step:
                outputs.backward(self._receive(ids))
            return logs | {"loss": -1.0}  # As in torchtitan.
        loss = summed_loss(outputs, ids, mask)
        if tokens_of_the_step:
            callbacks.log({"ones": (ids == 1).sum()}, reduce="sum")
            (loss / tokens_of_the_step * (self.size("dp") if "fsdp" in self.how else 1)).backward()
            if not self.is_first:
                self._send(inputs.grad)
        if "whole" in self.how:
            dist.all_reduce(loss := loss.detach().clone(), group=self.mesh["cp"].get_group())
        return logs | {"loss": loss / logs["tokens"]}

    def _other_stage(self):
        return dist.get_global_rank(self.mesh["pp"].get_group(), 1 - self.place("pp"))

    def _send(self, tensor):
        dist.send(tensor.detach().contiguous(), self._other_stage())

    def _receive(self, ids):
        dist.recv(tensor := torch.empty(*ids.shape, WIDTH), self._other_stage())
        return tensor

    def _add_up_gradients(self):
        for name in ("cp",) if "fsdp" in self.how else ("dp", "cp"):
            for parameter in self.net.parameters() if self.size(name) > 1 else ():
                grad = parameter.grad
                local = grad.to_local() if hasattr(grad, "to_local") else grad
                dist.all_reduce(local, group=self.mesh[name].get_group())
