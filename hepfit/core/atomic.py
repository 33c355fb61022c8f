"""Writing a file so that it is never seen half written."""

import os
import shutil
from pathlib import Path

from hepfit.core.errors import FormatError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file in one step."""
    try:
        _replace(Path(path), content)
    except OSError as error:
        raise FormatError(f"{path}: cannot be written: {error.strerror}") from None


def _replace(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():
        # A device or a pipe must be written to, not replaced.
        path.write_bytes(content)
        return
    path = path.resolve()
    draft = path.with_name(f".hepfit-{os.urandom(8).hex()}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
