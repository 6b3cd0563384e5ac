"""The text of a report."""

from __future__ import annotations

from hpctl.data.synth import phrases
from hpctl.data.synth.cases import Case, Tumour
from hpctl.data.synth.dice import Dice
from hpctl.data.synth.registries import HouseStyle
from hpctl.data.synth.sites import SITES
from hpctl.data.synth.typos import add_typos

_OTHER_SIDE = {"1": "2", "2": "1"}
# What a template leaves behind when one of its fields is empty.
_GAPS = (("  ", " "), (" ,", ","), (",,", ","), (", .", "."), (",.", "."), (". .", "."))


def write_report(case: Case, position: int, style: HouseStyle, words: int, dice: Dice) -> str:
    """The case's report at ``position``, filled out to somewhere near ``words`` words."""
    history = _history(case.tumour, style, dice)
    diagnosis = _diagnosis(case, position, style, dice)
    header = style.usual(phrases.HEADERS).format(
        name=case.patient.name,
        number=case.patient.record_number,
        date=case.specimen_dates[position].isoformat(),
    )
    spare = words * (0.6 + 0.8 * dice.uniform()) - len(f"{header} {history} {diagnosis}".split())
    bodies = (
        history,
        _filler(phrases.GROSS, 0.6 * spare, dice),
        _filler(phrases.MICROSCOPIC, 0.4 * spare, dice),
        diagnosis,
    )
    headings = style.usual(phrases.HEADINGS)
    sections = [f"{head} {body}" for head, body in zip(headings, bodies, strict=True) if body]
    if style.diagnosis_first:
        sections.insert(0, sections.pop())
    # The header is spared typos and capitals, so that a search for an identifier finds it.
    body = add_typos("\n".join(sections), style.typo_rate, dice)
    return f"{header}\n{body.upper() if style.capitals else body}"


def _history(tumour: Tumour, style: HouseStyle, dice: Dice) -> str:
    place = _place(tumour, style, dice) if dice.chance(0.4) else style.say(tumour.site.names, dice)
    sentences = [style.say(phrases.HISTORIES, dice).format(place)]
    if dice.chance(0.2):
        site = dice.pick(SITES)
        sentences.append(
            style.say(phrases.EARLIER_CANCERS, dice).format(
                tumour=style.say(site.morphologies[0].names, dice), site=style.say(site.names, dice)
            )
        )
    return " ".join(map(_tidy, sentences))


def _diagnosis(case: Case, position: int, style: HouseStyle, dice: Dice) -> str:
    """The finding, then what was ruled out. Labels belong to the case, so a report may omit one."""
    tumour = case.tumour
    # The first report is mostly a biopsy, the second the resection, and the rest review those.
    resected = position == 1 or (position == 0 and dice.chance(0.4))
    procedures = phrases.REVIEWS if position else phrases.BIOPSIES
    vague = dice.chance(0.15 if position > 1 else 0.02)
    graded = tumour.morphology.grading == "graded" and tumour.grade in phrases.GRADES
    sentences = [
        style.say(phrases.DIAGNOSES, dice).format(
            place=_place(tumour, style, dice),
            procedure=style.say(tumour.site.resections if resected else procedures, dice),
            tumour=style.say(phrases.VAGUE_TUMOURS if vague else tumour.morphology.names, dice),
            grade=style.say(phrases.GRADES[tumour.grade], dice)
            if graded and dice.chance(0.93)
            else "",
        ),
        *_ruled_out(tumour, style, dice),
    ]
    if resected and case.stage:
        t, n, m = case.stage
        sentences.append(style.say(phrases.STAGES, dice).format(t=t, n=n, m=m))
    return " ".join(map(_tidy, sentences))


def _ruled_out(tumour: Tumour, style: HouseStyle, dice: Dice) -> list[str]:
    """Sentences that name a wrong label, to mislead a model that only spots keywords."""
    sentences = []
    rival = dice.pick(tumour.site.morphologies)
    # The first of a site is its broadest term, and denying that would deny its subtypes too.
    if dice.chance(0.45) and rival not in (tumour.morphology, tumour.site.morphologies[0]):
        sentences.append(style.say(phrases.NEGATIONS, dice).format(style.say(rival.names, dice)))
    if tumour.laterality in _OTHER_SIDE and dice.chance(0.15):
        side = style.say(phrases.SIDES[_OTHER_SIDE[tumour.laterality]], dice)
        part = f"{side} {style.say(tumour.site.names, dice)}"
        sentences.append(style.say(phrases.BENIGN_PARTS, dice).format(part))
    elsewhere = dice.pick(tumour.site.subsites)
    if dice.chance(0.2) and elsewhere.names and elsewhere != tumour.subsite:
        part = style.say(elsewhere.names, dice)
        sentences.append(style.say(phrases.BENIGN_PARTS, dice).format(part))
    return sentences


def _place(tumour: Tumour, style: HouseStyle, dice: Dice) -> str:
    sides = phrases.SIDES.get(tumour.laterality)
    subsites = tumour.subsite.names
    side = style.say(sides, dice) if sides and dice.chance(0.95) else ""
    site = style.say(tumour.site.names, dice)
    if not subsites or dice.chance(0.08):
        return f"{side} {site}".strip()
    template = style.say(phrases.PLACES, dice)
    return template.format(side=side, site=site, subsite=style.say(subsites, dice)).strip(" ,")


def _filler(sentences: tuple[str, ...], words: float, dice: Dice) -> str:
    chosen = []
    unused: list[str] = []
    # Stopping half a sentence early makes the length right on average.
    while words > 5:
        unused = unused or list(sentences)
        sentence = unused.pop(dice.between(0, len(unused) - 1))
        words -= sentence.count(" ") + 1
        if "{" in sentence:
            sentence = sentence.format(dice.pick("23456"), dice.pick("23456789"))
        chosen.append(sentence)
    return " ".join(chosen)


def _tidy(sentence: str) -> str:
    for gap, closed in _GAPS:
        sentence = sentence.replace(gap, closed)
    sentence = sentence.lstrip()
    return sentence[0].upper() + sentence[1:]
