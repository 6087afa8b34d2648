"""from_pretrained: the experts to the cluster, and the rest to transformers."""

import contextlib
import copy
import os
import re
from typing import Any, NoReturn

import torch
import transformers
from grpc import StatusCode

from muster._cluster import Cluster, Model, Progress, connect
from muster._credentials import StrPath
from muster._errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    error_for,
)
from muster.transformers._checkpoint import Checkpoint, read_json
from muster.transformers._experts import replace_experts
from muster.transformers._fp8 import widen_fp8

_FAMILIES = (
    *("deepseek_v2", "deepseek_v3", "glm4_moe", "glm4_moe_lite", "gpt_oss", "granitemoe"),
    *("llama4", "llama4_text", "mixtral", "olmoe", "phimoe", "qwen2_moe", "qwen3_5_moe"),
    *("qwen3_5_moe_text", "qwen3_moe", "qwen3_next"),
)
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "token")
# These would give the host other weights than the workers read.
_REFUSED_OPTIONS = ("gguf_file", "state_dict", "variant")
# These are not for the config, which would otherwise take them as overrides of its own fields.
_MODEL_OPTIONS = ("dtype", "torch_dtype", "quantization_config")


def _read_fields(checkpoint: Checkpoint) -> dict[str, Any]:
    fields = read_json(checkpoint.folder / "config.json")
    if (model_type := fields.get("model_type")) not in _FAMILIES:
        raise error_for(
            StatusCode.UNIMPLEMENTED,
            f"{checkpoint.name} is of the model family {model_type!r}; "
            f"the known ones are {', '.join(_FAMILIES)}",
        )
    if model_type not in transformers.CONFIG_MAPPING:
        raise FailedPreconditionError(
            f"transformers {transformers.__version__} does not know {model_type}; upgrade it"
        )
    return fields


def _make_config(fields: dict[str, Any], options: dict[str, Any]) -> Any:
    """Of the language model alone. Takes from `options` those that override the config, as
    transformers does."""
    config = options.pop("config", None)
    if isinstance(config, str | os.PathLike):
        config = transformers.AutoConfig.from_pretrained(config)
    if config is None:
        overrides = {key: options.pop(key) for key in list(options) if key not in _MODEL_OPTIONS}
        config_class = transformers.CONFIG_MAPPING[fields["model_type"]]
        config, unused = config_class.from_dict(fields, return_unused_kwargs=True, **overrides)
        options.update(unused)
    text = copy.deepcopy(config.get_text_config())
    text.dtype = text.dtype or config.dtype
    # What is quantised is either on the workers, or widened before transformers sees it.
    vars(text).pop("quantization_config", None)
    return text


def _read_weights(
    checkpoint: Checkpoint, fields: dict[str, Any], config: Any, options: dict[str, Any]
) -> dict[str, torch.Tensor]:
    tensors = checkpoint.read_host_tensors()
    dtype = options.get("dtype") or options.get("torch_dtype")
    dtype = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if not isinstance(dtype, torch.dtype):
        dtype = config.dtype or torch.bfloat16
    block = (fields.get("quantization_config") or {}).get("weight_block_size")
    widen_fp8(tensors, block or [128, 128], dtype)
    return tensors


def _commit(path: str) -> str | None:
    match = re.search(r"/models--[^/]+/snapshots/([^/]+)", path)
    return match[1] if match else None


def _place_experts(
    cluster: Cluster, checkpoint: Checkpoint, replicas: int | None, progress: Progress | None
) -> Model:
    """Loads by this host's path. That fails for a mere client, and where the coordinator keeps the
    checkpoint elsewhere: then the checkpoint's own name has to find it."""
    try:
        return cluster.load_model(checkpoint.folder, replicas=replicas, progress=progress)
    except (NotFoundError, PermissionDeniedError) as error:
        refusal = error
    model = None
    with contextlib.suppress(NotFoundError, PermissionDeniedError):
        model = cluster.model(checkpoint.name)
    if model is None:
        with contextlib.suppress(NotFoundError, PermissionDeniedError):
            # load_model would take the name for a path here, if the working folder has one.
            model = cluster._load(checkpoint.name, None, replicas, progress)
    if model is None:
        raise error_for(
            refusal.code, f"{refusal}; and the cluster has no model '{checkpoint.name}' to use"
        )
    ours, theirs = _commit(checkpoint.folder.as_posix()), _commit(model.info["path"])
    if ours and theirs and ours != theirs:
        raise FailedPreconditionError(
            f"the cluster has revision {theirs} of {model.name}, and this host has {ours}"
        )
    return model


def _build_host(config: Any, model: Model, ordered: bool, options: dict[str, Any]) -> Any:
    """transformers builds a model on the meta device, and then fills the parameters that it has.
    A subclass that lives only for this call drops the experts in between, so nothing that other
    callers share is patched."""
    original: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]

    def build_without_experts(self: Any, *args: Any, **kwargs: Any) -> None:
        original.__init__(self, *args, **kwargs)
        replace_experts(self, model, ordered)

    # transformers finds its rules for renaming tensors by the class's module and name.
    members = {"__init__": build_without_experts, "__module__": original.__module__}
    builder: Any = type(original.__name__, (original,), members)
    result = builder.from_pretrained(None, config=config, **options)
    _host_of(result).__class__ = original
    return result


def _host_of(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result  # with output_loading_info


def _refuse_saving(*args: object, **kwargs: object) -> NoReturn:
    raise FailedPreconditionError(
        "this model's experts are on the cluster, so a checkpoint saved here would lack them"
    )


def from_pretrained(
    name_or_path: StrPath,
    *,
    cluster: Cluster | None = None,
    model: Model | str | None = None,
    replicas: int | None = None,
    progress: Progress | None = None,
    ordered: bool = False,
    **kwargs: Any,
) -> Any:
    """Like `AutoModelForCausalLM.from_pretrained`, with the experts on a cluster.

    The host neither reads nor allocates their weights. `cluster` defaults to `muster.connect()`.
    The experts are loaded there if need be, with `replicas` and `progress` as in
    `Cluster.load_model`; or `model` names those that are loaded already. `ordered` is as in
    `Model.exec`. Other keywords are transformers' own.
    """
    for option in _REFUSED_OPTIONS:
        if kwargs.pop(option, None) is not None:
            raise InvalidArgumentError(f"{option} cannot be used with experts on a cluster")
    hub_options = {key: kwargs.pop(key) for key in _HUB_OPTIONS if key in kwargs}
    subfolder = kwargs.pop("subfolder", None) or ""

    # All that can fail quickly comes before a download of gigabytes.
    if not isinstance(model, Model):
        cluster = cluster or connect()
        model = None if model is None else cluster.model(model)
    checkpoint = Checkpoint(os.fspath(name_or_path), subfolder, hub_options)
    fields = _read_fields(checkpoint)
    config = _make_config(fields, kwargs)
    checkpoint.download_weights(experts=model is None)
    if model is None:
        assert cluster is not None
        model = _place_experts(cluster, checkpoint, replicas, progress)

    generation_file = checkpoint.folder / "generation_config.json"
    if kwargs.get("generation_config") is None:
        kwargs["generation_config"] = (
            transformers.GenerationConfig.from_dict(read_json(generation_file))
            if generation_file.exists()
            else transformers.GenerationConfig.from_model_config(config)
        )
    kwargs["state_dict"] = _read_weights(checkpoint, fields, config, kwargs)
    result = _build_host(config, model, ordered, kwargs)
    host = _host_of(result)
    host.name_or_path = host.config.name_or_path = os.fspath(name_or_path)
    host.save_pretrained = _refuse_saving
    return result
