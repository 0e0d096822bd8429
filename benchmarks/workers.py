"""Where a simulation study runs."""

import argparse
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--workers`` and ``--scheduler``."""
    parser.add_argument("--workers", type=int, help="processes; by default one for each core")
    parser.add_argument("--scheduler", help="the address of a Dask cluster to use instead")


@contextmanager
def workers(options: argparse.Namespace) -> Iterator[Executor]:
    """Yield the executor that those options ask for."""
    if options.scheduler:
        from distributed import Client  # An optional extra.

        with Client(options.scheduler) as client:
            yield client.get_executor()
        return
    # Forking is unsafe once numba or nutpie has started threads.
    pool = ProcessPoolExecutor(options.workers, get_context("spawn"))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
