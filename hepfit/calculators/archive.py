"""The file format of checkpoints and saved toys: a NumPy archive of plain arrays with a JSON header."""

import contextlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hepfit.calculators.origin import Origin
from hepfit.calculators.sampled import COLUMNS, SampledDistribution
from hepfit.core.atomic import write_atomically
from hepfit.core.errors import FormatError, HepfitError
from hepfit.core.frozen import read_only

FilePath = str | os.PathLike[str]

_FORMAT, _VERSION = "hepfit toys", 1
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, LookupError, TypeError, RuntimeError)


def write_archive(path: FilePath, header: Mapping[str, Any], distributions: Sequence[SampledDistribution] = ()) -> None:
    """Replace the file in one step."""
    described = [
        {name: getattr(part, name) for name in ("statistic", "tested", "true_value", "toys", "failed", "anchor")}
        | {"origin": part.origin and asdict(part.origin)}
        for part in distributions
    ]
    text = json.dumps({"format": _FORMAT, "version": _VERSION, **header, "distributions": described}, default=float)
    arrays = {f"{name}_{i}": getattr(part, name) for i, part in enumerate(distributions) for name in COLUMNS}
    np.savez(buffer := io.BytesIO(), header=np.frombuffer(text.encode(), np.uint8), **arrays)
    write_atomically(path, buffer.getvalue())


@contextlib.contextmanager
def opened_archive(path: FilePath) -> Iterator[tuple[dict[str, Any], list[SampledDistribution]]]:
    """The header and the distributions. An entry that the caller finds missing is reported as damage too."""
    try:
        with np.load(io.BytesIO(Path(path).read_bytes()), allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if (header["format"], header["version"]) != (_FORMAT, _VERSION):
                raise FormatError(
                    f"{path}: format version {header['version']} is unknown; this hepfit reads {_VERSION}"
                )
            yield header, [_distribution(entry, arrays, i) for i, entry in enumerate(header["distributions"])]
    except HepfitError:
        raise
    except OSError as error:
        raise FormatError(f"{path}: cannot be read: {error.strerror}") from None
    except _DAMAGE:
        raise FormatError(f"{path}: truncated, damaged or not a file of hepfit's toys") from None


def _distribution(entry: Mapping[str, Any], arrays: Any, index: int) -> SampledDistribution:
    cells, *sums = (arrays[f"{name}_{index}"] for name in COLUMNS)
    if cells.ndim != 1 or any(column.shape != cells.shape for column in sums):
        raise ValueError("the columns differ in length")
    return SampledDistribution(
        str(entry["statistic"]),
        float(entry["tested"]),
        float(entry["true_value"]),
        None if entry["toys"] is None else int(entry["toys"]),
        int(entry["failed"]),
        float(entry["anchor"]),
        read_only(cells),
        read_only(sums[0]),
        read_only(sums[1]),
        read_only(sums[2]),
        entry["origin"] and Origin.read(entry["origin"]),
    )
