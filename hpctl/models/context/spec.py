"""The context model, as the rest of the package knows it."""

from __future__ import annotations

from hpctl.config.search import Dimension
from hpctl.errors import UserError
from hpctl.models.context.cases import CaseEncoder
from hpctl.models.context.model import CaseContext
from hpctl.models.context.settings import ContextSettings
from hpctl.models.spec import ModelSpec

_DEFAULTS = {
    "model": {"calibrated_loss": True},
    "train": {
        "optimizer": {"name": "adam", "learning_rate": 5e-4, "epsilon": 1e-8},
        "hop_epochs": 0.5,
        "average_epochs": 2,
        "threads": 1,
    },
}


def _check(settings: ContextSettings, tasks: int, is_private: bool) -> None:
    if (theirs := settings.frozen_model().settings.whole_codes) != settings.whole_codes:
        raise UserError(f"Set model.whole_codes to {str(theirs).lower()}, as the report model has.")
    if is_private:
        raise UserError(
            "train.privacy cannot vouch for the model in model.report_model. Use the arm "
            "private-ring or private-sum."
        )


SPEC = ModelSpec(
    settings=ContextSettings,
    task="classification",
    encoder=CaseEncoder,
    build=CaseContext,
    weight_shapes=lambda *_: None,
    layers=("embedding", "context", "heads"),
    search_space={
        "train.optimizer.learning_rate": Dimension(low=1e-4, high=3e-3, log=True),
        "model.dropout": Dimension(low=0.0, high=0.5),
    },
    recipes={"paper": _DEFAULTS, "tuned": _DEFAULTS},
    first_cut=1,
    dense=True,
    check=_check,
)
