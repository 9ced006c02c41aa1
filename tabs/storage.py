"""Files that are written whole or not at all, carry a version, and have one writer."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tabs.errors import InputError


class NewerVersion(InputError):
    pass


def user_path(name: str | os.PathLike[str]) -> Path:
    """Expands ~ to the home folder, as a shell would."""
    return Path(os.path.expanduser(name))  # noqa: PTH111, which would raise on a name such as ~draft


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. It takes the place of `path` only once it is whole and on disk."""
    unfinished = path.with_name(f".{path.name}.tmp")
    try:
        yield unfinished
        flush(unfinished)
        unfinished.replace(path)
        flush(path.parent)
    finally:
        unfinished.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on disk."""
    if path.is_dir():
        with suppress(OSError):  # not every system can do this for a folder
            folder = os.open(path, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    else:
        with path.open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates the folder, and keeps other runs out. The system frees the lock of a process that was killed."""
    from filelock import FileLock, Timeout  # loads asyncio, which `tabs --help` should not wait for

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"{folder} is in use by another run; choose another --out") from error
    with lock:
        yield


def write_text(path: Path, text: str) -> None:
    with replacing(path) as unfinished:
        unfinished.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, version: int, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": version, **content}, indent=1) + "\n")


def read_json(path: Path, newest_version: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read ({error})") from error
    check_version(content, newest_version, str(path))
    return content


def check_version(content: object, newest_version: int, name: str) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{name}: has no format_version, so tabs did not write it")
    if version > newest_version:
        raise NewerVersion(
            f"{name}: format version {version} is newer than this release reads ({newest_version}); upgrade tabs"
        )


def opening(path: Path) -> str:
    """The start of a file, which is enough to tell whether tabs wrote it."""
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(1000)
