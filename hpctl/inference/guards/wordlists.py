"""The words that the guards look for: English ones, of which a registry can replace any list."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator

from hpctl.config.load import validated
from hpctl.config.section import Section
from hpctl.decoding import open_text
from hpctl.errors import UserError

ENGLISH = Path(__file__).with_name("english.yaml")


def _entries(given: object) -> object:
    if not isinstance(given, str):
        return given
    return [entry.strip() for entry in given.split(",") if entry.strip()]


Entries = Annotated[list[str], BeforeValidator(_entries)]


class Place(Section):
    terms: Entries
    places: Entries
    unless: Entries = []  # noqa: RUF012


class WordLists(Section):
    """english.yaml says what each list is for."""

    reportable: Entries
    vague: Entries
    benign: Entries
    prose: Entries
    findings: Entries
    only_in: list[Place]
    never_in: list[Place]
    ignored: Entries
    denials: Entries
    doubts: Entries
    ambiguous: Entries
    cytology: Entries
    afterwards: Entries
    links: Entries
    ends: Entries
    history: Entries
    procedures: Entries
    headings: Entries
    report_headings: Entries
    laboratory_words: Entries
    pathology_words: Entries
    other_words: Entries


def _read(path: Path) -> dict[str, Any]:
    try:
        with open_text(path) as file:
            tree = yaml.load(file, yaml.BaseLoader)  # to which `no` is a word, and not False
    except (yaml.YAMLError, RecursionError):
        tree = None
    if not isinstance(tree, dict):
        raise UserError(
            f"{path} is not a YAML file of word lists. Write it like {ENGLISH}, and put quotes "
            "round a list that starts with a mark such as *."
        )
    return tree


@cache
def _english() -> dict[str, Any]:
    return _read(ENGLISH)


def word_lists(own: Mapping[str, Any], called: object = "The bundle's terms") -> WordLists:
    return validated(WordLists, {**_english(), **own}, str(called))


def read_own_lists(path: Path | None) -> dict[str, Any]:
    """The lists that a registry's file replaces, once they are checked."""
    if not path:
        return {}
    own = _read(path)
    return word_lists(own, path).model_dump(include=set(own))
