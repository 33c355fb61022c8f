"""Blocks of work done in this process, in local worker processes or on a Dask cluster."""

import functools
import operator
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from numbers import Integral
from typing import Any, TypeVar

from hepfit.core.errors import ModelError
from hepfit.engine.progress import with_progress

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_FUTURES_PER_THREAD = 2


def map_blocks(
    function: Callable[[Item], Outcome], items: Iterable[Item], *, n_jobs: int = 1, client: Any = None, label: str = ""
) -> Iterator[Outcome]:
    """`function` of each item, lazily and in order, under a progress bar named `label` if it takes long.

    The work is done by the Dask `client` if there is one, and otherwise by `n_jobs` processes (-1: one for each
    core). `function` is pickled once, however many items there are.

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
        outcomes = map(function, items)
    else:
        outcomes = _in_processes(function, items, int(n_jobs))
    return iter(with_progress(outcomes, label, total))


def _in_processes(function: Callable[[Item], Outcome], items: Iterable[Item], n_jobs: int) -> Iterator[Outcome]:
    import cloudpickle
    import joblib

    pickled = cloudpickle.dumps(function)
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        # Without max_nbytes=None, large arrays would arrive as read-only maps of temporary files.
        parallel = joblib.Parallel(n_jobs, return_as="generator", max_nbytes=None)
    yield from parallel(joblib.delayed(_call_pickled)(pickled, item) for item in items)


def _call_pickled(pickled: bytes, item: Any) -> Any:
    return _unpickled(pickled)(item)


# A worker keeps the function, and with it whatever its model has compiled, from one item to the next.
_unpickled = functools.lru_cache(maxsize=1)(pickle.loads)


def _on_cluster(function: Callable[[Item], Outcome], items: Iterable[Item], client: Any) -> Iterator[Outcome]:
    import cloudpickle

    # Unlike scattered data, the result of a task is made again if its worker is lost.
    remote = client.submit(pickle.loads, cloudpickle.dumps(function), pure=False)
    pending: deque[Any] = deque()
    window = 0
    try:
        for item in items:
            pending.append(client.submit(operator.call, remote, item, pure=False))
            if len(pending) > window:
                # Asked anew each time, since a cluster may grow.
                window = _FUTURES_PER_THREAD * max(sum(client.nthreads().values()), 1)
            if len(pending) > window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        client.cancel([*pending, remote])
