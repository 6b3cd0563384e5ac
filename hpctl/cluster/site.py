"""A site: how one cluster takes a job. Built in, or the user's own YAML."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from hpctl.cluster.durations import parse_duration
from hpctl.config.load import read_tree, validated
from hpctl.config.section import Section, at_home
from hpctl.errors import UserError, did_you_mean

_BUILT_IN = Path(__file__).with_name("sites")


def _name(text: str) -> str:
    """No quoting is understood by all three schedulers, so what would need any is refused."""
    if not re.fullmatch(r"\w[\w.@:/+-]*", text, re.ASCII):
        raise ValueError(
            "use only letters, digits and _ . @ : / + -, and start with a letter or digit"
        )
    return text


def _line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("give one line of text")
    return text


Name = Annotated[str, AfterValidator(_name)]
Line = Annotated[str, AfterValidator(_line)]
Duration = Annotated[int, BeforeValidator(parse_duration)]


class _SiteSection(Section):
    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, tree: Any) -> Any:
        for key in tree if isinstance(tree, dict) else []:
            if key not in cls.model_fields:
                hint = did_you_mean(key, cls.model_fields)
                known = f" Known here: {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key}.{hint}{known}")
        return tree


class Limit(_SiteSection):
    """What a queue allows jobs of one range of sizes."""

    min_nodes: PositiveInt = 1
    max_nodes: PositiveInt | None = None
    min_time: Duration | None = None
    max_time: Duration | None = None
    one_job: bool = False

    def takes_nodes(self, nodes: int) -> bool:
        return self.min_nodes <= nodes <= (self.max_nodes or nodes)

    def takes_time(self, seconds: int) -> bool:
        return (self.min_time or 0) <= seconds <= (self.max_time or seconds)


class Site(_SiteSection):
    """docs/clusters.md describes the keys."""

    scheduler: Literal["slurm", "pbs", "lsf"]
    launcher: Line
    account: Name | None = None
    queue: Name | None = None
    queues: dict[Name, Annotated[list[Limit], Field(min_length=1)]] = Field({})
    queue_is_qos: bool = False
    time: Duration = 3600
    margin: Duration | None = None
    requeues: int = Field(5, ge=0, le=1000)
    whole_nodes: bool = False
    ranks_per_node: PositiveInt | None = None
    cores_per_rank: PositiveInt | None = None
    gpus: Literal["cuda", "rocm", "xpu"] | None = None
    needs_account: bool = False
    takes_patient_data: bool = True
    directives: list[Line] = Field([])
    setup: list[Line] = Field([])
    rank_setup: list[Line] = Field([])


def site_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.yaml"))


def _tree(path: Path) -> dict[str, Any]:
    """Directives and setup lines are added to those of the base. Other keys replace its own."""
    tree = read_tree(path, {})
    if "base" not in tree:
        return tree
    name = str(tree.pop("base"))
    if name not in site_names():
        raise UserError(f"{path}: base cannot be '{name}'. {_choices(name)}")
    base = _tree(_BUILT_IN / f"{name}.yaml")
    added = {
        key: [*base.get(key, []), *tree[key]]
        for key in ("directives", "setup", "rank_setup")
        if isinstance(tree.get(key), list)
    }
    return {**base, **tree, **added}


def _choices(name: str) -> str:
    return f"The built-in sites are {', '.join(site_names())}.{did_you_mean(name, site_names())}"


def load_site(name: str, changes: Mapping[str, object] | None = None) -> Site:
    """``name`` is a built-in site or a file. ``changes`` are from the options of the same names."""
    path = _BUILT_IN / f"{name}.yaml" if name in site_names() else at_home(Path(name))
    if not path.is_file():
        raise UserError(f"--site {name} is no site and no file. {_choices(name)}")
    tree = _tree(path)
    site = validated(Site, tree, str(path))
    for key, value in (changes or {}).items():
        if value is not None:
            tree[key] = value
            site = validated(Site, tree, f"--{key}")
    return site
