"""Two processes train one model. kb computes, and PyTorch's collectives join the gradients."""

import copy
import datetime
import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import distributed, nn

import kb.torch

RANKS = 2


class Layers(nn.Sequential):
    def forward(self, x):
        """Inside a wrapper, Dynamo captures only code from outside PyTorch."""
        for layer in self:
            x = layer(x)
        return x


def network():
    torch.manual_seed(0)
    layers = nn.Linear(6, 512), nn.Tanh(), nn.Linear(512, 520), nn.Tanh(), nn.Linear(520, 4)
    return Layers(*layers), torch.randn(2, RANKS, 3, 6)


def train(function, parameters, batches):
    optimiser = torch.optim.SGD(parameters, lr=0.05)
    for x in batches:
        optimiser.zero_grad()
        function(x).square().mean().backward()
        optimiser.step()


def data_parallel(model):
    # Dynamo splits the graph where a bucket of gradients is full.
    wrapped = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    return torch.compile(wrapped, backend="kb", options={"strict": True})


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    mesh = distributed.init_device_mesh("cpu", (RANKS,))
    model.compile(backend="kb", options={"strict": True})
    return fully_shard(nn.Sequential(model), mesh=mesh)


def take_part(rank, store):
    """Each rank has half of each batch, and must end where eager mode does with all of it."""
    limit = datetime.timedelta(seconds=120)
    distributed.init_process_group("gloo", Path(store).as_uri(), limit, RANKS, rank)
    for wrap, programs in [(data_parallel, 4), (sharded, 2)]:
        torch.compiler.reset()
        model, batches = network()
        alone = copy.deepcopy(model)
        train(alone, alone.parameters(), batches)
        with kb.torch.observe() as report:
            train(wrap(model), model.parameters(), batches[:, rank])
        assert len(report.programs) == programs, (wrap, len(report.programs))
        weights = [x.full_tensor() if wrap is sharded else x for x in model.parameters()]
        torch.testing.assert_close(weights, list(alone.parameters()))
    # Gloo's threads need the GIL to free a collective's tensors, and abort once Python is exiting.
    distributed.barrier()
    distributed.destroy_process_group()


def test_ddp_and_fsdp_train_as_one_process_does(tmp_path):
    paths = os.pathsep.join(sys.path)
    env = {**os.environ, "PYTHONPATH": paths, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    commands = ([sys.executable, __file__, str(i), tmp_path / "store"] for i in range(RANKS))
    processes = [subprocess.Popen(command, env=env) for command in commands]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0] * RANKS
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    take_part(int(sys.argv[1]), sys.argv[2])
