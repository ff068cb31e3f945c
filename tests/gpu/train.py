"""A PyTorch training that saves on TERM and resumes: train.py NAME. Its result is in NAME.result.

It waits half-way until NAME.go exists, so that it can be preempted there.
"""

import json
import signal
import sys
import time
from pathlib import Path

import torch

STEPS = 200

name = sys.argv[1]
checkpoint = Path(f"{name}.pt")
torch.manual_seed(0)
inputs = torch.randn(4096, 256).cuda()
targets = inputs[:, :1].sin()
layers = torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1)
model = torch.nn.Sequential(*layers).cuda()
optimiser = torch.optim.Adam(model.parameters())
losses: list[float] = []
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimiser.load_state_dict(saved["optimiser"])
    losses = saved["losses"]
resumed_at = len(losses)

terms: list[int] = []
signal.signal(signal.SIGTERM, lambda number, _: terms.append(number))
while len(losses) < STEPS:
    if terms:
        state = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
        torch.save({**state, "losses": losses}, checkpoint)
        sys.exit(143)
    if len(losses) == STEPS // 2 and not Path(f"{name}.go").exists():
        Path(f"{name}.half").touch()
        time.sleep(0.1)
        continue
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    losses.append(loss.item())

result = {"resumed_at": resumed_at, "losses": losses}
Path(f"{name}.result").write_text(json.dumps(result))
