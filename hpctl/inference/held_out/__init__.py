"""Using a trained model on a study's validation and test shards."""

from __future__ import annotations

from hpctl.config.schema import Config
from hpctl.inference.held_out.base import HeldOut
from hpctl.inference.held_out.codes import HeldOutCodes
from hpctl.inference.held_out.spans import HeldOutSpans
from hpctl.models.text_encoder import TextEncoder


def held_out_for(config: Config, encoder: TextEncoder) -> HeldOut:
    return (HeldOutCodes if config.classifies else HeldOutSpans)(config, encoder)
