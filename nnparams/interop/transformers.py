"""A random checkpoint from a Hugging Face `config.json`: the work of `nnparams checkpoint`."""

import json
from pathlib import Path
from typing import Any

from nnparams import dtypes, tensorfiles
from nnparams.interop import extras

with extras.required("transformers"):
    import torch
    import transformers
    from transformers.models.auto import modeling_auto

    from nnparams.interop.torch import deferred, write_checkpoint
    from nnparams.interop.torch.checkpoints import vacant

_CONFIG = "config.json"
# These can name code to fetch and run. None has a bearing on a weight.
_CODE = ("auto_map", "custom_pipelines", "trust_remote_code", "_implementation", "_implementation_internal")


def checkpoint(config: Path, folder: Path, seed: int, dtype: str | None, max_shard_size: str) -> str:
    """Write the weights, and a config that fits them. Return the name of the architecture."""
    source = config / _CONFIG if config.is_dir() else config
    if not source.expanduser().exists():
        raise FileNotFoundError(f"{source} does not exist; nothing is downloaded, so name a local {_CONFIG}")
    text = tensorfiles.checked_path(source).read_bytes()
    settings = tensorfiles.parsed(str(source), text)
    kind = _architecture(source, settings)
    stated = {key: settings[key] for key in ("dtype", "torch_dtype") if settings.get(key)}
    dtype = dtypes.name(dtypes.resolve(dtype or next(iter(stated.values()), None)))
    fitted = settings | dict.fromkeys(stated or ["dtype"] * (dtype != "float32"), dtype)
    if fitted != settings:
        text = json.dumps(fitted, indent=2).encode() + b"\n"

    copy = vacant(folder) / _CONFIG
    if copy.exists() and not (copy.samefile(source) or copy.read_bytes() == text):
        raise FileExistsError(f"{copy} is another model's config; name another folder")
    try:
        model = deferred(
            lambda: kind._from_config(
                kind.config_class.from_dict(_without_code(fitted)), dtype=getattr(torch, dtype)
            )
        )
    except Exception as error:  # a config can fail the library in any way
        raise ValueError(
            f"{source} does not describe a {kind.__name__}: {type(error).__name__}: {error}"
        ) from error
    write_checkpoint(model, folder, rng=seed, max_shard_size=max_shard_size)
    if not copy.exists():
        with tensorfiles.replacing(copy) as file:
            file.write(text)
    return kind.__name__


def _architecture(source: Path, settings: Any) -> Any:
    """The class that the config names, which must be one of the library's own."""
    if not isinstance(settings, dict) or not isinstance(family := settings.get("model_type"), str):
        raise ValueError(f"{source} has no model_type, so it is not a Hugging Face model's config")
    if settings.get("quantization_config"):
        raise ValueError(f"{source} has a quantization_config, but the weights will be plain; take it out")
    is_decoder = (
        family
        not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        | modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    )
    usual = is_decoder and modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(family)
    named = settings.get("architectures") or usual or modeling_auto.MODEL_MAPPING_NAMES.get(family, family)
    name = str(named[0] if isinstance(named, list | tuple) else named)
    kind = getattr(transformers, name, None) if name[:1].isupper() else None
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel) and kind.config_class):
        raise ValueError(
            f"{source} names the architecture {name!r}, which transformers {transformers.__version__} lacks, "
            "and no code that a config names is run; correct it, upgrade transformers, or import the class "
            "yourself and call write_checkpoint"
        )
    if (
        family != kind.config_class.model_type
        and family in transformers.CONFIG_MAPPING
        and not issubclass(transformers.CONFIG_MAPPING[family], kind.config_class)
    ):
        raise ValueError(
            f"{source} has the model_type {family!r}, but names {name}, of another; make them agree"
        )
    return kind


def _without_code(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {key: _without_code(value) for key, value in settings.items() if not key.endswith(_CODE)}
