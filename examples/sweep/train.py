"""Trains one model of the sweep. Its arguments are C and gamma."""

import json
import sys
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC


def main() -> None:
    c, gamma = map(float, sys.argv[1:])
    images, labels = load_digits(return_X_y=True)
    accuracy = cross_val_score(SVC(C=c, gamma=gamma), images, labels, cv=3).mean()
    result = json.dumps({"C": c, "gamma": gamma, "accuracy": round(accuracy, 4)})
    Path("results", f"{c}-{gamma}.json").write_text(result)
    print(result)


if __name__ == "__main__":
    main()
