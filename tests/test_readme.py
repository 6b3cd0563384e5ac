"""The README's commands and code, as they are written there."""

import re
import shlex
from pathlib import Path

import yaml

from tests.ranks import ROOT, as_typed, read_csv, run, write_csv

README = (ROOT / "README.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def commands(program):
    lines = (
        shlex.split(line, comments=True) for each in blocks("sh") for line in each.splitlines()
    )
    return [line[1:] for line in lines if line[0] == program]


def as_a_user_edits(config, reports):
    """With a table of their own, and little patience."""
    write_csv(config.with_name("reports.csv"), reports)
    study = yaml.safe_load(config.read_text())
    study["model"] |= {"embedding_dim": 8, "filters": 8, "bag_dim": 8}
    study["train"]["max_epochs"] = 1
    study["evaluate"]["resamples"] = 20
    config.write_text(yaml.safe_dump(study))


def test_the_commands_and_the_code_run_in_order(cli, reports, capsys):
    write_csv("new.csv", [{"id": row["report_id"], "text": row["text"]} for row in reports[:5]])
    for arguments in commands("hpctl"):
        job = as_typed(cli, arguments)
        if arguments[0] == "init":
            as_a_user_edits(Path(arguments[1]) / "study.yaml", reports)
    assert arguments[0] == "submit" and "#SBATCH" in job.out
    assert len(read_csv("codes.csv")) == 5 and Path("runs/study/search/best.yaml").exists()
    (code,) = blocks("python")
    exec(code, {})
    assert "site_confidence" in capsys.readouterr().out


def test_its_make_targets_extras_and_links_exist():
    """The demo itself runs in another test, from a wheel."""
    plans = {target: run(["make", "-n", target], cwd=ROOT).stdout for (target,) in commands("make")}
    assert "hpctl demo" in plans["demo"] and "pytest" in plans["test"]
    ((_, package),) = commands("pip")
    for extra in package.strip(".[]").split(","):
        assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / (link or page.name)
            assert target.exists(), f"{page.name} links to {link}"
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
            assert not anchor or anchor in slugs, f"{page.name} links to {link}#{anchor}"
