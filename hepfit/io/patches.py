"""JSON patches (RFC 6902) and pyhf's patchsets."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import jsonpatch
import jsonpointer

from hepfit.core.checks import require_unique
from hepfit.core.errors import FormatError, located, unknown
from hepfit.io.document import member
from hepfit.io.files import Source, describe, read_json

# A `copy` can double the document, so a few dozen of them would fill any memory.
_MOST_COPIED_BYTES = 2**26


def apply_patch(document: Any, patch: Any) -> Any:
    """A copy of `document` with `patch` applied."""
    if not isinstance(patch, list):
        hint = (
            "; this is a patchset, so name one of its signals"
            if isinstance(patch, dict) and "patches" in patch
            else ""
        )
        raise FormatError(f"a patch must be a list of operations{hint}")
    document, patch = json.loads(json.dumps([document, patch]))
    copied = 0
    for index, operation in enumerate(patch):
        with located(f"operation {index + 1}"):
            kind, path = member(operation, "op", str), member(operation, "path", str)
            try:
                if kind == "copy":
                    copied += len(
                        json.dumps(jsonpointer.resolve_pointer(document, member(operation, "from", str)))
                    )
                    if copied > _MOST_COPIED_BYTES:
                        raise FormatError(
                            f"the patch copies more than the limit of {_MOST_COPIED_BYTES >> 20} MiB"
                        )
                document = jsonpatch.apply_patch(document, [operation], in_place=True)
            except (
                jsonpatch.JsonPatchException,
                jsonpointer.JsonPointerException,
                TypeError,
                RecursionError,
            ) as error:
                raise FormatError(
                    f"cannot {kind} at {path!r}: {str(error).split(' in {')[0][:150]}"
                ) from None
    return document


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
            names = [member(member(patch, "metadata", dict), "name", str) for patch in patches]
            require_unique(names, "signal")
            self.points = {
                name: tuple(member(p["metadata"], "values", list))
                for name, p in zip(names, patches, strict=True)
            }
            self._patches = {
                name: member(patch, "patch", list) for name, patch in zip(names, patches, strict=True)
            }

    def __getitem__(self, signal: str) -> list[Any]:
        return self._patches[signal]  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[str]:
        return iter(self._patches)

    def __len__(self) -> int:
        return len(self._patches)

    def apply(self, document: Any, signal: str) -> Any:
        """A copy of the background workspace with one signal. Patches go by position, so no other workspace will do."""
        with located(self.source):
            if signal not in self:
                raise FormatError(unknown("signal", signal, self))
            canonical = json.dumps(document, sort_keys=True, ensure_ascii=False).encode(
                errors="surrogatepass"
            )
            for algorithm, digest in self._digests.items():
                if algorithm not in ("md5", "sha256"):
                    raise FormatError(unknown("digest", algorithm, ("md5", "sha256")))
                if hashlib.new(algorithm, canonical, usedforsecurity=False).hexdigest() != digest:
                    raise FormatError(
                        f"the patchset was made for another workspace: the {algorithm} digests differ"
                    )
            with located(f"signal {signal!r}"):
                return apply_patch(document, self[signal])
