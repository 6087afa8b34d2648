"""A run's first weights on their way to the coordinator, as a safetensors file."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from muster import _arrays
from muster._credentials import StrPath
from muster._errors import InvalidArgumentError, NotFoundError
from muster._training.layout import describe

_PIECE_BYTES = 512 << 10
_HEADER_ALIGNMENT = 8


def _read_file(path: StrPath) -> Iterator[bytes]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            while piece := file.read(_PIECE_BYTES):
                yield piece
    except OSError as error:
        kind = NotFoundError if isinstance(error, FileNotFoundError) else InvalidArgumentError
        raise kind(f"cannot read the weights in {os.fspath(path)}: {error.strerror}") from None


def untie(weights: Mapping[str, Any]) -> dict[str, Any]:
    """A torch tensor that has several names, as in a state_dict, keeps the first."""
    firsts: dict[Any, str] = {}
    for name, value in weights.items():
        if _arrays.is_tensor(value) and not value.is_sparse and value.data_ptr():
            view = (value.device, value.data_ptr(), value.dtype, value.shape, value.stride())
            firsts.setdefault(view, name)
        else:
            firsts[name] = name
    return {name: weights[name] for name in firsts.values()}


def _serialize(weights: Mapping[str, Any]) -> Iterator[bytes]:
    specs = describe(weights)
    entries, end = {}, 0
    for spec in specs:
        offsets = (end, end := end + spec.size)
        entries[spec.name] = {"dtype": spec.dtype, "shape": spec.shape, "data_offsets": offsets}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % _HEADER_ALIGNMENT)
    pending = bytearray(len(header).to_bytes(8, "little") + header)
    for spec in specs:
        data = spec.to_bytes(weights[spec.name]).data
        for at in range(0, len(data), _PIECE_BYTES):
            pending += data[at : at + _PIECE_BYTES]
            while len(pending) > _PIECE_BYTES:
                yield bytes(pending[:_PIECE_BYTES])
                del pending[:_PIECE_BYTES]
    for at in range(0, len(pending), _PIECE_BYTES):
        yield bytes(pending[at : at + _PIECE_BYTES])


def upload(call: Callable[..., Any], weights: StrPath | Mapping[str, Any]) -> str:
    """Returns the name by which CreateRun knows them."""
    if isinstance(weights, Mapping):
        pieces = _serialize(untie(weights))
    elif isinstance(weights, str | os.PathLike):
        pieces = _read_file(weights)
    else:
        raise InvalidArgumentError(
            "weights must be a safetensors file or map names to arrays, and not be a "
            + type(weights).__name__
        )
    name, offset = "", 0
    for piece in pieces:
        name = call("UploadWeights", upload=name, offset=offset, data=piece).upload
        offset += len(piece)
    if not offset:
        raise InvalidArgumentError(f"the weights in {weights} are an empty file")
    return name
