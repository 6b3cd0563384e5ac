import shutil

import pytest

import hpctl

FULL = {"report.brief": False, "audit.max_auc": 0.99}


def report_on_a_copy(config, run, folder, **overrides):
    copy = shutil.copytree(run, folder / "run")
    return hpctl.run(config, overrides={"output": copy, **FULL, **overrides})


@pytest.fixture(scope="session")
def reported(config, finished, tmp_path_factory):
    """The classifier's study, with the whole report."""
    return report_on_a_copy(config, finished, tmp_path_factory.mktemp("reported"))


@pytest.fixture(scope="session")
def reported_tagger(tagger_config, tagged, every_tagger_arm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported_tagger")
    return report_on_a_copy(tagger_config, tagged, folder, **every_tagger_arm)
