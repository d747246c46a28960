"""Writing a file whole or not at all."""

import os
from collections.abc import Callable
from pathlib import Path


def write_whole(path: Path, make_contents: Callable[[], bytes]) -> None:
    """If the write fails, whatever was at `path` stays."""
    target = path.resolve()  # so that a link keeps pointing at the file
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: create the folder {target.parent} first.")
    contents = make_contents()  # after the check, because it may be slow
    draft = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:  # the draft's name would mean nothing to the caller
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
