import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import settings

import hpctl
from hpctl.cli import main
from hpctl.corpus.synth import generate_reports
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
