"""Annotation tools' own records, as plain ones: a report's fields, and its list of spans."""

from __future__ import annotations

from typing import Any

from hpctl.data.corpus.formats import BadRecord, LeftOut

_NOT_ANNOTATED = "it has not been annotated"


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _regions(values: object) -> list[dict[str, Any]]:
    """The spans among Label Studio's results, which also hold choices, comments and relations."""
    return [value for value in _objects(values) if "start" in value and "labels" in value]


def _marked(regions: list[dict[str, Any]]) -> set[str]:
    return {str([region.get(key) for key in ("start", "end", "labels")]) for region in regions}


def _label_studio_task(task: dict[str, Any], where: str) -> dict[str, Any] | BadRecord:
    """A task's fields and its annotated spans. Predictions and drafts are passed over."""
    done = [
        annotation
        for annotation in _objects(task.get("annotations") or task.get("completions"))
        if not (annotation.get("was_cancelled") or annotation.get("skipped"))
    ]
    if not done:
        return LeftOut(where, _NOT_ANNOTATED)
    opinions = [
        _regions([result.get("value") for result in _objects(annotation.get("result"))])
        for annotation in [each for each in done if each.get("ground_truth")] or done
    ]
    if any(_marked(opinion) != _marked(opinions[0]) for opinion in opinions):
        return BadRecord(
            where, "the task's annotations differ. Mark one as the ground truth, or keep only one."
        )
    own = {"id": task["id"]} if "id" in task else {}
    return {**own, **task["data"], "spans": opinions[0]}


def plain_record(record: dict[str, Any], where: str) -> dict[str, Any] | BadRecord:
    """Label Studio's JSON or JSON-MIN, or Prodigy's record, unwrapped. Any other, as it is."""
    if isinstance(record.get("data"), dict) and record.keys() & {"annotations", "completions"}:
        return _label_studio_task(record, where)
    if "_input_hash" in record:
        if record.get("answer", "accept") != "accept":
            return LeftOut(where, "its annotator did not accept it")
        return {"spans": [], **record}
    # JSON-MIN names each list after its labelling control, and omits an empty one.
    if regions := [region for value in record.values() for region in _regions(value)]:
        return {**record, "spans": regions}
    if record.keys() >= {"annotator", "annotation_id"}:
        if not record["annotation_id"]:
            return LeftOut(where, _NOT_ANNOTATED)
        return {"spans": [], **record}
    return record
