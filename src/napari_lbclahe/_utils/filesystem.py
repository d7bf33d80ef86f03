"""Atomic writes of files and directories, and an inter-process directory lock."""

import itertools
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_TEMP_SUFFIX = ".partial"
_LOCK_NAME = ".lbclahe-lock"
LOCK_TIMEOUT = 20.0  # Seconds. A lock with the same holder for longer is treated as stale.


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block exits without an exception.

    It has the name of `path` and lies in a new hidden directory, which may also hold scratch files.
    """
    destination = Path(path)
    if not destination.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {destination}: the directory {destination.parent} does not exist."
        )
    # Not mkdtemp: on Windows, a file moved out of that directory keeps its private permissions.
    temp_directory = _make_temp_directory_path(destination)
    temp_directory.mkdir()
    try:
        temp_path, sentinel = (
            temp_directory / destination.name,
            temp_directory / temp_directory.name,
        )
        sentinel.touch()
        yield temp_path
        # A multi-file writer recreates deleted directories and continues, with incomplete output.
        if not sentinel.exists():
            raise FileNotFoundError(
                f"Another program deleted the temporary directory of {destination}."
            )
        _replace_path(temp_path, destination)
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)


def find_own_path(path: Path, is_own_file: Callable[[Path], bool]) -> Path:
    """Return `path`, or the first of name-2, name-3 and so on, that is free or is our own file."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(
        candidate
        for candidate in itertools.chain([path], numbered)
        if not os.path.lexists(candidate) or (candidate.is_file() and is_own_file(candidate))
    )


def remove_temp_files(paths: Iterable[Path]) -> None:
    """Delete leftover temporary directories of `paths`, such as those of killed processes."""
    paths_by_prefix = {(path.parent, _get_temp_prefix(path)): path for path in paths}
    for directory in {directory for directory, _ in paths_by_prefix}:
        for leftover in directory.glob(f".lbclahe-*{_TEMP_SUFFIX}"):
            if path := paths_by_prefix.get((directory, leftover.name.rpartition("-")[0])):
                # Rename first, atomically, so that an active writer cannot keep partial output.
                with suppress(OSError):
                    shutil.rmtree(leftover.rename(_make_temp_directory_path(path)))


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive inter-process lock on `directory`, for less than `LOCK_TIMEOUT`.

    The lock is a subdirectory, because `mkdir` is atomic on network file systems too.
    """
    lock_path = directory / _LOCK_NAME
    last_mtime, wait_start = None, time.monotonic()
    while True:
        with suppress(FileExistsError):
            lock_path.mkdir()
            break
        with suppress(FileNotFoundError):
            if (mtime := lock_path.stat().st_mtime_ns) != last_mtime:
                last_mtime, wait_start = mtime, time.monotonic()
            elif time.monotonic() - wait_start > LOCK_TIMEOUT:
                lock_path.rmdir()
        time.sleep(0.01)
    try:
        yield
    finally:
        shutil.rmtree(lock_path, ignore_errors=True)


def _make_temp_directory_path(path: Path) -> Path:
    return path.parent / f"{_get_temp_prefix(path)}-{os.urandom(6).hex()}{_TEMP_SUFFIX}"


def _get_temp_prefix(path: Path) -> str:
    # A checksum, because the name itself may already be as long as the file system allows.
    return f".lbclahe-{zlib.crc32(os.fsencode(path.name)):08x}"


def _replace_path(temp_path: Path, destination: Path) -> None:
    if not (temp_path.is_dir() and destination.exists()):
        temp_path.replace(destination)
        return
    # A directory cannot replace another atomically.
    backup = destination.rename(temp_path.with_name("replaced"))
    try:
        temp_path.rename(destination)
    except BaseException:
        backup.rename(destination)
        raise
