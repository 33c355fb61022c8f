"""A progress bar for work that turns out to be long."""

import contextlib
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_SECONDS_BEFORE_BAR = 2.0


def with_progress(items: Iterable[T], label: str = "", total: int | None = None) -> Iterable[T]:
    """`items`; on a terminal or in a notebook, under a bar once they have taken two seconds."""
    return _bar(iterable=items, desc=label, total=total, delay=_SECONDS_BEFORE_BAR) if _watched() else items


class Tally:
    """One bar for work that comes in stages, of which each adds to the total."""

    def __init__(self, unit: str) -> None:
        self._unit, self._done, self._seconds = unit, 0, 0.0

    @contextlib.contextmanager
    def stage(self, size: int, done: int = 0) -> Iterator[Callable[[int], object]]:
        """A function that counts work, in a stage of `size` units of which some may be `done` already."""
        if not (size and _watched()):
            yield lambda _: None
            return
        began, delay = time.monotonic(), max(_SECONDS_BEFORE_BAR - self._seconds, 0)
        total, initial = self._done + size, self._done + done
        with _bar(desc=self._unit, unit="", unit_scale=True, total=total, initial=initial, delay=delay) as bar:
            yield bar.update
        self._done, self._seconds = total, self._seconds + time.monotonic() - began


def _watched() -> bool:
    # Workers share the terminal, and would write over each other.
    is_worker = multiprocessing.current_process().name != "MainProcess"
    return not is_worker and (sys.stderr.isatty() or "ipykernel" in sys.modules)


def _bar(**options: Any) -> Any:
    # The text bar works in notebooks too, where the graphical one needs widgets that may be absent.
    from tqdm import tqdm

    return tqdm(leave=False, **options)
