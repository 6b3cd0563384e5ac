"""Every config key, with its default and its line of help."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

Arm = Literal[
    "single",
    "drop-embeddings",
    "acyclic-corpus",
    "cyclic-corpus",
    "acyclic-public",
    "cyclic-public",
    "centralized",
]
Format = Literal["csv"]
Unit = Literal["case", "report"]

# The results use these words for the pooled registries and for the mean over tasks.
POOLED = "all"
MEAN = "mean"


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ".")) / path.expanduser()


def _distinct(names: Sequence[str]) -> Sequence[str]:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"'{name}' is listed twice")
    return names


InputPath = Annotated[Path, AfterValidator(_beside_config)]
Distinct = AfterValidator(_distinct)


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )


class Columns(Section):
    id: str = "report_id"
    """The column that identifies a report."""
    case: str | None = None
    """The column that identifies a case. Without it, each report is a case."""
    text: str = "text"
    """The column that holds the report."""
    registry: str | None = None
    """The column that names the registry, in one table. Without it, there is one registry."""
    split: str | None = None
    """A column of `train`, `val` or `test`. Without it, `data.split` deals the cases."""


class SplitShares(Section):
    val: float = Field(0.16, gt=0, lt=1)
    """The share of cases for validation."""
    test: float = Field(0.2, ge=0, lt=1)
    """The share of cases for testing. The rest are for training."""
    seed: int = 0
    """Another seed deals the cases anew. The study's `seed` does not."""

    @model_validator(mode="after")
    def _leaves_training_cases(self) -> SplitShares:
        if self.val + self.test >= 1:
            raise ValueError("val and test leave no cases for training")
        return self


class DateWindow(Section):
    diagnosis: str
    """The column with the date of diagnosis."""
    procedures: list[str] = Field(min_length=1)
    """Columns with dates of specimen collection or surgery. One near the diagnosis is enough."""
    days: int = Field(10, ge=0)
    """The most days between the two, in either direction."""
    format: str | None = None
    """A `strptime` format such as `%m/%d/%Y`. Without it, dates start with the year."""


class RegistryFiles(Section):
    format: Format | None = None
    """The format of these files, if not `data.format`."""
    reports: InputPath | None = None
    """All of the registry's reports."""
    train: InputPath | None = None
    """Its training reports, in place of `reports`."""
    val: InputPath | None = None
    """Its validation reports, with `train`."""
    test: InputPath | None = None
    """Its test reports, with `train`."""
    columns: Columns | None = None
    """Column names that differ from `data.columns`."""

    @model_validator(mode="after")
    def _one_way(self) -> RegistryFiles:
        by_split = self.train or self.val or self.test
        if by_split if self.reports else not (self.train and self.val):
            raise ValueError("give either reports, or train, val and test")
        return self


class Data(Section):
    reports: InputPath | None = None
    """One table with the reports of every registry."""
    registries: dict[str, RegistryFiles] = {}
    """Files per registry, in place of `reports`."""
    format: Format = "csv"
    """The format of the files."""
    columns: Columns = Columns()
    tasks: Annotated[list[str], Distinct] = Field(min_length=1)
    """The label columns. An empty cell is an unknown label: no loss, no score."""
    split: SplitShares = SplitShares()
    date_window: DateWindow | None = None
    shard_reports: PositiveInt = 10_000
    """About how many reports go in a shard. It bounds memory and changes no result."""

    @model_validator(mode="after")
    def _consistent(self) -> Data:
        if bool(self.reports) == bool(self.registries):
            raise ValueError("give either reports (one table) or registries (files per registry)")
        if MEAN in self.tasks:
            raise ValueError(f"a task cannot be called '{MEAN}': the results use that name")
        for task in {self.columns.id, self.columns.case, self.columns.text} & set(self.tasks):
            raise ValueError(f"column '{task}' cannot be a task: labels leave the registry")
        return self


class Vocabulary(Section):
    public: InputPath | None = None
    """The public word list, or a word2vec or GloVe file. The `public` arms need it."""
    min_cases: PositiveInt = 5
    """Under `public`, a registry uses only words found in this many of its training cases."""
    min_reports: PositiveInt = 5
    """The other vocabularies keep words found in this many training reports."""


class MTCNNSettings(Section):
    name: Literal["mtcnn"] = "mtcnn"
    """The model."""
    max_tokens: PositiveInt = 1500
    """Reports are cut to this many tokens."""
    embedding_dim: PositiveInt = 300
    """The size of a word's vector."""
    widths: list[Annotated[int, Field(ge=1, le=32)]] = Field([3, 4, 5], min_length=1)
    """The width of each convolution, in tokens, up to 32."""
    filters: PositiveInt = 300
    """The filters of each convolution."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """The dropout rate before the task heads."""
    kernel: Literal["auto", "reference"] = "auto"
    """`auto` takes the fast kernel on a CPU; `reference` is plain PyTorch everywhere."""


class Optimizer(Section):
    name: Literal["adadelta"] = "adadelta"
    """The optimizer."""
    learning_rate: float = Field(1.0, gt=0)
    """The factor on each update."""
    rho: float = Field(0.95, gt=0, lt=1)
    """The decay of Adadelta's running averages."""
    epsilon: float = Field(1e-6, gt=0)
    """The term that keeps Adadelta's ratios finite."""


class Train(Section):
    batch_size: PositiveInt = 32
    """Reports a step, over all ranks of a group."""
    max_epochs: PositiveInt = 30
    """The most epochs that a model trains at any one registry."""
    patience: PositiveInt = 4
    """Stop after this many epochs with no better validation loss."""
    hop_epochs: float = Field(1.0, ge=0.001)
    """Epochs at each registry in a cycle. Fractions are allowed."""
    order: Annotated[list[str], Distinct] = []
    """The registries in the order of the ring. By default, alphabetical."""
    optimizer: Optimizer = Optimizer()
    allreduce: Literal["auto", "horovod", "torch"] = "auto"
    """How a group sums gradients. `auto` takes Horovod where it is installed."""
    device: str = "auto"
    """A torch device. `auto` takes a GPU if there is one."""
    threads: PositiveInt | None = None
    """Threads a rank. By default the ranks at work on a node share its cores."""


class Study(Section):
    arms: Annotated[list[Arm], Distinct] | None = Field(None, min_length=1)
    """The arms to run. By default all seven, or the five that need no `vocabulary.public`."""
    note: str = ""
    """A line shown with the results, such as where the data came from."""


class Evaluate(Section):
    resamples: int = Field(1000, ge=1, le=1_000_000)
    """Bootstrap resamples for the 95% intervals."""
    unit: Unit = "case"
    """What is resampled. The reports of a case are not independent, so cases are the default."""


class Config(Section):
    output: Path = Path("runs/study")
    """The run's folder, relative to the working directory."""
    seed: int = 0
    """Seeds the weights, the order of reports, dropout and the bootstrap."""
    data: Data
    vocabulary: Vocabulary = Vocabulary()
    model: MTCNNSettings = MTCNNSettings()
    train: Train = Train()
    study: Study = Study()
    evaluate: Evaluate = Evaluate()

    @property
    def arms(self) -> list[Arm]:
        return self.study.arms or [
            arm for arm in get_args(Arm) if self.vocabulary.public or not arm.endswith("-public")
        ]

    @model_validator(mode="after")
    def _public_arms_have_a_list(self) -> Config:
        for arm in self.arms:
            if arm.endswith("-public") and not self.vocabulary.public:
                raise ValueError(f"arm {arm} needs a word list: set vocabulary.public")
        return self
