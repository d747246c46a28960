"""Writing a file whole or not at all, and reading it back."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_WINDOWS = sys.platform == "win32"


def write_whole(path: Path, make_contents: Callable[[], bytes]) -> None:
    """If the write fails, whatever was at `path` stays."""
    target = path.resolve()  # so that a link keeps pointing at the file
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: create the folder {target.parent} first.")
    contents = make_contents()  # after the check, because it may be slow
    draft = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with draft.open("xb") as file:
            if target.is_file() and not _WINDOWS:  # there a read-only draft cannot be deleted
                draft.chmod(target.stat().st_mode)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        _replace(draft, target)
    except OSError as error:  # the draft's name would mean nothing to the caller
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read_whole(path: Path) -> bytes:
    with _explaining_a_lock(path):
        return path.read_bytes()


def _replace(draft: Path, target: Path) -> None:
    for _ in range(10 * _WINDOWS):  # a virus scanner holds a new file for a moment
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(0.05)
    with _explaining_a_lock(target):
        os.replace(draft, target)


@contextmanager
def _explaining_a_lock(path: Path) -> Iterator[None]:
    """Of a file that is open elsewhere, Windows says only that access is denied."""
    try:
        yield
    except PermissionError as error:
        if not (_WINDOWS and path.is_file()):
            raise
        reason = "Open in another program, or protected. Close it there, or use another file"
        raise PermissionError(error.errno, reason, str(path)) from None
