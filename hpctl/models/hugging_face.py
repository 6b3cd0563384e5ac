"""Loading a Hugging Face encoder, whose config must describe its weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from hpctl.errors import UserError
from hpctl.models.headers import stored_shapes
from hpctl.storage import parse_json

# Layers may share their tensors, as ALBERT's do.
_SHARED_LAYERS = 100
# Values that a model has and its files need not: a pooler, and tables of positions.
_UNSTORED_VALUES = 1 << 26


@contextmanager
def _transformers(name: str) -> Iterator[Any]:
    """The library, with its failures explained."""
    try:
        import transformers
    except ImportError:
        raise UserError(
            "model.encoder needs transformers. Install hpctl with its `encoder` extra."
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (UserError, MemoryError):
        raise
    except Exception:  # transformers, tokenizers and safetensors raise any kind for a bad file
        raise UserError(
            f"model.encoder: cannot load '{name}'. Name a model on the Hugging Face hub, "
            "or a folder with its config, tokenizer and safetensors weights."
        ) from None


def _misdescribed(name: str) -> UserError:
    return UserError(
        f"model.encoder: the config.json of '{name}' describes a model of other sizes than its "
        "weights hold. Restore it, or download the encoder again."
    )


def _shapes_in(folder: Path) -> list[tuple[int, ...]]:
    return [
        shape for path in folder.glob("*.safetensors") for shape in stored_shapes(path).values()
    ]


def _check_counts(folder: Path) -> None:
    """Refuse more layers or labels than the weights hold, before transformers lists them."""
    shapes = _shapes_in(folder)
    most = {"layer": max(len(shapes), _SHARED_LAYERS), "label": max(map(max, filter(None, shapes)))}
    for key, value in parse_json((folder / "config.json").read_bytes()).items():
        limit = most.get(key.rpartition("_")[2].removesuffix("s"))
        if limit and isinstance(value, int) and value > limit:
            raise _misdescribed(str(folder))


def encoder_config(name: str) -> Any:
    with _transformers(name) as library:
        if Path(name).is_dir():
            _check_counts(Path(name))
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if not isinstance(config.hidden_size, int):
            raise _misdescribed(name)
        return config


def load_tokenizer(name: str) -> Any:
    with _transformers(name) as library:
        return library.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def load_encoder(name: str, config: Any) -> tuple[Any, Any]:
    """Its tokenizer and its model. Code that the encoder names is never run."""
    with _transformers(name) as library:
        if Path(name).is_dir():
            with torch.device("meta"):
                plan = library.AutoModel.from_config(config, trust_remote_code=False)
            claimed = sum(each.numel() for each in [*plan.parameters(), *plan.buffers()])
            if claimed > sum(map(math.prod, _shapes_in(Path(name)))) + _UNSTORED_VALUES:
                raise _misdescribed(name)
        model, loaded = library.AutoModel.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        # transformers draws such weights at random. The pooler's are never used here.
        missing = [key for key in loaded["missing_keys"] if "pooler" not in key]
        if missing or loaded["mismatched_keys"]:
            raise _misdescribed(name)
        return load_tokenizer(name), model.eval()


def window_of(tokenizer: Any, config: Any) -> int:
    """The most pieces that the encoder reads at once. RoBERTa numbers its positions from 2."""
    positions = getattr(config, "max_position_embeddings", 514) - 2
    return int(min(tokenizer.model_max_length, positions))
