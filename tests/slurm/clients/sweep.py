"""A Hydra app for clients.sh: each run of the sweep writes where it ran."""

import os
from pathlib import Path

import hydra
from omegaconf import DictConfig


@hydra.main(version_base=None)
def main(config: DictConfig) -> None:
    task = os.environ["SLURM_ARRAY_TASK_ID"]
    cards = len(os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split())
    Path(f"result-{task}.txt").write_text(f"{config.x**2} on {cards} GPU\n")


if __name__ == "__main__":
    main()
