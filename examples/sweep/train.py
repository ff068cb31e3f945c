"""Trains one model of the sweep. The task's index picks its settings."""

import json
import os
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

GRID = [(c, gamma) for c in (0.1, 1.0, 10.0) for gamma in (1e-4, 1e-3)]


def main() -> None:
    index = int(os.environ["ROTA_ARRAY_INDEX"])
    c, gamma = GRID[index]
    images, labels = load_digits(return_X_y=True)
    accuracy = cross_val_score(SVC(C=c, gamma=gamma), images, labels, cv=3).mean()
    result = json.dumps({"C": c, "gamma": gamma, "accuracy": round(accuracy, 4)})
    Path("results", f"{index}.json").write_text(result)
    print(result)


if __name__ == "__main__":
    main()
