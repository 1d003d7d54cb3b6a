"""Forked processes that end with their parent, however it ends."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import torch


def can_fork() -> bool:
    """Once CUDA is in use, or off Linux, forking is unsafe."""
    return sys.platform == "linux" and not torch.cuda.is_initialized()


@contextmanager
def forked_pool(count: int, hide_gpus: bool = False) -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start_worker, (hide_gpus,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(hide_gpus: bool) -> None:
    torch.set_num_threads(1)
    if hide_gpus:  # or each optimiser's first step would start CUDA
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
