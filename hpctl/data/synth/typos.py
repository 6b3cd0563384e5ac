"""Slips of the keyboard."""

from __future__ import annotations

from hpctl.data.synth.dice import Dice


def add_typos(text: str, rate: float, dice: Dice) -> str:
    """Try a typo on about ``rate`` of the words. The number of words stays the same."""
    words = text.split(" ")
    for _ in range(int(len(words) * rate + dice.uniform())):
        place = dice.between(0, len(words) - 1)
        words[place] = misspell(words[place], dice)
    return " ".join(words)


def misspell(word: str, dice: Dice) -> str:
    """Drop, double or swap a letter. Short words, numbers and codes such as pT3 are spared."""
    letters = word.rstrip(".,:;")
    if len(letters) < 5 or not letters.isalpha():
        return word
    place = dice.between(1, len(letters) - 2)
    first, second = word[place], word[place + 1]
    slip = dice.pick((second, first + first + second, second + first))
    return word[:place] + slip + word[place + 2 :]
