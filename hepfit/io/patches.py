"""JSON patches (RFC 6902) and pyhf's patchsets."""

import copy
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import jsonpatch
import jsonpointer

from hepfit.core.checks import require_unique
from hepfit.core.errors import FormatError, located, unknown
from hepfit.io.document import member, number
from hepfit.io.files import Source, describe, read_json

# A `copy` can double the document, so a few dozen of them would fill any memory.
_MOST_COPIED_BYTES = 2**26


def apply_patch(document: Any, patch: Any) -> Any:
    """`document` with `patch` applied. Neither is changed, and the result shares their untouched parts."""
    if not isinstance(patch, list):
        hint = (
            "; this is a patchset, so name one of its signals" if isinstance(patch, dict) and "patches" in patch else ""
        )
        raise FormatError(f"a patch must be a list of operations{hint}")
    copied = 0
    for index, operation in enumerate(patch):
        with located(f"operation {index + 1}"):
            kind, path = member(operation, "op", str), member(operation, "path", str)
            try:
                if kind == "copy":
                    copied += len(json.dumps(jsonpointer.resolve_pointer(document, member(operation, "from", str))))
                    if copied > _MOST_COPIED_BYTES:
                        raise FormatError(f"the patch copies more than the limit of {_MOST_COPIED_BYTES >> 20} MiB")
                elif kind == "move":
                    # Taking the value out shifts its siblings, and with them what `path` leads through.
                    document, operation = _taken_out(document, member(operation, "from", str), path)
                document = _applied(document, operation)
            except FormatError:
                raise
            except (
                jsonpatch.JsonPatchException,
                jsonpointer.JsonPointerException,
                LookupError,
                TypeError,
                ValueError,
                RecursionError,
            ) as error:
                raise FormatError(f"cannot {kind} at {path!r}: {str(error).split(' in {')[0][:150]}") from None
    return document


def _applied(document: Any, operation: Mapping[str, Any]) -> Any:
    """One operation, done in place on copies of the containers along its path."""
    pointer = jsonpointer.JsonPointer(operation["path"])
    document = parent = copy.copy(document)
    for part in pointer.parts[:-1]:
        child = copy.copy(pointer.walk(parent, part))
        parent[pointer.get_part(parent, part)] = child
        parent = child
    return jsonpatch.apply_patch(document, [operation], in_place=True)


def _taken_out(document: Any, origin: str, path: str) -> tuple[Any, dict[str, Any]]:
    """The first half of a move, and the operation that completes it."""
    if path.startswith(origin + "/"):
        raise FormatError(f"cannot move {origin!r} into itself")
    value = jsonpointer.resolve_pointer(document, origin)
    return _applied(document, {"op": "remove", "path": origin}), {"op": "add", "path": path, "value": value}


class PatchSet(Mapping[str, list[Any]]):
    """Signal patches for one background workspace, by name.

    Attributes
    ----------
    labels
        What the coordinates of a signal point mean, such as two masses.
    points
        The coordinates of each signal.
    """

    def __init__(self, source: Source) -> None:
        self.source = describe(source)
        with located(self.source):
            document = read_json(source)
            patches, metadata = member(document, "patches", list), member(document, "metadata", dict)
            self.labels = tuple(member(metadata, "labels", list))
            self._digests = member(metadata, "digests", dict)
            if not patches or not self._digests:
                raise FormatError("a patchset needs at least one patch and one digest")
            if not all(isinstance(label, str) for label in self.labels):
                raise FormatError("'labels' must be a list of strings")
            self.points: dict[str, tuple[Any, ...]] = {}
            self._patches: dict[str, list[Any]] = {}
            names = []
            for index, patch in enumerate(patches):
                with located(f"patch number {index + 1}"):
                    names.append(member(member(patch, "metadata", dict), "name", str))
                with located(f"signal {names[-1]!r}"):
                    self.points[names[-1]] = self._point(member(patch["metadata"], "values", list))
                    self._patches[names[-1]] = member(patch, "patch", list)
            require_unique(names, "signal")

    def _point(self, values: list[Any]) -> tuple[Any, ...]:
        if len(values) != len(self.labels):
            raise FormatError(f"it has {len(values)} values for {len(self.labels)} labels")
        for value in values:
            if not isinstance(value, str):
                number(value, "a value that is no string")
        return tuple(values)

    def __getitem__(self, signal: str) -> list[Any]:
        return self._patches[signal]

    def __iter__(self) -> Iterator[str]:
        return iter(self._patches)

    def __len__(self) -> int:
        return len(self._patches)

    def verify(self, document: Any) -> None:
        """Refuse any workspace but the one that the patches were made for, because they go by position."""
        with located(self.source):
            try:
                canonical = json.dumps(document, sort_keys=True, ensure_ascii=False).encode(errors="surrogatepass")
            except (TypeError, ValueError, RecursionError) as error:
                raise FormatError(f"the workspace has no digest, because it is not plain JSON: {error}") from None
            for algorithm in self._digests:
                if algorithm not in ("md5", "sha256"):
                    raise FormatError(unknown("digest", algorithm, ("md5", "sha256")))
                digest = hashlib.new(algorithm, canonical, usedforsecurity=False).hexdigest()
                if digest != member(self._digests, algorithm, str).lower():
                    raise FormatError(f"the patchset was made for another workspace: the {algorithm} digests differ")

    def apply(self, document: Any, signal: str) -> Any:
        """A background workspace that has passed `verify`, with one signal; `document` is not changed."""
        with located(self.source):
            if signal not in self:
                raise FormatError(unknown("signal", signal, self))
            with located(f"signal {signal!r}"):
                return apply_patch(document, self[signal])
