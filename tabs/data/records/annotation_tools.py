"""How annotation tools mark what people finished, as against predictions, drafts and rejected work."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from tabs.data.clues import names_predictions, only_predictions, text_field
from tabs.data.corpus import Task
from tabs.data.records.record import Record, as_rows, fields_of
from tabs.data.source import Source
from tabs.data.text.char_spans import UNLABELLED

TASK_TEXT, TASK_SPANS = "tabs_text", "tabs_spans"  # names that no field of a task's own data has
TASK_WORK = ("annotations", "completions", "predictions", "drafts")
_UNFINISHED = "draft or unconfirmed record, skipped (--keep-unfinished)"


def labelled(records: list[Record], key: str, source: Source, has_spans: bool) -> Iterator[Record]:
    """Yields the records whose field `key` has finished labels, and counts the others."""
    takes_unfinished = source.options.keep_unfinished or names_predictions(key)
    for record in records:
        is_blank = record.get(key) is None or (isinstance(record[key], str) and not record[key].strip())
        # Prodigy and Label Studio leave the spans out where somebody looked and found nothing.
        was_seen = record.get("answer") == "accept" or record.get("annotation_id") not in ("", None)
        if is_rejected(record) or (is_blank and not (has_spans and was_seen)):
            source.count(UNLABELLED, record.line)
        elif not takes_unfinished and (key in record.drafts or _is_unfinished(record)):
            source.count(_UNFINISHED, record.line)
        else:
            yield record


def is_rejected(work: dict[str, Any]) -> bool:
    """`work` is a record, one person's labels for it, or one span."""
    dataturks = (work.get("metadata.status"), work.get("metadata.evaluation")) if "annotation" in work else ()
    return (
        work.get("answer") in ("reject", "ignore")  # Prodigy
        or work.get("status") in ("Discarded", "discarded")  # Argilla
        or work.get("last_action") in ("rejected", "skipped")  # Label Studio
        or True in (work.get("was_cancelled"), work.get("skipped"))
        or any(mark in ("skipped", "deleted", "INCORRECT") for mark in dataturks)
    )


def _is_unfinished(record: Record) -> bool:
    if record.get("annotation") is not None:  # Argilla 1, or Dataturks
        is_open = "metadata.sec_taken" in record and record.get("metadata.status") != "done"
        return is_open or record.get("status") in ("Default", "Edited")
    is_prodigy = "_input_hash" in record and isinstance(record.get("spans"), list)
    # A yes to one suggested span says nothing about the other words.
    return is_prodigy and ("answer" not in record or (record.get("_view_id") == "ner" and len(record["spans"]) == 1))


def settle_responses(records: list[Record], source: Source) -> None:
    """Argilla has a response from each user to each question. Replaces them by the spans of the one that counts."""
    for key in (fields := fields_of(records)):
        if f"{key}.status" in fields or f"{key}-suggestion" in fields or "responses" in key.split("."):
            responses = [_responses(record, key) for record in records]
            if any(isinstance(one.get("value"), list | dict) for own in responses for one in own):
                for record, own in zip(records, responses, strict=True):
                    record[key] = _best_response(record, key, own, source)


def _responses(record: Record, key: str) -> list[dict[str, Any]]:
    given, statuses = record.get(key), record.get(f"{key}.status")
    if key.endswith(".responses") and isinstance(given, list):
        pairs = zip_longest(given, statuses if isinstance(statuses, list) else ())
        return [{"value": value, "status": status} for value, status in pairs]
    given = as_rows(given) if isinstance(given, dict) else given
    return [one for one in given if isinstance(one, dict) and "user_id" in one] if isinstance(given, list) else []


def _best_response(record: Record, key: str, responses: list[dict[str, Any]], source: Source) -> Any:
    kept = [one for one in responses if not is_rejected(one) and one.get("value") is not None]
    # The nested export has no status but the record's.
    unsaid = "draft" if record.get("status") == "pending" else "submitted"
    submitted = [one for one in kept if (one.get("status") or unsaid) == "submitted"]
    record.drafts |= set() if submitted else {key}
    if source.options.needs_tags and any(one["value"] != submitted[-1]["value"] for one in submitted):
        if not submitted[-1].get("status"):
            cause = "its responses differ, and none says whether it was submitted; export them with flatten=True"
            raise source.error(record.line, cause)
        source.count("record with responses that differ, of which the last was used", record.line)
    return (submitted or kept)[-1]["value"] if kept else None


