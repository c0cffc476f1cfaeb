"""What `torchrun` runs for test_processes.py: a user's own loop, and then edgekit's."""

import os
import signal
import sys
from pathlib import Path

import torch
from torch import distributed, nn

from edgekit.training import Schedule, Task, loop, sparsify, train

FOLDER, RANK, KILLED_AT = Path(sys.argv[1]), int(os.environ["RANK"]), int(sys.argv[2])


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4))


def in_edgekits_loop(name, killed_at=-1):
    sparsify(model := network(RANK), None, "fst", decay=0.01)
    drawn = []

    def batch(random):
        if len(drawn) == killed_at and RANK == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        drawn.append(torch.from_numpy(random.standard_normal((4, 8, 4, 4), "float32")))
        return drawn[-1:]

    task = Task(
        model, batch, lambda x: (model(x) - x[:, :4, 0, 0]).square().mean(), score=lambda: RANK + len(drawn)
    )
    outcome = train(task, Schedule(12, 0.1, "sgd", scorings=2), FOLDER / f"{name}.ckpt")
    return {"state": model.state_dict(), "batch": drawn[-1], "resumed_from": outcome.resumed_from}


def in_its_own_loop():
    model = network(RANK)
    sparsify(model, optimiser := torch.optim.AdamW(model.parameters(), 0.05), "fst", quantise=True)
    shared = nn.parallel.DistributedDataParallel(model)
    for _ in range(10):
        with torch.autocast("cpu"):
            loss = shared(torch.randn(4, 8, 4, 4)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    distributed.barrier()
    return {name: tensor for name, tensor in model.state_dict().items() if "running" not in name}


loop._SECONDS_PER_CHECKPOINT = -1
results = {"resumed": in_edgekits_loop("stopped", KILLED_AT), "unbroken": in_edgekits_loop("unbroken")}
torch.save(results | {"own": in_its_own_loop()}, FOLDER / f"{RANK}.pt")
