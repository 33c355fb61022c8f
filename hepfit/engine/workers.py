"""Blocks of work done in this process, in local worker processes or on a Dask cluster."""

import contextlib
import functools
import multiprocessing
import pickle
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sized
from numbers import Integral
from typing import Any, TypeVar

from hepfit.core.errors import ModelError
from hepfit.engine.progress import with_progress

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_FUTURES_PER_THREAD = 2


def map_blocks(
    function: Callable[[Item], Outcome],
    items: Iterable[Item],
    *,
    n_jobs: int = 1,
    client: Any = None,
    label: str | None = "",
) -> Generator[Outcome, None, None]:
    """`function` of each item, lazily and in order, under a progress bar named `label` if it takes long.

    The work is done by the Dask `client` if there is one, and otherwise by `n_jobs` processes (-1: one for each
    core). `function` is pickled once, however many items there are. It always has one BLAS thread, since
    their number changes the rounding. With `label=None` there is no bar.

    >>> list(map_blocks(abs, [-1, 2]))
    [1, 2]
    """
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or not (n_jobs >= 1 or n_jobs == -1):
        raise ModelError(f"n_jobs must be a whole number of at least 1, or -1 for all cores, not {n_jobs!r}")
    total = len(items) if isinstance(items, Sized) else None
    if client is not None:
        if not hasattr(client, "nthreads"):
            raise ModelError(f"client must be a distributed.Client, not {client!r}")
        outcomes = _on_cluster(function, items, client)
    elif n_jobs == 1 or total in (0, 1):
        outcomes = (_call(function, item) for item in items)
    else:
        outcomes = _in_processes(function, items, int(n_jobs))
    return outcomes if label is None else _under_bar(outcomes, label, total)


def connect(address: str) -> Any:
    """A client of the Dask scheduler at `address`."""
    try:
        import distributed
    except ImportError:
        raise ModelError("a cluster needs Dask's `distributed`: pip install 'hepfit[cluster]'") from None
    try:
        return distributed.Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ModelError(f"no Dask scheduler answers at {address!r}: {error}") from None


def _under_bar(
    outcomes: Generator[Outcome, None, None], label: str, total: int | None
) -> Generator[Outcome, None, None]:
    with contextlib.closing(outcomes):
        yield from with_progress(outcomes, label, total)


class _OneBlasThread:
    """A context that holds until the last of a worker's threads has left it, as the setting is the process's."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _controller(self) -> Any:
        import scipy.linalg  # noqa: F401  # SciPy has its own BLAS, which is found only once it is loaded.
        from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


_one_blas_thread = _OneBlasThread()
_kept = threading.local()


def _call(function: Callable[[Item], Outcome], item: Item) -> Outcome:
    with _one_blas_thread:
        return function(item)


def _call_pickled(pickled: bytes, item: Any) -> Any:
    # Each thread keeps its own copy of the function, with whatever its model has compiled, from item to item.
    if getattr(_kept, "pickled", None) != pickled:
        _kept.function, _kept.pickled = pickle.loads(pickled), pickled
    return _call(_kept.function, item)


def _call_in_process(pickled: bytes, item: Any) -> Any:
    # Ctrl-C reaches every process of the terminal; the parent alone is to act on it.
    if multiprocessing.current_process().name != "MainProcess":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return _call_pickled(pickled, item)


def _in_processes(
    function: Callable[[Item], Outcome], items: Iterable[Item], n_jobs: int
) -> Generator[Outcome, None, None]:
    import cloudpickle
    import joblib

    pickled = cloudpickle.dumps(function)
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        # Without max_nbytes=None, large arrays would arrive as read-only maps of temporary files.
        parallel = joblib.Parallel(n_jobs, return_as="generator", max_nbytes=None)
    outcomes = parallel(joblib.delayed(_call_in_process)(pickled, item) for item in items)
    try:
        for outcome in outcomes:  # noqa: UP028  # `yield from` would close it outside the filter.
            yield outcome
    finally:
        # joblib warns of the work that an early stop discards.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            outcomes.close()


def _on_cluster(
    function: Callable[[Item], Outcome], items: Iterable[Item], client: Any
) -> Generator[Outcome, None, None]:
    import cloudpickle

    # Unlike scattered data, the result of a task is made again if its worker is lost.
    remote = client.submit(bytes, cloudpickle.dumps(function), pure=False)
    pending: deque[Any] = deque()
    window = 0
    try:
        for item in items:
            pending.append(client.submit(_call_pickled, remote, item, pure=False))
            if len(pending) > window:
                # Asked anew each time, since a cluster may grow.
                window = _FUTURES_PER_THREAD * max(sum(client.nthreads().values()), 1)
            if len(pending) > window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        client.cancel([*pending, remote])