def is_task(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and not isinstance(record.get("text"), str)


def from_tasks(tasks: list[Record], source: Source) -> list[Record]:
    """Turns Label Studio's tasks into records with the fields TASK_TEXT and TASK_SPANS."""
    source.findings.layers = {key: None for key in TASK_WORK[:3] if any(task.get(key) for task in tasks)}
    asked = source.options.tag_column
    if source.options.needs_tags and list(source.findings.layers) == ["predictions"] != [asked]:
        raise source.error(tasks[0].line, only_predictions("predictions"))
    records = [_from_task(task, asked, source) for task in tasks]
    names = next((record.task.names for record in records if record.task and record.task.names), None)
    for record in records:  # a task that nobody has labelled does not show its project's names
        record.task = record.task and record.task._replace(names=record.task.names or names)
    return records


def _from_task(task: Record, asked: str | None, source: Source) -> Record:
    """`asked` is a kind of work, such as predictions, or else the name of the project's labels."""
    kind = asked if asked in TASK_WORK else "completions" if "completions" in task else "annotations"
    finished = [one for one in _objects(task, kind, task.line, source) if _stands(one, task.line, source)]
    # In input to be tagged, a prediction too shows the project's names.
    spare = "drafts" if source.options.needs_tags else "predictions"
    made = finished or ([] if kind == "predictions" else _objects(task, spare, task.line, source))
    made.sort(key=lambda one: (one.get("last_action") != "prediction", one.get("ground_truth") is True))
    results = _objects(made[-1], "result", task.line, source) if made else []
    regions = [result for result in results if str(result.get("type", "labels")).strip() == "labels"]
    regions = [region for region in regions if asked in (None, kind, region.get("from_name"))]
    names = next(((one["from_name"], one["to_name"]) for one in regions if {"from_name", "to_name"} <= set(one)), None)
    if source.options.needs_tags:
        source.count("task annotated more than once, whose ground truth or last was used", task.line, len(made) > 1)
        source.count("result that is no span of text with a label, left out", task.line, len(results) - len(regions))

    data = task["data"] if isinstance(task.get("data"), dict) else {}
    texts = [key for key, value in data.items() if isinstance(value, str)]
    text = text_field(data, source.options.word_column or (names and str(names[1])))
    if text is None and len(texts) != 1:
        cause = f"which of the fields {texts!r:.80} is the text? Name it with --word-column"
        raise source.error(task.line, cause if texts else "this task's data has no text")
    text, own = text or texts[0], {key: task[key] for key in ("id", "meta") if task.get(key) not in (None, {})}
    others = {key: value for key, value in data.items() if key != text and (key, value) not in own.items()}
    values = (region.get("value") for region in regions)
    spans: list[Any] = [{"labels": []} | value if isinstance(value, dict) else value for value in values]
    record = Record({TASK_TEXT: data[text], TASK_SPANS: spans if made else None}, task.line, task=Task(data, names))
    record.own = own | {f"data_{key}" if key in own else key: value for key, value in others.items()}
    record.drafts = {TASK_SPANS} if not finished or made[-1].get("last_action") == "prediction" else set()
    return record


def _stands(annotation: dict[str, Any], line: int, source: Source) -> bool:
    """Whether it was not rejected. A review no longer counts once the annotation has been updated."""
    reviews = sorted(_objects(annotation, "reviews", line, source), key=lambda one: str(one.get("created_at")))
    was_refused = bool(reviews) and reviews[-1].get("accepted") is False
    is_mended = annotation.get("last_action") in ("updated", "accepted", "fixed_and_accepted")
    return not is_rejected(annotation) and (is_mended or not was_refused)


def _objects(owner: dict[str, Any], key: str, line: int, source: Source) -> list[dict[str, Any]]:
    """The objects listed under `key`. Some exports list only their ids, which are left out."""
    value = owner.get(key) or []
    if not (isinstance(value, list) and all(isinstance(part, dict | int) for part in value)):
        raise source.error(line, f"a task's {key} must be a list of objects, not {value!r:.60}")
    return [part for part in value if isinstance(part, dict)]
