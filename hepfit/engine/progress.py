"""A progress bar for work that turns out to be long."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

_SECONDS_BEFORE_BAR = 2.0


def with_progress(items: Iterable[T], label: str = "", total: int | None = None) -> Iterable[T]:
    """`items`; on a terminal or in a notebook, under a bar once they have taken two seconds."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        return items
    # The text bar works in notebooks too, where the graphical one needs widgets that may be absent.
    from tqdm import tqdm

    bar: Iterable[T] = tqdm(items, desc=label, total=total, delay=_SECONDS_BEFORE_BAR, leave=False)
    return bar
