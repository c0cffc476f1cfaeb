"""A user's script, which `install` runs in each environment that has the torch extra."""

import numpy as np
import torch
from torch import nn

import edgekit

MAX_ERROR = 0.5
"""Its weights are random, so pruning costs much."""

torch.manual_seed(0)
module = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3)).eval()
calib, x = torch.randn(32, 3, 16, 16).numpy(), torch.randn(1, 3, 16, 16)
edgekit.export_model(module, "module.edgekit", calib=calib, sparse24=True, max_error=MAX_ERROR)

with edgekit.load("module.edgekit") as engine:
    assert engine.manifest.sparse_share > 0
    expected = module(x).detach().numpy()
    assert np.linalg.norm(engine(x.numpy()) - expected) < MAX_ERROR * np.linalg.norm(expected)
