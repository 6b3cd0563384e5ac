"""The BiLSTM-CRF, as the rest of the package knows it."""

from __future__ import annotations

from hpctl.config.arms import Arm
from hpctl.config.search import Dimension
from hpctl.kernels.choice import choose_kernel
from hpctl.models.spec import ModelSpec
from hpctl.models.tagger.encoder import SentenceEncoder
from hpctl.models.tagger.model import Tagger
from hpctl.models.tagger.settings import TaggerSettings

_OPTIMIZER = {"name": "adam", "clip_norm": 5, "decay": 0.3, "min_learning_rate": 1e-4}
_ALONE = ", at each registry alone"
_BASELINES = {
    "dictionary": "Each word takes its commonest tag",
    "svm": "An SVM on a window of three words",
    "feature-crf": "A CRF on a window of three words",
}

SPEC = ModelSpec(
    settings=TaggerSettings,
    task="tagging",
    encoder=SentenceEncoder,
    build=Tagger,
    weight_shapes=Tagger.weight_shapes,
    layers=("embedding", "characters", "fc1", "bilstm", "fc2", "crf"),
    search_space={
        "model.dropout": Dimension(low=0.1, high=0.6),
        "model.hidden_dim": Dimension(choices=[64, 128, 256]),
        "train.optimizer.learning_rate": Dimension(low=3e-4, high=1e-2, log=True),
    },
    recipes={"paper": {"train": {"patience": 3, "optimizer": _OPTIMIZER}}},
    arms=[
        *(
            Arm(name, method + _ALONE, "alone", "own", is_baseline=True)
            for name, method in _BASELINES.items()
        ),
        Arm(
            "bilstm", "The tagger without its CRF" + _ALONE, "alone", "own", changes={"crf": False}
        ),
    ],
    first_cut=2,
    curve_baseline="feature-crf",
    kernel=choose_kernel,
)
