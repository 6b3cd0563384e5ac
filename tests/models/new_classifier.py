"""All that a new built-in classifier takes, besides its line in the registry."""

from typing import Literal

from hpctl.models.plain.model import PlainSettings
from hpctl.models.plain.spec import plain_spec
from tests.models.nets import Bag


class BagSettings(PlainSettings):
    name: Literal["bag"] = "bag"
    """A bag of words."""
    width: int = 8
    """The size of a word's vector."""

    def network(self, words, classes):
        return Bag(words, classes, self.width)


SPEC = plain_spec(BagSettings)
