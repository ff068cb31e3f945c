"""Reports the best model of the sweep."""

import json
from pathlib import Path


def main() -> None:
    results = [json.loads(path.read_text()) for path in Path("results").glob("*.json")]
    best = max(results, key=lambda result: result["accuracy"])
    print(f"best of {len(results)}: {best}")


if __name__ == "__main__":
    main()
