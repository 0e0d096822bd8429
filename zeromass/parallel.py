"""Work in threads or on an executor, with a progress bar, until Ctrl-C."""

import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

import numba
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

# Each thread holds a block's arrays, so this also bounds the memory.
_MOST_THREADS = 8
_QUIET_SECONDS = 2

_libraries = cache(ThreadpoolController)


def shared_setting(
    setting: Callable[[], AbstractContextManager[Any]],
) -> Callable[[], AbstractContextManager[None]]:
    """Make a context that changes the process safe in threads: it holds until the last has left."""
    lock, entered, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                entered.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    entered.close()

    return shared


# Keeps BLAS from contending with our own threads.
one_blas_thread = shared_setting(lambda: _libraries().limit(limits=1, user_api="blas"))


def shown[T](items: Iterable[T], label: str | None, total: int) -> Iterable[T]:
    """Show a bar under a label, once the items have taken a while. None shows nothing."""
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    return tqdm(
        items, label, total, False, disable=not label, delay=_QUIET_SECONDS, bar_format=layout
    )


@contextmanager
def interruptible() -> Iterator[None]:
    """End with KeyboardInterrupt after Ctrl-C, even if code inside caught it, as nutpie does."""
    handler, raised = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def watch(number: int, frame: Any) -> None:
        try:
            handler(number, frame)
        except KeyboardInterrupt:
            raised.append(number)
            raise

    signal.signal(signal.SIGINT, watch)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if raised:  # Code that caught it may have gone on to fail in some other way.
            raise KeyboardInterrupt from None


def on_executor[T](
    executor: Executor | None, tasks: list[Callable[[], T]], label: str | None
) -> list[T]:
    """Return the tasks' results. Ctrl-C or an error cancels those that have not begun."""
    if executor is None:
        return [_run(task) for task in shown(tasks, label, len(tasks))]
    futures: list[Future[T]] = []
    try:
        futures.extend(executor.submit(_run, task) for task in tasks)
        return [future.result() for future in shown(futures, label, len(futures))]
    finally:
        for future in futures:
            future.cancel()


def _run[T](task: Callable[[], T]) -> T:
    with interruptible():
        return task()


def in_threads[T](
    function: Callable[[Any], T],
    items: Iterable[Any],
    label: str | None = None,
    threads: int | None = None,
) -> Iterable[T]:
    """Return the results in order, working only a little ahead of whoever reads them."""
    items = list(items)
    count = min(len(items), threads or min(numba.config.NUMBA_NUM_THREADS, _MOST_THREADS))
    results = _ahead(function, items, count) if count > 1 else map(function, items)
    return shown(results, label, len(items))


def _ahead[T](function: Callable[[Any], T], items: list[Any], threads: int) -> Iterator[T]:
    pending: deque[Future[T]] = deque()
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
