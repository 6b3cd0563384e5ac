"""The config's `model` section, for each model."""

from __future__ import annotations

from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import (
    Field,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hpctl.config.section import InputPath, Section, beside_config


class Convolution(NamedTuple):
    """What decides which kernel suits a model's convolution."""

    dim: int
    filters: int
    widths: tuple[int, ...]
    tokens: int  # in a typical example
    precision: str = "float32"


class ModelSection(Section):
    # The model's groups of parameters, from the input up. The first belongs to the vocabulary.
    LAYERS: ClassVar[tuple[str, ...]]
    # The first of them at which a transfer experiment cuts.
    FIRST_CUT: ClassVar[int] = 0
    # The key under `data` that names its label columns, and whether it can do without any.
    LABEL_KEY: ClassVar[str]
    NEEDS_LABEL_COLUMNS: ClassVar[bool]
    # Arms that only this model has: other methods, and variants with these settings changed.
    BASELINES: ClassVar[tuple[str, ...]] = ()
    VARIANTS: ClassVar[dict[str, dict[str, Any]]] = {}
    # The baseline that a transfer experiment sets beside the model.
    CURVE_BASELINE: ClassVar[str | None] = None
    # Where its defaults under `train` differ from the schema's.
    TRAIN_DEFAULTS: ClassVar[dict[str, Any]] = {}

    kernel: Literal["auto", "numba", "torch", "triton", "reference"] = "auto"
    """The [back end](gpus.md). On a GPU, `auto` takes the fastest that agrees with `reference`."""

    @property
    @abstractmethod
    def convolution(self) -> Convolution: ...


class MTCNNSettings(ModelSection):
    LAYERS = ("embedding", "convolution", "heads")
    LABEL_KEY, NEEDS_LABEL_COLUMNS = "tasks", True
    BASELINES = ("tfidf-svm",)

    name: Literal["mtcnn"] = "mtcnn"
    """The classifier."""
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
    bag_dim: int = Field(0, ge=0)
    """The size of a second vector a word. Their sum over a report joins the filters' features."""
    nested_labels: bool = False
    """Whether a label such as C50.9 and another task's C50 share their evidence."""
    calibrated_loss: bool = False
    """Whether validation takes each task's loss at its best temperature, as predictions are."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the convolution's matrix products in training. `bfloat16` is for GPUs, and is inexact."""

    @property
    def convolution(self) -> Convolution:
        tokens = min(self.max_tokens, 700)
        return Convolution(
            self.embedding_dim, self.filters, tuple(self.widths), tokens, self.precision
        )

    @model_validator(mode="after")
    def _kernel_has_precision(self) -> MTCNNSettings:
        if self.precision != "float32" and self.kernel in ("numba", "reference"):
            raise ValueError(f"kernel {self.kernel} has no {self.precision}. Set kernel to auto")
        return self


class TaggerSettings(ModelSection):
    LAYERS = ("embedding", "characters", "fc1", "bilstm", "fc2", "crf")
    FIRST_CUT = LAYERS.index("fc1")
    LABEL_KEY, NEEDS_LABEL_COLUMNS = "weak_labels", False
    BASELINES = ("dictionary", "svm", "feature-crf")
    VARIANTS: ClassVar = {"bilstm": {"crf": False}}
    CURVE_BASELINE = "feature-crf"
    TRAIN_DEFAULTS: ClassVar = {
        "patience": 3,
        "optimizer": {"name": "adam", "clip_norm": 5, "decay": 0.3, "min_learning_rate": 1e-4},
    }

    name: Literal["bilstm-crf"] = "bilstm-crf"
    """The tagger."""
    word_vectors: InputPath | None = None
    """A GloVe or word2vec file of frozen word vectors."""
    max_word_vectors: PositiveInt = 400_000
    """How many of the file's first words are used. They are stored in the bundle."""
    encoder: str | None = None
    """A frozen Hugging Face encoder: a name such as `FacebookAI/roberta-base`, or a folder."""
    learn_features: bool | None = None
    """Whether to learn word and character features. By default, only with nothing pretrained."""
    embedding_dim: PositiveInt = 100
    """The size of a learned word vector."""
    character_filters: PositiveInt = 64
    """Filters over a word's characters, for each of the widths 3, 4 and 5."""
    word_dropout: float = Field(0.1, ge=0, lt=1)
    """The share of training tokens whose learned word vector is that of an unknown word."""
    fc1_dim: PositiveInt = 128
    """The size of FC1's output."""
    hidden_dim: PositiveInt = 256
    """The size of the LSTM, in each direction."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """The rate of variational dropout, on the inputs of FC1, the BiLSTM and FC2."""
    crf: bool = True
    """Without the CRF, each token takes its likeliest tag."""

    @property
    def convolution(self) -> Convolution:
        """Over the bytes of each word."""
        return Convolution(32, self.character_filters, (3, 4, 5), tokens=8)

    @property
    def learns_features(self) -> bool:
        return self.learn_features or not (self.word_vectors or self.encoder)

    @field_validator("encoder")
    @classmethod
    def _folder_beside_config(cls, name: str | None, info: ValidationInfo) -> str | None:
        folder = beside_config(Path(name or ""), info)
        return str(folder) if name and folder.is_dir() else name

    @model_validator(mode="after")
    def _has_features(self) -> TaggerSettings:
        if self.learn_features is False and self.learns_features:
            raise ValueError("learn_features is false, so set word_vectors or encoder")
        return self


ModelSettings = MTCNNSettings | TaggerSettings
MODEL_SECTIONS: dict[str, type[ModelSettings]] = {
    "mtcnn": MTCNNSettings,
    "bilstm-crf": TaggerSettings,
}


def section_for(model: Any) -> type[ModelSettings]:
    """The class for a `model` section that is still plain keys and values."""
    name = str(model.get("name", "mtcnn")) if isinstance(model, dict) else "mtcnn"
    if name not in MODEL_SECTIONS:
        choices = " or ".join(MODEL_SECTIONS)
        raise ValueError(f"model.name cannot be '{name}'. It is {choices}")
    return MODEL_SECTIONS[name]
