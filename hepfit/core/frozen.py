"""Read-only containers for immutable objects."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, TypeVar

from hepfit.core.errors import unknown
from hepfit.core.typing import Array

V = TypeVar("V")


class FrozenMap(Mapping[str, V]):
    """A read-only mapping by name that, unlike `MappingProxyType`, can be sent to workers."""

    def __init__(self, items: Mapping[str, V] | Iterable[tuple[str, V]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, name: str) -> V:
        try:
            return self._items[name]
        except KeyError:
            raise KeyError(unknown("entry", name, self._items)) from None

    def get(self, name: str, default: Any = None) -> Any:
        # The inherited method would search for close names on every miss.
        return self._items.get(name, default)

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def values(self) -> ValuesView[V]:
        return self._items.values()

    def items(self) -> ItemsView[str, V]:
        return self._items.items()

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


def read_only(array: Array) -> Array:
    """`array`, locked against writing."""
    array.flags.writeable = False
    return array
