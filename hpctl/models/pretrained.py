"""Frozen features for each token: word vectors, then a Hugging Face encoder's output."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

from hpctl.config.models import TaggerSettings
from hpctl.errors import UserError
from hpctl.shards.batch import offsets_of
from hpctl.spans import Token
from hpctl.storage import atomic, check_format, format_header
from hpctl.text.sentences import token_form
from hpctl.text.vector_files import read_vectors

Features = NDArray[np.float16]
_MAX_WINDOW = 512
_PIECES_A_BATCH = 2048


def store_word_vectors(source: Path, most: int, path: Path) -> None:
    """The file's first words, in a form that loads at once. No report has a say in which."""
    entries = [
        (word, vector.astype(np.float16)) for word, vector in islice(read_vectors(source), most)
    ]
    if not entries:
        raise UserError(f"{source} (model.word_vectors) has no vectors.")
    words, vectors = zip(*entries, strict=True)
    tensors = {
        "words": np.frombuffer("\n".join(words).encode(), np.uint8),
        "vectors": np.stack(vectors),
    }
    if not np.isfinite(tensors["vectors"]).all():
        raise UserError(
            f"{source} (model.word_vectors) holds values that are not finite, or over 65,504."
        )
    with atomic(path) as partial:
        save_file(
            tensors, partial, {key: str(value) for key, value in format_header("vectors").items()}
        )


class _WordVectors:
    def __init__(self, path: Path) -> None:
        with safe_open(path, "np") as file:
            header = file.metadata()
            check_format(path, "vectors", {**header, "version": int(header["version"])})
            words, self._vectors = file.get_tensor("words"), file.get_tensor("vectors")
        self._rows = {word: row for row, word in enumerate(words.tobytes().decode().split("\n"))}
        self.dim: int = self._vectors.shape[1]

    def __call__(
        self, sentences: Sequence[tuple[str, Sequence[Token]]], device: torch.device
    ) -> Features:
        words = [text[start:end] for text, tokens in sentences for start, end in tokens]
        features = np.zeros((len(words), self.dim), np.float16)
        for place, word in enumerate(words):
            spellings = (word, word.lower(), token_form(word).lower())
            row = next((self._rows[each] for each in spellings if each in self._rows), None)
            if row is not None:
                features[place] = self._vectors[row]
        return features


def _spaced(text: str, tokens: Sequence[Token]) -> tuple[str, NDArray[np.int64]]:
    """A sentence with each gap as one space, however it was saved, and where its tokens end.

    It opens with a space too, so that its first word has the pieces that it has anywhere else.
    """
    pieces = [
        " " * (start > before) + text[start:end]
        for (start, end), (_, before) in zip(tokens, [(0, -1), *tokens], strict=False)
    ]
    return "".join(pieces), offsets_of(map(len, pieces))[1:]


class _Encoder:
    """A token's vector is the mean over the encoder's layers, and over the pieces that touch it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.dim: int = self._load("AutoConfig").hidden_size

    def _load(self, kind: str, **options: object) -> Any:
        try:
            import transformers
        except ImportError:
            raise UserError(
                "model.encoder needs transformers. Install hpctl with its `encoder` extra."
            ) from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            return getattr(transformers, kind).from_pretrained(self._name, **options)
        except (OSError, ValueError):
            raise UserError(
                f"model.encoder: cannot load '{self._name}'. Name a model on the Hugging Face hub, "
                "or a folder with its config, tokenizer and safetensors weights."
            ) from None

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        model = self._load("AutoModel", use_safetensors=True, dtype=torch.float32).eval()
        return self._load("AutoTokenizer"), model

    @torch.no_grad()
    def __call__(
        self, sentences: Sequence[tuple[str, Sequence[Token]]], device: torch.device
    ) -> Features:
        tokenizer, model = self._parts
        texts, ends = zip(*(_spaced(*sentence) for sentence in sentences), strict=True)
        # RoBERTa numbers its positions from 2.
        window = min(
            _MAX_WINDOW,
            tokenizer.model_max_length,
            getattr(model.config, "max_position_embeddings", 514) - 2,
        )
        windows = tokenizer(
            list(texts),
            max_length=window,
            stride=window // 4,
            truncation=True,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        firsts = offsets_of(map(len, ends))
        sums, counts = (
            np.zeros((firsts[-1], self.dim), np.float32),
            np.zeros((firsts[-1], 1), np.float32),
        )
        pieces = windows["input_ids"]
        waiting = sorted(range(len(pieces)), key=lambda number: len(pieces[number]))
        while waiting:
            batch = [
                waiting.pop()
                for _ in range(
                    min(len(waiting), max(1, _PIECES_A_BATCH // len(pieces[waiting[-1]])))
                )
            ]
            inputs = tokenizer.pad(
                {"input_ids": [pieces[number] for number in batch]},
                padding_side="right",
                return_tensors="pt",
            )
            layers = model.to(device)(**inputs.to(device), output_hidden_states=True).hidden_states
            for number, vectors in zip(
                batch, torch.stack(layers).mean(dim=0).cpu().numpy(), strict=True
            ):
                sentence = windows["overflow_to_sample_mapping"][number]
                bounds = np.array(windows["offset_mapping"][number])
                lows, highs = (
                    firsts[sentence] + np.searchsorted(ends[sentence], edge, "right")
                    for edge in (bounds[:, 0], bounds[:, 1] - 1)
                )
                for piece in np.flatnonzero(bounds[:, 1] > bounds[:, 0]):
                    sums[lows[piece] : highs[piece] + 1] += vectors[piece]
                    counts[lows[piece] : highs[piece] + 1] += 1
        return (sums / np.maximum(counts, 1)).astype(np.float16)


class Pretrained:
    def __init__(self, word_vectors: Path | None, encoder: str | None) -> None:
        self._parts: list[_WordVectors | _Encoder] = (
            [_WordVectors(word_vectors)] if word_vectors else []
        )
        self._parts += [_Encoder(encoder)] if encoder else []
        self.dim = sum(part.dim for part in self._parts)

    def features(
        self, sentences: Sequence[tuple[str, Sequence[Token]]], device: torch.device
    ) -> Features:
        """[tokens, dim], given each sentence as its report's text and its tokens."""
        if not sentences:
            return np.empty((0, self.dim), np.float16)
        return np.concatenate([part(sentences, device) for part in self._parts], axis=1)


@lru_cache(maxsize=1)
def _shared(word_vectors: Path | None, encoder: str | None, _: object) -> Pretrained:
    return Pretrained(word_vectors, encoder)


def pretrained_for(settings: TaggerSettings) -> Pretrained:
    """Loaded once for a study's many models, and again if the files change."""
    files = [settings.word_vectors, Path(settings.encoder or "", "model.safetensors")]
    changed = tuple(file.stat().st_mtime_ns for file in files if file and file.exists())
    return _shared(settings.word_vectors, settings.encoder, changed)
