"""`python scripts/train.py ...` is `triage train ...`."""

import sys

from triage.cli import run_process

if __name__ == "__main__":
    run_process(["train", *sys.argv[1:]])
