"""Building a public word list with counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpctl.data.text.tokens import tokenise
from hpctl.decoding import open_text
from hpctl.errors import UserError
from hpctl.inputs import check_outputs, protecting
from hpctl.storage import write_text

_LONGEST_WORD = 40


def _files(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        yield source
        return
    for path in sorted(source.rglob("*")):
        if path.is_file() and not any(part[0] == "." for part in path.relative_to(source).parts):
            yield path


def write_word_list(sources: Sequence[Path], out: Path) -> int:
    """Count the words of these files and folders as a model reads them. Returns how many differ."""
    counts: Counter[str] = Counter()
    with protecting(*sources):
        check_outputs(out)
        for path in (path for source in sources for path in _files(source)):
            with open_text(path) as file:
                for line in file:
                    if "\0" in line:
                        raise UserError(f"{path} is not text. Save it as plain text or CSV.")
                    counts.update(tokenise(line))
        # Whatever has a digit could be someone's number. A fixed rule admits the staging codes.
        words = [word for word in counts if word.isalpha() and len(word) <= _LONGEST_WORD]
        if not words:
            raise UserError("The sources hold no words. Give public text, or tables of codes.")
        words.sort(key=lambda word: (-counts[word], word))
        write_text(out, "".join(f"{word}\t{counts[word]}\n" for word in words))
    return len(words)
