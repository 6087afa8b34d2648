"""What an owner sends to make a process a Python member, and to call it."""

import io
import marshal
import os
import pickle
import site
import sys
import types
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import cloudpickle

from muster._errors import InvalidArgumentError
from muster._groups import member

SOURCE = memoryview(files("muster._groups").joinpath("member.py").read_bytes())
END = memoryview(member.HEADER.pack(member.END, 0))

# It reads member.py from the channel. Its names stay out of __main__, which is the user's.
_START = (
    "(lambda f, m: (exec(compile(f.read(%d), '<muster member>', 'exec'), m), m['main'](f)))"
    "(open(3, 'rb'), {'__name__': 'muster_member'})"
)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle's own way with code drops the name of its file, which a traceback needs."""

    dispatch_table = cloudpickle.Pickler.dispatch_table.new_child(
        {types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}
    )


def describe(env: Mapping[str, str], shipped: bool) -> dict[str, Any]:
    """The fields of a Program."""
    for name, value in env.items():
        if not isinstance(name, str) or not isinstance(value, str) or "=" in name:
            raise InvalidArgumentError(f"env must map names to strings, and does not for {name!r}")
    interpreters = [sys.executable, "python{}.{}".format(*sys.version_info), "python3"]
    try:
        folder = os.getcwdb()
    except FileNotFoundError:
        folder = b""
    return {
        "kind": "PROGRAM_KIND_PYTHON",
        "arguments": [b"-c", (_START % len(SOURCE)).encode()],
        "interpreters": [os.fsencode(path) for path in interpreters if path],
        "variables": [os.fsencode(f"{name}={value}") for name, value in env.items()],
        "folder": folder,
        "shipped": shipped,
    }


def _is_within(path: str, folder: str) -> bool:
    return os.path.commonpath((path, folder)) == folder


def preparation(shipped: str | None) -> memoryview:
    """The first call. It brings the folders that this program imports its own modules from."""
    installed = [os.path.realpath(p) for p in (sys.base_prefix, sys.prefix, site.getuserbase())]
    folders = []
    for folder in map(os.path.realpath, sys.path):
        if any(_is_within(folder, os.path.join(prefix, sys.platlibdir)) for prefix in installed):
            continue
        inside = shipped and _is_within(folder, shipped)
        folders.append(os.path.relpath(folder, shipped) if inside else folder)
    body = pickle.dumps((member.python_version(), folders), 4)
    return memoryview(member.HEADER.pack(member.CALL, len(body)) + body)


def call(target: Any, args: Any, kwargs: Any) -> memoryview:
    buffer = io.BytesIO()
    buffer.seek(member.HEADER.size)
    _Pickler(buffer).dump((target, args, kwargs))
    frame = buffer.getbuffer()
    member.HEADER.pack_into(frame, 0, member.CALL, len(frame) - member.HEADER.size)
    return frame
