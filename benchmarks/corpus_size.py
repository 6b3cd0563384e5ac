"""Time and peak memory of ``hpctl prepare`` and ``hpctl predict`` as a generated corpus grows."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import print_figures


def measure(*arguments: object) -> dict[str, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "hpctl", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(command)}")
    kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return {"seconds": round(time.perf_counter() - start, 1), "peak_mb": round(kilobytes / 1024)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="A classifier, such as the demo's.")
    parser.add_argument("--sizes", type=int, nargs="+", default=[40_000, 400_000])
    parser.add_argument("--words", type=int, default=120)
    options = parser.parse_args()
    figures = {}
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            measure("synth", folder, "--reports", size, "--words", options.words)
            figures[size] = {
                "prepare": measure(
                    "prepare", folder / "study.yaml", "--set", f"output={folder / 'run'}"
                ),
                "predict": measure(
                    "predict", options.bundle, folder / "reports.csv", "--out", folder / "codes.csv"
                ),
            }
    print_figures({"words": options.words, "by_reports": figures})


if __name__ == "__main__":
    main()
