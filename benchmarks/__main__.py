"""Run the benchmarks, on a GPU if there is one, and print each as a Markdown table."""

from argparse import ArgumentParser
from pathlib import Path

from benchmarks.bench import hardware, markdown
from benchmarks.suites import SUITES, run_suite


def main() -> None:
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--data", type=Path, help="Holds a folder for each data set: see docs/speed.md.")
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the large inputs.")
    arguments = parser.parse_args()
    print(hardware(), end="\n\n")
    for name in arguments.only:
        print(markdown(name, run_suite(name, arguments.data, arguments.scale)), flush=True)


main()
