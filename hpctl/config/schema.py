"""The whole config. Each key has its default and its line of help."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    Field,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hpctl.config.data import Data
from hpctl.config.job import Job
from hpctl.config.models import ModelSettings, MTCNNSettings, section_for
from hpctl.config.recipes import RECIPES
from hpctl.config.report import ReportSettings
from hpctl.config.search import Search
from hpctl.config.section import Distinct, InputPath, Section

StudyArm = Literal[
    "single",
    "drop-embeddings",
    "acyclic-corpus",
    "cyclic-corpus",
    "acyclic-public",
    "cyclic-public",
    "centralized",
]
Arm = Literal[
    StudyArm,
    "acyclic-fixed",
    "cyclic-fixed",
    "fedavg",
    "tfidf-svm",
    "dictionary",
    "svm",
    "feature-crf",
    "bilstm",
]
Unit = Literal["case", "report"]


class Vocabulary(Section):
    public: InputPath | None = None
    """The public word list, or a word2vec or GloVe file. The `public` arms need it."""
    min_cases: PositiveInt = 5
    """Under `public` and `fixed`, a registry trains only on words in this many of its cases."""
    min_reports: PositiveInt = 5
    """The other vocabularies keep words found in this many training reports."""
    fixed_words: PositiveInt = 20_000
    """How many of the public list's first words the `fixed` vocabulary has."""
    allow: InputPath | None = None
    """A list of words that count as public too."""
    deny: InputPath | None = None
    """A list of words that no vocabulary may hold."""
    min_label_cases: PositiveInt = 1
    """A registry offers only labels found in this many of its training cases."""


class Optimizer(Section):
    name: Literal["adadelta", "adam", "sgd"] = "adadelta"
    """The optimizer."""
    learning_rate: float | None = Field(None, gt=0)
    """By default 1 for Adadelta, 0.002 for Adam and 0.1 for SGD."""
    rho: float = Field(0.95, gt=0, lt=1)
    """The decay of Adadelta's running averages."""
    epsilon: float = Field(1e-6, gt=0)
    """The term that keeps the ratios of Adadelta and Adam finite."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum."""
    weight_decay: float = Field(0.0, ge=0)
    """L2 decay, for Adam and SGD."""
    clip_norm: float | None = Field(None, gt=0)
    """The largest norm of a step's gradient."""
    decay: float = Field(0.0, ge=0, lt=1)
    """The factor on the rate when patience runs out. With 0, training stops there."""
    min_learning_rate: float = Field(1e-5, gt=0)
    """Training stops when the rate has decayed to under this."""

    @property
    def rate(self) -> float:
        return self.learning_rate or {"adadelta": 1.0, "adam": 0.002, "sgd": 0.1}[self.name]

    @model_validator(mode="after")
    def _lazy_adadelta_stays_exact(self) -> Optimizer:
        if self.name == "adadelta" and self.weight_decay:
            raise ValueError("weight_decay needs adam or sgd")
        return self


class DifferentialPrivacy(Section):
    epsilon: float = Field(ge=0.1, le=1000)
    """The budget of each training case, over `train.max_epochs`."""
    delta: float = Field(1e-5, gt=0, lt=1)
    """The budget's delta. It should be well under one over the number of cases."""
    clip_norm: float = Field(1.0, gt=0)
    """The largest norm of one case's gradient."""


class Train(Section):
    recipe: Literal["paper", "tuned"] = "paper"
    """The [defaults](studies.md#recipes) of the classifier: the paper's, or better ones."""
    batch_size: PositiveInt = 32
    """Reports (for the tagger, sentences) a step, over all ranks of a group."""
    max_epochs: PositiveInt = 30
    """The most epochs that a model trains at any one registry."""
    patience: PositiveInt = 4
    """Stop, or decay the rate, after this many epochs with no better validation loss."""
    hop_epochs: float = Field(1.0, ge=0.001)
    """Epochs at each registry in a cycle. Fractions are allowed."""
    average_epochs: float = Field(0.0, ge=0)
    """If set, the model is a moving average of the weights after each hop, over up to this long."""
    order: Annotated[list[str], Distinct] = []
    """The registries in the order of the ring. By default, alphabetical."""
    optimizer: Optimizer = Optimizer()
    privacy: DifferentialPrivacy | None = None
    start_from: InputPath | None = None
    """A bundle to fine-tune. Its words and labels are kept, beside the new ones."""
    allreduce: Literal["auto", "horovod", "torch"] = "auto"
    """How a group sums gradients. `auto` takes Horovod where it is installed."""
    device: str = "auto"
    """A torch device. `auto` takes a GPU if there is one."""
    threads: PositiveInt | None = None
    """Threads a rank. By default the ranks at work on a node share its cores."""


class Transfer(Section):
    source: str
    """The registry whose model is transferred."""
    target: str
    """The registry that fine-tunes it."""
    layers: Annotated[list[str], Distinct] | None = Field(None, min_length=1)
    """The last layer copied, for each curve. By default, each layer in turn."""
    percents: Annotated[list[Annotated[int, Field(ge=1, le=100)]], Distinct] = Field(
        [20, 40, 60, 80, 100], min_length=1
    )
    """The shares of the target's training cases, for each point of a curve."""
    baselines: bool = True
    """Whether to add the curves without transfer."""


