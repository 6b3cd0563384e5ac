import shutil

import pytest

import hpctl

FULL = {"report.brief": False, "audit.max_auc": 0.99}


def report_on_a_copy(once, name, config, run, **overrides):
    def report(folder):
        copy = shutil.copytree(run, folder / "run")
        hpctl.run(config, overrides={"output": copy, **FULL, **overrides})

    return once(name, report) / "run"


@pytest.fixture(scope="session")
def reported(once, config, finished):
    """The classifier's study, with the whole report."""
    return report_on_a_copy(once, "reported", config, finished)


@pytest.fixture(scope="session")
def reported_tagger(once, tagger_config, tagged, every_tagger_arm):
    return report_on_a_copy(once, "reported_tagger", tagger_config, tagged, **every_tagger_arm)
