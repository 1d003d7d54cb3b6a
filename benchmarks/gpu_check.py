"""All that should be tried on a new card, in one table. A step that fails is recorded, and the rest go on."""

import json
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.bench import DEVICE, Bench, Row, hardware, markdown
from benchmarks.suites import run_suite
from datamodules.errors import first_line

ROOT = Path(__file__).parent.parent
SCALES = {"text_training": 3, "image_training": 1, "prediction": 1, "dropout": 1}


def device_tests() -> list[Row]:
    test = "test_on_cuda" if DEVICE.type == "cuda" else "test_on_the_emulated_device"
    words = [sys.executable, "-m", "pytest", "-q", f"tests/devices/test_devices.py::{test}"]
    outcome = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    if outcome.returncode:
        raise RuntimeError(f"{test} failed.\n{outcome.stdout}")
    return [{"Case": test, "Result": outcome.stdout.splitlines()[-1]}]


def preset(name: str, arguments: Namespace, **settings: Any) -> list[Row]:
    with TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), arguments.data, 1)
        settings |= {"data.path": path} if (path := bench.source(name)) else {}
        settings |= {"model.encoder": encoder} if (encoder := getattr(arguments, f"{name}_encoder")) else {}
        run, taken = bench.train(name, settings | ({"trainer.max_epochs": 1} if arguments.reduced else {}))
        metrics = json.loads((run / "metrics.json").read_text())
    result = f"system error {metrics['test']['system_error']:.4f}"
    if mediation := metrics.get("mediation"):
        result += (
            f"; the dropout callback costs {mediation['cost']:.0f}, the human alone {mediation['cost_of_human_alone']}"
        )
    return [{"Case": metrics["precision"], "Ours, s": taken, "Result": result}]


def main(argv: list[str] | None = None) -> int:
    parser = ArgumentParser("make gpu-check ARGS=...", description=__doc__)
    parser.add_argument("--data", type=Path, help="Holds galaxy_zoo/ and, to spare a download, hatespeech/.")
    parser.add_argument("--out", type=Path, default=Path(time.strftime("runs/gpu-check-%Y%m%d-%H%M%S.md")))
    parser.add_argument("--reduced", action="store_true", help="One epoch and small inputs, as a CPU can manage.")
    parser.add_argument("--only", nargs="+", choices=["tests", "hatespeech", "galaxy_zoo", *SCALES])
    for name in ("hatespeech", "galaxy_zoo"):
        parser.add_argument(f"--{name}_encoder", help="In place of the preset's, in its own run.")
    arguments = parser.parse_args(argv)
    if DEVICE.type != "cuda" and not arguments.reduced:
        parser.error("torch sees no CUDA GPU. To try the check itself on a CPU, pass --reduced")
    if arguments.out.exists():
        parser.error(f"{arguments.out} already exists")
    steps: dict[str, Callable[[], list[Row]]] = {
        "hatespeech": partial(preset, "hatespeech", arguments, **{"mediation.posterior": "dropout"}),
        "galaxy_zoo": partial(preset, "galaxy_zoo", arguments),
        "tests": device_tests,
    }
    steps |= {
        name: partial(run_suite, name, arguments.data, 0 if arguments.reduced else scale)
        for name, scale in SCALES.items()
    }
    rows, failures = [], 0
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    for name in arguments.only or steps:
        print(f"{name} ...", flush=True)
        try:
            found = steps[name]() or [{"Result": "skipped: its data is not in --data"}]
        except Exception as error:
            print(error, file=sys.stderr)
            found, failures = [{"Result": f"FAILED: {first_line(error)[-200:]}"}], failures + 1
        rows += [{"Step": name} | row for row in found]
        arguments.out.write_text(table := markdown(hardware(), rows), encoding="utf-8")  # the loan may end early
    print(f"\n{table}\nWrote {arguments.out}.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
