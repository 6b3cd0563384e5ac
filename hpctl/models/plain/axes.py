"""Which weights of a module belong to words, and which to labels.

The module is built again with more of each, to see which axes grow.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hpctl.models.base import AxisNames, Shapes, Terms

ShapesFor = Callable[[int, list[int]], Shapes]  # given the words, and each task's classes


def _named_axes(
    shape: Sequence[int], grown: Sequence[int], names: dict[tuple[int, int], Sequence[object]]
) -> list[Sequence[object]] | None:
    """What each axis of a weight stands for, or None if one grew in no known way.

    ``names`` go by an axis's size before and after.
    """
    if len(shape) != len(grown):
        return None
    axes = [
        range(before) if before == after else names.get((before, after))
        for before, after in zip(shape, grown, strict=True)
    ]
    return None if None in axes else axes  # type: ignore[return-value]


class Axes:
    """The weights that grow with words and with labels, and what their axes stand for."""

    def __init__(self, shapes: Shapes, shapes_for: ShapesFor, terms: Terms) -> None:
        words = terms.vocabulary.words
        classes = [len(labels) for labels in terms.labels.values()]
        # Each task grows by another number, so that their axes can be told apart.
        more = [count + 1 + task for task, count in enumerate(classes)]
        with_words = shapes_for(len(words) + 1, classes)
        with_labels = shapes_for(len(words), more)
        self.of_words = {name for name in shapes if with_words.get(name) != shapes[name]}
        self.of_labels = {name for name in shapes if with_labels.get(name) != shapes[name]}

        tasks = [[(task, label) for label in labels] for task, labels in terms.labels.items()]
        label_axes: dict[tuple[int, int], Sequence[object]] = {
            (len(labels), grown): labels for labels, grown in zip(tasks, more, strict=True)
        }
        label_axes[sum(classes), sum(more)] = [label for labels in tasks for label in labels]
        word_axes: dict[tuple[int, int], Sequence[object]] = {(len(words), len(words) + 1): words}

        # Only for weights whose every axis is understood.
        self.names: AxisNames = {}
        self.word_axis: dict[str, int] = {}
        for name in self.of_words | self.of_labels:
            by_word = _named_axes(shapes[name], with_words.get(name, ()), word_axes)
            by_label = _named_axes(shapes[name], with_labels.get(name, ()), label_axes)
            if by_word is None or by_label is None:
                continue
            pairs = zip(by_word, by_label, strict=True)
            self.names[name] = [word if word is words else label for word, label in pairs]
            places = [place for place, axis in enumerate(by_word) if axis is words]
            if len(places) == 1:
                self.word_axis[name] = places[0]
