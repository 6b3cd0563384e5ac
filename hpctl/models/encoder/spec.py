"""The fine-tuned encoder, as the rest of the package knows it."""

from __future__ import annotations

from hpctl.config.search import Dimension
from hpctl.errors import UserError
from hpctl.models.encoder.model import Encoder
from hpctl.models.encoder.settings import EncoderSettings
from hpctl.models.encoder.subwords import SubwordEncoder
from hpctl.models.spec import ModelSpec
from hpctl.models.tfidf_svm import TFIDF_SVM

_OPTIMIZER = {"learning_rate": 1e-4, "epsilon": 1e-8, "warmup_steps": 10, "clip_norm": 1}
_DEFAULTS = {
    "model": {"calibrated_loss": True},
    "train": {
        "batch_size": 16,
        "max_epochs": 10,
        "patience": 2,
        "hop_epochs": 0.5,
        "average_epochs": 1,
        "optimizer": {"name": "adam", **_OPTIMIZER},
    },
    "study": {"traced_reports": 0},
}


def _check(settings: EncoderSettings, tasks: int, is_private: bool) -> None:
    if is_private:
        raise UserError(
            "train.privacy cannot vouch for the pretrained weights of model encoder. Use the arm "
            "private-ring or private-sum."
        )


SPEC = ModelSpec(
    settings=EncoderSettings,
    task="classification",
    encoder=SubwordEncoder,
    build=Encoder,
    weight_shapes=lambda *_: None,
    layers=("embedding", "encoder", "heads"),
    search_space={
        "train.optimizer.learning_rate": Dimension(low=1e-5, high=5e-4, log=True),
        "train.batch_size": Dimension(choices=[8, 16, 32]),
        "model.dropout": Dimension(low=0.0, high=0.3),
    },
    recipes={"paper": _DEFAULTS, "tuned": _DEFAULTS},
    arms=[TFIDF_SVM],
    first_cut=1,
    dense=True,
    check=_check,
)
