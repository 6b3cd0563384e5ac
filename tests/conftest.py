import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import settings

import hpctl
from hpctl.cli import main
from hpctl.corpus.annotated import write_brat
from hpctl.corpus.synth import generate_colorectal, generate_reports
from hpctl.text.tokens import tokenise
from tests.ranks import skip_outside_ci, write_csv

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reports():
    return list(generate_reports(400, words=60))


@pytest.fixture(scope="session")
def config(tmp_path_factory, reports):
    """A small study of four uneven registries."""
    folder = tmp_path_factory.mktemp("corpus")
    write_csv(folder / "reports.csv", reports)
    words = {word for row in reports for word in tokenise(row["text"]) if word.isalpha()}
    names = {word for row in reports for word in tokenise(row["patient_name"])}
    (folder / "words.txt").write_text("\n".join(sorted(words - names)))
    study = {
        "data": {
            "reports": "reports.csv",
            "columns": {"id": "report_id", "case": "case_id", "registry": "registry"},
            "tasks": ["site", "histology", "grade"],
        },
        "vocabulary": {"public": "words.txt", "min_cases": 3, "min_reports": 2},
        "model": {"embedding_dim": 12, "filters": 20},
        "train": {"batch_size": 16, "max_epochs": 3, "threads": 1, "device": "cpu"},
        "evaluate": {"resamples": 50},
        "report": {"brief": True},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study))
    return folder / "study.yaml"


@pytest.fixture(scope="session")
def finished(config, tmp_path_factory):
    """That study's seven arms, run on one rank."""
    return hpctl.run(config, overrides={"output": tmp_path_factory.mktemp("finished") / "run"})


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """The command line, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["hpctl", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code or 0, out=out, err=err)

    return call


@pytest.fixture(scope="session")
def horovod():
    if not find_spec("horovod"):
        skip_outside_ci("Horovod is not installed")


@pytest.fixture(scope="session")
def hospitals():
    """Two hospitals' reports with spans, by hospital and split."""
    corpus = {}
    for name, training in (("large", 40), ("small", 20)):
        reports = list(generate_colorectal(name, training + 16))
        corpus[name] = {
            "train": reports[:training],
            "val": reports[training:-10],
            "test": reports[-10:],
        }
    return corpus


@pytest.fixture(scope="session")
def tagger_config(tmp_path_factory, hospitals):
    folder = tmp_path_factory.mktemp("hospitals")
    for name, splits in hospitals.items():
        for split, reports in splits.items():
            for report in reports:
                write_brat(folder / name / split, report.id, report.text, report.spans)
    files = {
        name: {split: f"{name}/{split}" for split in splits} for name, splits in hospitals.items()
    }
    sizes = {"embedding_dim": 12, "character_filters": 8, "fc1_dim": 24, "hidden_dim": 16}
    study = {
        "data": {"format": "brat", "registries": files},
        "vocabulary": {"min_reports": 2, "min_cases": 3},
        "model": {"name": "bilstm-crf", **sizes},
        "train": {
            "max_epochs": 5,
            "threads": 1,
            "device": "cpu",
            "optimizer": {"learning_rate": 0.02},
        },
        "study": {"arms": ["single"]},
        "evaluate": {"resamples": 20},
        "report": {"brief": True},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study))
    return folder / "study.yaml"


@pytest.fixture(scope="session")
def every_tagger_arm():
    arms = [
        "single",
        "drop-embeddings",
        "cyclic-corpus",
        "dictionary",
        "svm",
        "feature-crf",
        "bilstm",
    ]
    transfer = {
        "source": "large",
        "target": "small",
        "layers": ["fc1", "crf"],
        "percents": [40, 100],
    }
    return {"study": {"arms": arms, "matrix": True, "transfer": transfer}}


@pytest.fixture(scope="session")
def tagged(tagger_config, every_tagger_arm, tmp_path_factory):
    """The tagger's arms and experiments, run on one rank."""
    return hpctl.run(
        tagger_config,
        overrides={"output": tmp_path_factory.mktemp("tagged") / "run", **every_tagger_arm},
    )
