"""Invented patients."""

from __future__ import annotations

from dataclasses import dataclass

from hpctl.data.synth.dice import Dice

# A public word list holds these too, so filtering a vocabulary by one cannot remove them.
WORD_SURNAMES = ("Colon", "Brown", "White", "Gray", "Green", "Small", "Long", "Marsh", "Head")

_OPENINGS = ("b", "br", "d", "dr", "f", "g", "k", "kr", "l", "m", "n", "p", "s", "th", "v", "z")
_VOWELS = ("a", "e", "i", "o", "u", "ae", "ou", "y")
_GIVEN_ENDINGS = ("lix", "neth", "vra", "dru", "ska", "mek", "wyl", "zor")
_SURNAME_ENDINGS = ("vosk", "drel", "quist", "mox", "thorp", "zek", "lund", "wick", "garn")


@dataclass(frozen=True)
class Patient:
    name: str
    record_number: str


def draw_patient(dice: Dice, case: int) -> Patient:
    """A patient whose record number no other of the first 90 million cases has.

    The given name is always invented, so an ordinary surname never completes an ordinary name.
    """
    given = _invent(dice, _GIVEN_ENDINGS)
    surname = dice.pick(WORD_SURNAMES) if dice.chance(0.06) else _invent(dice, _SURNAME_ENDINGS)
    # The factor is coprime to the modulus, which scatters the numbers without repeating one.
    number = 10_000_000 + (case + 1) * 55_623_059 % 90_000_000
    return Patient(f"{given} {surname}", f"MR{number}")


def _invent(dice: Dice, endings: tuple[str, ...]) -> str:
    stem = "".join(dice.pick(_OPENINGS) + dice.pick(_VOWELS) for _ in range(2))
    return (stem + dice.pick(endings)).capitalize()
