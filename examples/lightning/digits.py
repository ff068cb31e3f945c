"""Learns scikit-learn's digits with Lightning, and goes on where an earlier run was stopped.

It has no signal handler. Lightning turns TERM into an exception, on which the callback saves.
"""

import argparse
import os

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())

    def training_step(self, batch: list[Tensor]) -> Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.layers(images), labels)

    def on_train_start(self) -> None:
        self.print(f"starting at step {self.global_step}")

    def on_train_epoch_end(self) -> None:
        self.print(f"epoch {self.current_epoch} ended at step {self.global_step}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=1000)
    parser.add_argument("--devices", default="auto", help="how many processes train")
    arguments = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    data = TensorDataset(torch.tensor(images / 16).float(), torch.tensor(labels))

    # Every run of a job has the same id, and no other job or task has it.
    folder = f"checkpoints/{os.environ.get('ROTA_JOB_ID', 'local')}"
    checkpoint = ModelCheckpoint(folder, save_last=True, save_on_exception=True)
    trainer = Trainer(
        max_epochs=arguments.epochs,
        devices=arguments.devices,
        callbacks=[checkpoint],
        logger=False,
        enable_progress_bar=False,
    )
    loader = DataLoader(data, batch_size=32, shuffle=True, num_workers=1)
    trainer.fit(Classifier(), loader, ckpt_path="last")


if __name__ == "__main__":
    main()
