"""Finding a checkpoint, and reading all of it but the experts.

safetensors' own reader maps the whole file, and the kernel then reads ahead into the experts that
lie beside each tensor. Here each tensor is read by its byte range, with read-ahead off.
"""

import contextlib
import io
import json
import math
import mmap
import os
import re
from pathlib import Path
from typing import Any

import huggingface_hub
import torch

from muster._errors import FailedPreconditionError, NotFoundError

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_MAX_HEADER_BYTES = 100 << 20
_HUGE_PAGE_BYTES = 2 << 20
_EXPERT_TENSOR = re.compile(r"\.experts\.|\.block_sparse_moe\.(input|output)_linear\.")
_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "I64": torch.int64,
    "I32": torch.int32,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())  # from bytes, it copes with a BOM
    except OSError as error:
        raise NotFoundError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise FailedPreconditionError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise FailedPreconditionError(f"{path} is not a JSON object")
    return content


def _snapshot_of(repository: Path) -> Path:
    """A cache's models--org--name folder stands for its main snapshot."""
    reference = repository / "refs" / "main"
    if reference.is_file():
        return repository / "snapshots" / reference.read_text().strip()
    return repository


class Checkpoint:
    """A folder, or a repository on the Hub. Files are downloaded only as they are asked for."""

    def __init__(self, name_or_path: str, subfolder: str, hub_options: dict[str, Any]) -> None:
        self._subfolder = subfolder
        self._hub_options = hub_options
        self._repository: str | None = None
        local = Path(os.path.abspath(os.path.expanduser(name_or_path)))
        if local.exists():
            self.folder = _snapshot_of(local if local.is_dir() else local.parent) / subfolder
        elif re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name_or_path):
            self._repository = name_or_path
            self._download("config.json", "generation_config.json", _INDEX)
        else:
            raise NotFoundError(f"there is no folder {name_or_path}")

    def _download(self, *names: str) -> None:
        if self._repository is None:
            return
        patterns = [Path(self._subfolder, name).as_posix() for name in names]
        snapshot = huggingface_hub.snapshot_download(
            self._repository, allow_patterns=patterns, **self._hub_options
        )
        self.folder = Path(snapshot, self._subfolder)
        # The weights must come from the same commit as the config, even if the branch moves.
        self._hub_options["revision"] = Path(snapshot).name

    @property
    def name(self) -> str:
        """As a cluster names it: "org/name" in a Hugging Face cache, or else the folder's name."""
        folder = self.folder.resolve()
        match = re.search(r"/models--([^/]+)/snapshots/", folder.as_posix())
        return match[1].replace("--", "/", 1) if match else folder.name

    def _shards(self) -> dict[str, bool]:
        """Each file of weights, and whether the host needs it."""
        if (self.folder / _SINGLE).exists() or not (self.folder / _INDEX).exists():
            return {_SINGLE: True}
        files = read_json(self.folder / _INDEX).get("weight_map")
        if not isinstance(files, dict) or not all(isinstance(f, str) for f in files.values()):
            raise FailedPreconditionError(f"{self.folder / _INDEX} has no valid weight_map")
        needed = {file for tensor, file in files.items() if not _EXPERT_TENSOR.search(tensor)}
        return {file: file in needed for file in sorted(set(files.values()))}

    def download_weights(self, *, experts: bool) -> None:
        self._download(*(file for file, needed in self._shards().items() if needed or experts))

    def read_host_tensors(self) -> dict[str, torch.Tensor]:
        tensors = {}
        for path in (self.folder / file for file, needed in self._shards().items() if needed):
            try:
                with open(path, "rb", buffering=0) as file:
                    tensors.update(_read_shard(file))
            except OSError as error:
                raise NotFoundError(f"cannot read {path}: {error.strerror}") from None
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise FailedPreconditionError(
                    f"{path} is not a valid safetensors file: {error}"
                ) from None
        return tensors


def _read_header(file: io.FileIO, size: int) -> dict[str, Any]:
    prefix = file.read(8)
    if prefix == b"version ":
        raise ValueError("it is a Git LFS pointer; run `git lfs pull`")
    length = int.from_bytes(prefix, "little")
    if length > min(size - 8, _MAX_HEADER_BYTES):
        raise ValueError(f"its header claims {length} bytes, and the file has {size}")
    header: dict[str, Any] = json.loads(file.read(length))
    header.pop("__metadata__", None)
    return header


def _allocate(size: int) -> torch.Tensor:
    """On huge pages where it can be: decoding reads every weight for each token."""
    if size < _HUGE_PAGE_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
        return torch.empty(size, dtype=torch.uint8, device="cpu")
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # a kernel without them
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)


def _read_tensor(file: io.FileIO, name: str, entry: Any, start: int, size: int) -> torch.Tensor:
    begin, end = entry["data_offsets"]
    shape = entry["shape"]
    if (dtype := _DTYPES.get(entry["dtype"])) is None:
        raise ValueError(f"{name} has the unsupported dtype {entry['dtype']}")
    if min([begin, *shape]) < 0 or end - begin != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"the bytes of {name} do not match its shape")
    if start + end > size:
        raise ValueError(f"it is cut short before the end of {name}")
    tensor = _allocate(end - begin)
    unread = tensor.numpy().data
    file.seek(start + begin)
    while unread:
        if not (count := file.readinto(unread)):
            raise ValueError(f"it is cut short before the end of {name}")
        unread = unread[count:]
    return tensor.view(dtype).view(shape)


def _read_shard(file: io.FileIO) -> dict[str, torch.Tensor]:
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
    size = os.fstat(file.fileno()).st_size
    header = _read_header(file, size)
    start = file.tell()
    return {
        name: _read_tensor(file, name, entry, start, size)
        for name, entry in header.items()
        if not _EXPERT_TENSOR.search(name)
    }
