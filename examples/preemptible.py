"""One script for a job's first start and every restart. preemptible.slurm runs it on a cluster.

Try it with `torchrun --nproc-per-node=2 examples/preemptible.py`, send torchrun a SIGTERM, and run
it again. The curves and the weights end as if it had never been stopped.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist

import callbacks
from callbacks.data import Pipeline


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()

    has_gpus = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpus else "cpu")
    dist.init_process_group(device_id=device if has_gpus else None)
    torch.manual_seed(0)
    inputs = torch.randn(4096, 16)
    examples = torch.utils.data.TensorDataset(inputs, inputs.sin().sum(1, keepdim=True))
    data = Pipeline(examples, batch_size=64, num_workers=0)
    layers = torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    net = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(net.parameters())

    saver = callbacks.CheckpointSaver("saved", save_secs=600, keep_last=2, extra={"data": data})
    suite = [saver, callbacks.TensorBoardCallback(), callbacks.DatatableCallback()]
    hooks = callbacks.CallbackList(suite, model=net, optimizer=optimizer, total_steps=args.steps)
    if (path := callbacks.CheckpointSaver.latest("saved")) is not None:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        net.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizers"][0])
        data.load_state_dict(checkpoint["data"])
        hooks.load_state_dict(checkpoint["callbacks"])

    parallel = torch.nn.parallel.DistributedDataParallel(net)
    with hooks:
        for step, (x, y) in zip(range(hooks.loop.step, args.steps), data, strict=False):
            loss = torch.nn.functional.mse_loss(parallel(x.to(device)), y.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            hooks.on_train_batch_end(step, {"loss": loss})

    # A pre-empted fit never gets here.
    if dist.get_rank() == 0:
        torch.save(net.state_dict(), "final.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except SystemExit as ended:
        if ended.code == 143:  # It was pre-empted, and preemptible.slurm is to requeue it.
            Path("preempted").touch()
        raise