class Study(Section):
    arms: Annotated[list[Arm], Distinct] | None = Field(None, min_length=1)
    """By default those of the first seven that can run; none beside an experiment."""
    transfer: Transfer | None = None
    matrix: bool = False
    """The experiment that trains at each registry alone, and tests at every one."""
    seeds: int = Field(1, ge=1, le=1000)
    """Train each of `study.arms` with this many seeds, from `seed` up, and report the spread."""
    orders: int = Field(1, ge=1, le=1000)
    """Try this many registry orders for each acyclic arm, and keep the best on validation."""
    traced_reports: int = Field(512, ge=0)
    """Validation reports, over all registries, that score a ring's model after every hop."""
    note: str = ""
    """A line shown with the results, such as where the data came from."""


class Evaluate(Section):
    resamples: int = Field(1000, ge=1, le=1_000_000)
    """Bootstrap resamples for the 95% intervals."""
    unit: Unit = "case"
    """What is resampled. The reports of a case are not independent, so cases are the default."""


class Autocode(Section):
    target: float = Field(0.97, gt=0, lt=1)
    """The accuracy that autocoded answers must reach."""
    assurance: float = Field(0.9, gt=0, lt=1)
    """The probability, over validation sets, that a chosen threshold truly reaches it."""


class AuditSettings(Section):
    names: list[InputPath] = []
    """Lists of personal names. Words on them are shown for review."""
    min_label_cases: PositiveInt | None = None
    """The fewest local cases for an offered label. By default `vocabulary.min_cases`."""
    max_auc: float = Field(0.7, ge=0.5, le=1)
    """The limit on the upper end of the membership attack's AUC."""
    max_true_positives: float = Field(0.15, gt=0, le=1)
    """The limit on the upper end of the share that it finds at 1% false positives."""


class Config(Section):
    output: Annotated[Path, AfterValidator(Path.expanduser)] = Path("runs/study")
    """The run's folder, relative to the working directory."""
    seed: int = 0
    """Seeds the weights, the order of reports, dropout and the bootstrap."""
    data: Data
    vocabulary: Vocabulary = Vocabulary()
    model: ModelSettings = MTCNNSettings()
    train: Train = Train()
    study: Study = Study()
    autocode: Autocode = Autocode()
    evaluate: Evaluate = Evaluate()
    audit: AuditSettings = AuditSettings()
    search: Search = Search()
    job: Job = Job()
    report: ReportSettings = ReportSettings()

    @property
    def arms(self) -> list[Arm]:
        if self.study.arms or self.study.transfer or self.study.matrix:
            return self.study.arms or []
        return [
            arm
            for arm in get_args(StudyArm)
            if self.vocabulary.public or not arm.endswith("-public")
        ]

    @model_validator(mode="before")
    @classmethod
    def _with_the_defaults_of_the_model(cls, tree: Any) -> Any:
        model, train = section_for(tree.get("model")), tree.get("train")
        recipe = RECIPES.get(str(train.get("recipe")), {}) if isinstance(train, dict) else {}
        if recipe and model is not MTCNNSettings:
            raise ValueError("train.recipe is for the classifier. Remove it")
        return _merged(recipe or {"train": model.TRAIN_DEFAULTS}, tree)

    @field_validator("model", mode="before")
    @classmethod
    def _as_the_named_model(cls, model: Any, info: ValidationInfo) -> ModelSettings:
        return section_for(model).model_validate(model, context=info.context)

    @model_validator(mode="after")
    def _sections_agree(self) -> Config:
        model, transfer = self.model, self.study.transfer
        for key in ("tasks", "weak_labels"):
            if getattr(self.data, key) and key != model.LABEL_KEY:
                raise ValueError(f"data.{key} is not for model {model.name}. Remove it")
        if model.NEEDS_LABEL_COLUMNS and not self.data.label_columns:
            raise ValueError(f"data.{model.LABEL_KEY} is missing. List the label columns there")
        for arm in self.arms:
            if arm.endswith(("-public", "-fixed")) and not self.vocabulary.public:
                raise ValueError(f"arm {arm} needs a word list: set vocabulary.public")
            if not arm.endswith("-fixed") and arm not in (
                "fedavg",
                *get_args(StudyArm),
                *model.BASELINES,
                *model.VARIANTS,
            ):
                raise ValueError(f"study.arms: model {model.name} has no arm {arm}")
        if transfer and not set(transfer.layers or []) <= set(model.LAYERS):
            raise ValueError(f"study.transfer.layers must be among {', '.join(model.LAYERS)}")
        if transfer and transfer.source == transfer.target:
            raise ValueError("study.transfer needs a target other than its source")
        return self

    @model_validator(mode="after")
    def _privacy_can_be_promised(self) -> Config:
        """Words or labels chosen from the reports would give away what the noise hides."""
        if not self.train.privacy:
            return self
        if not self.data.tasks:
            raise ValueError("train.privacy is for the classifier")
        if self.study.orders > 1:
            raise ValueError("train.privacy cannot vouch for a choice among study.orders")
        if self.train.start_from:
            raise ValueError("train.privacy cannot vouch for the model in train.start_from")
        if (
            self.study.transfer
            or self.study.matrix
            or not all(arm.endswith("-fixed") for arm in self.arms)
        ):
            raise ValueError("train.privacy needs study.arms to be cyclic-fixed or acyclic-fixed")
        for task in set(self.data.tasks) - set(self.data.code_lists):
            raise ValueError(
                f"train.privacy takes its labels from public lists: add {task} to data.code_lists"
            )
        return self


def _merged(defaults: dict[str, Any], given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    inner = {
        key: _merged(value, given[key])
        for key, value in defaults.items()
        if key in given and isinstance(value, dict)
    }
    return {**defaults, **given, **inner}
