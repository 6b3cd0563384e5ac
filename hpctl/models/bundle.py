"""A trained model as a folder: weights, words, labels and a manifest. Nothing is pickled."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file, save

from hpctl.config.schema import MTCNNSettings
from hpctl.errors import UserError
from hpctl.models.base import Terms
from hpctl.models.mtcnn import MTCNN
from hpctl.storage import atomic, file_digest, read_json, write_json
from hpctl.text.tokens import TOKENISER
from hpctl.text.vocabulary import Vocabulary
from hpctl.version import __version__

MANIFEST = "manifest.json"
_WEIGHTS, _VOCABULARY, _LABELS = "weights.safetensors", "vocabulary.json", "labels.json"


def save_bundle(folder: Path, model: MTCNN, training: Mapping[str, object]) -> None:
    """``training`` says how the model came about. It travels with the model."""
    contents = {
        _WEIGHTS: save({name: tensor.cpu() for name, tensor in model.state_dict().items()}),
        _VOCABULARY: json.dumps(
            model.terms.vocabulary.words, indent=0, ensure_ascii=False
        ).encode(),
        _LABELS: json.dumps(model.terms.labels, indent=1, ensure_ascii=False).encode(),
    }
    for name, content in contents.items():
        with atomic(folder / name) as partial:
            partial.write_bytes(content)
    manifest = {
        "hpctl": __version__,
        "model": model.settings.model_dump(mode="json"),
        "tokeniser": TOKENISER,
        "training": training,
        "files": {name: file_digest(folder / name) for name in contents},
    }
    write_json(folder / MANIFEST, "bundle", manifest)


def load_bundle(folder: Path) -> MTCNN:
    manifest = read_json(folder / MANIFEST, "bundle")
    if manifest["tokeniser"] != TOKENISER:
        raise UserError(f"{folder} needs a tokeniser that this hpctl lacks. Upgrade hpctl.")
    for name in (_WEIGHTS, _VOCABULARY, _LABELS):
        if file_digest(folder / name) != manifest["files"][name]:
            raise UserError(f"{folder / name} is damaged. Restore it, or train the model again.")
    words, labels = (json.loads((folder / name).read_bytes()) for name in (_VOCABULARY, _LABELS))
    model = MTCNN(MTCNNSettings(**manifest["model"]), Terms(Vocabulary(words), labels), seed=0)
    model.load_state_dict(load_file(folder / _WEIGHTS))
    return model
