"""Packing a folder for a group's members, as libmuster's ship.c does."""

import os
import stat
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from muster._errors import InvalidArgumentError, ResourceExhaustedError
from muster._groups.member import FILE, HEADER, SHIPPED

_LIMIT = 512 << 20


def _walk(folder: str, within: str, patterns: list[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as listing:
        entries = list(listing)
    has_keys = any(entry.name == "ca.pem" for entry in entries)
    for entry in entries:
        if has_keys and entry.name.endswith("key.pem"):
            continue
        path = within + entry.name
        if any(fnmatchcase(name, pattern) for name in (entry.name, path) for pattern in patterns):
            continue
        if not entry.is_dir(follow_symlinks=False):
            yield path, entry
        elif not os.path.exists(os.path.join(entry.path, "pyvenv.cfg")):
            yield path, entry
            yield from _walk(entry.path, path + "/", patterns)


def _contents(entry: os.DirEntry[str], mode: int) -> bytes | None:
    """None for a socket, a device or the like."""
    if stat.S_ISREG(mode):
        with open(entry.path, "rb") as file:
            return file.read()
    if stat.S_ISLNK(mode):
        return os.fsencode(os.readlink(entry.path))
    return b"" if stat.S_ISDIR(mode) else None


def pack(folder: str, excludes: Collection[str]) -> memoryview:
    """Its frames. Left out are .git, __pycache__, virtual environments, Muster's keys, and all
    whose name or relative path matches one of `excludes`."""
    patterns = [pattern.removeprefix("./").removesuffix("/") for pattern in excludes]
    frames = bytearray()
    try:
        for path, entry in _walk(folder, "", [".git", "__pycache__", *patterns]):
            info = entry.stat(follow_symlinks=False)
            if len(frames) + info.st_size > _LIMIT:
                raise ResourceExhaustedError(
                    f"cannot ship {folder}: it comes to more than {_LIMIT >> 20} MiB with {path} "
                    f"({info.st_size >> 20} MiB); exclude what is large"
                )
            if (contents := _contents(entry, info.st_mode)) is not None:
                head = info.st_mode.to_bytes(4, "little") + os.fsencode(path) + b"\0"
                frames += HEADER.pack(FILE, len(head) + len(contents)) + head
                frames += contents
    except OSError as error:
        raise InvalidArgumentError(f"cannot ship {error.filename}: {error.strerror}") from None
    frames += HEADER.pack(SHIPPED, 0)
    return memoryview(frames)
