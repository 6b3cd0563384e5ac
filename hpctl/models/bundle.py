"""A trained model as a folder: weights, words, labels and a manifest. Nothing is pickled."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save

from hpctl.config.models import ModelSection, section_for
from hpctl.errors import UserError
from hpctl.models.base import Model, Terms
from hpctl.models.mtcnn import MTCNN
from hpctl.models.tagger import Tagger
from hpctl.storage import atomic, file_digest, link_or_copy, read_json, write_json
from hpctl.text.vocabulary import Vocabulary
from hpctl.version import __version__

MANIFEST = "manifest.json"
_WEIGHTS, _VOCABULARY, _LABELS = "weights.safetensors", "vocabulary.json", "labels.json"
# Settings that suited the machine that trained a model, and that its user need not share.
_OF_THE_MACHINE = ("kernel", "precision")
_MODELS: dict[str, Any] = {"mtcnn": MTCNN, "bilstm-crf": Tagger}


def new_model(settings: ModelSection, terms: Terms, seed: int) -> Model:
    model: Model = _MODELS[settings.model_dump()["name"]](settings, terms, seed)
    return model


def save_bundle(folder: Path, model: Model, training: Mapping[str, object]) -> None:
    """``training`` says how the model came about. It travels with the model."""
    shutil.rmtree(folder, ignore_errors=True)  # an attempt that was cut short
    labels = {"labels": model.terms.labels, "spellings": model.terms.spellings}
    contents = {
        _WEIGHTS: save({name: tensor.cpu() for name, tensor in model.state_dict().items()}),
        _VOCABULARY: json.dumps(
            model.terms.vocabulary.words, indent=0, ensure_ascii=False
        ).encode(),
        _LABELS: json.dumps(labels, indent=1, ensure_ascii=False).encode(),
    }
    for name, content in contents.items():
        with atomic(folder / name) as partial:
            partial.write_bytes(content)
    names = {}
    for key, path in model.attachments().items():
        names[key] = key if path.is_dir() else path.name
        if path.is_dir():
            shutil.copytree(
                path, folder / key, copy_function=link_or_copy, ignore=shutil.ignore_patterns(".*")
            )
        else:
            link_or_copy(str(path), str(folder / path.name))
    manifest = {
        "hpctl": __version__,
        "model": {**model.settings.model_dump(mode="json"), **names},
        "tokeniser": model.TOKENISER,
        "public_vocabulary": model.terms.vocabulary.public,
        # Words taken from reports can be patients' names and numbers.
        "holds_patient_data": not model.terms.vocabulary.public and len(model.terms.vocabulary) > 1,
        "training": training,
        "files": {name: file_digest(folder / name) for name in [*contents, *names.values()]},
    }
    write_json(folder / MANIFEST, "bundle", manifest)


def _not_a_bundle(folder: Path) -> UserError:
    inner = sorted(path.parent for path in folder.glob(f"*/{MANIFEST}"))
    cure = (
        f"Choose one inside it, such as {inner[0]}."
        if inner
        else "Give a folder under a run's models/."
    )
    return UserError(f"{folder} is not a model bundle: it has no {MANIFEST}. {cure}")


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise _not_a_bundle(folder)
    return read_json(folder / MANIFEST, "bundle")


def load_bundle(folder: Path) -> Model:
    manifest = read_manifest(folder)
    try:
        for name in {_WEIGHTS, _VOCABULARY, _LABELS, *manifest["files"]}:
            if Path(name).name != name or file_digest(folder / name) != manifest["files"][name]:
                raise UserError(
                    f"{folder / name} is damaged. Restore it, or delete its arm to train "
                    "that again."
                )
        kept = {
            key: value
            for key, value in dict(manifest["model"]).items()
            if key not in _OF_THE_MACHINE
        }
        settings = section_for(kept).model_validate(kept, context={"folder": folder})
        words, labels = (
            json.loads((folder / name).read_bytes()) for name in (_VOCABULARY, _LABELS)
        )
        model = new_model(
            settings,
            Terms(
                Vocabulary(words, manifest["public_vocabulary"]),
                labels["labels"],
                labels["spellings"],
            ),
            seed=0,
        )
        model.load_state_dict(load_file(folder / _WEIGHTS))
        tokeniser = manifest["tokeniser"]
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise UserError(
            f"{folder / MANIFEST} is damaged, or from a later hpctl. Restore it, or upgrade hpctl."
        ) from None
    if tokeniser != model.TOKENISER:
        raise UserError(f"{folder} needs a tokeniser that this hpctl lacks. Upgrade hpctl.")
    return model.eval()


def weights_digest(folder: Path) -> str:
    return str(read_manifest(folder).get("files", {}).get(_WEIGHTS))
