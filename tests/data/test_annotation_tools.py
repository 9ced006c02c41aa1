"""Predictions, drafts and rejected work become labels only on request."""

import pytest

import tabs
from tabs.errors import InputError
from tests.data.files import entities, lines, table

TEXT = "Mira Holt left Quito"
RIGHT, WRONG = [{"start": 0, "end": 9, "label": "PER"}], [{"start": 15, "end": 20, "label": "ORG"}]
WANTED, UNWANTED = [("Mira Holt", "PER")], [("Quito", "ORG")]


def flat(*responses, **fields):
    """Argilla 2. A response is its spans and its status."""
    values, statuses = ([pair[at] for pair in responses] or None for at in (0, 1))
    return {"text": TEXT, "q.responses": values, "q.responses.status": statuses, "q.suggestion": WRONG} | fields


def nested(status, *values):
    responses = {"q": [{"value": value, "user_id": "u"} for value in values]} if values else {}
    return {"fields": {"text": TEXT}, "suggestions": {"q": {"value": WRONG}}, "responses": responses, "status": status}


def feedback(*responses):
    """Argilla 1's FeedbackDataset, with a list for each part of the spans."""
    by_part = [({part: [span[part] for span in spans] for part in RIGHT[0]}, status) for spans, status in responses]
    given = [{"user_id": "u", "value": value, "status": status} for value, status in by_part]
    return {"text": TEXT, "entities": given, "entities-suggestion": WRONG}


def argilla(status, spans):
    return {"text": TEXT, "tokens": TEXT.split(), "prediction": WRONG, "annotation": spans, "status": status}


def work(spans, **fields):
    return {"result": [{"type": "labels", "value": span | {"labels": [span["label"]]}} for span in spans]} | fields


def task(*annotations, **fields):
    return {"data": {"text": TEXT}, "annotations": annotations, "predictions": [work(WRONG)]} | fields


def prodigy(spans, **fields):
    return {"text": TEXT, "spans": spans, "_input_hash": 1, "_task_hash": 2} | fields


def dataturks(spans, status, evaluation="NONE"):
    labels = [{"label": [span["label"]], "points": [{"start": span["start"], "end": span["end"]}]} for span in spans]
    metadata = {"sec_taken": 3, "status": status, "evaluation": evaluation}
    return {"content": TEXT, "annotation": labels, "metadata": metadata}


NO, YES = {"accepted": False, "created_at": "2024-01-01"}, {"accepted": True, "created_at": "2024-01-02"}
# For each tool: finished records, those that are never read, and those that --keep-unfinished reads.
TOOLS = {
    "Argilla 2": (
        [flat((RIGHT, "submitted")), flat((WRONG, "draft"), (RIGHT, "submitted"), (WRONG, "discarded"))],
        [flat(), flat((WRONG, "discarded"))],
        [flat((WRONG, "draft")), flat((WRONG, None), status="pending")],
    ),
    "Argilla 2, nested": ([nested("completed", RIGHT)], [nested("pending")], [nested("pending", WRONG)]),
    "Argilla's FeedbackDataset": (
        [feedback((RIGHT, "submitted"), (WRONG, "draft"))],
        [feedback(), feedback((WRONG, "discarded"))],
        [feedback((WRONG, "draft"))],
    ),
    "Argilla 1": (
        [argilla("Validated", RIGHT)],
        [argilla("Default", None), argilla("Discarded", WRONG)],
        [argilla("Edited", WRONG), argilla("Default", WRONG)],
    ),
    "Label Studio": (
        [
            task(work(RIGHT), work(WRONG, last_action="rejected"), drafts=[work(WRONG)]),
            task(work(RIGHT, reviews=[YES, NO]), predictions=[7], drafts=[8]),
            task(work(RIGHT, reviews=[NO], last_action="updated"), work(WRONG, last_action="prediction")),
        ],
        [task(), task(work(WRONG, was_cancelled=True)), task(work(WRONG, reviews=[NO]))],
        [task(drafts=[work(WRONG)]), task(work(WRONG, last_action="prediction"))],
    ),
    "Label Studio's storage": (
        [work(RIGHT, task={"data": {"text": TEXT}})],
        [work(WRONG, task={"data": {"text": TEXT}}, model_version="one")],
        [],
    ),
    "Prodigy": (
        [prodigy(RIGHT, answer="accept", _view_id="ner_manual")],
        [prodigy(WRONG, answer="reject"), prodigy(WRONG, answer="ignore", _view_id="ner")],
        [prodigy(WRONG), prodigy(WRONG, answer="accept", _view_id="ner")],
    ),
    "Dataturks": (
        [dataturks(RIGHT, "done"), dataturks(RIGHT, "done", "CORRECT")],
        [dataturks(WRONG, "skipped"), dataturks(WRONG, "deleted"), dataturks(WRONG, "done", "INCORRECT")],
        [dataturks(WRONG, "preTagged"), dataturks(WRONG, "reQueued")],
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_only_finished_work_is_read_and_the_rest_is_counted(saved, tool):
    finished, never, unfinished = TOOLS[tool]
    path = saved(lines(*never, *finished, *unfinished))
    corpus = tabs.read(path)
    assert list(map(entities, corpus)) == [WANTED] * len(finished)
    skipped = {name[:6]: count for name, count in corpus.findings.problems.items() if "skipped" in name}
    assert skipped == {"record": len(never)} | ({"draft ": len(unfinished)} if unfinished else {})
    kept = tabs.read(path, keep_unfinished=True)
    assert list(map(entities, kept)) == [WANTED] * len(finished) + [UNWANTED] * len(unfinished)


@pytest.mark.parametrize("to", ["jsonl", "doccano", "label-studio"])
@pytest.mark.parametrize("tool", TOOLS)
def test_what_was_converted_reads_back(saved, tabs_command, tool, to):
    finished, _, unfinished = TOOLS[tool]
    done = tabs_command("convert", saved(lines(*finished, *unfinished)), "--to", to, "--keep-unfinished")
    assert list(map(entities, tabs.read(saved(done.out)))) == [WANTED] * len(finished) + [UNWANTED] * len(unfinished)


@pytest.mark.parametrize(
    ("content", "column"),
    [
        (lines(flat()), "q.suggestion"),
        (lines(nested("pending")), "suggestions.q.value"),
        (lines(feedback()), "entities-suggestion"),
        (lines(argilla("Default", None)), "prediction"),
        (lines(task()), "predictions"),
        (lines({"data": {"text": TEXT}, "predictions": [work(WRONG)]}), "predictions"),
        (lines({"tokens": TEXT.split(), "predictedTags": ["O", "O", "O", "B-ORG"]}), "predictedTags"),
        (table(["word", "pred"], ["Mira", "O"], ["Quito", "B-ORG"]), "pred"),
        (table(["text", "y_pred"], [TEXT, "O O O B-ORG"]), "y_pred"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_predictions_are_read_only_by_their_name(saved, content, column):
    with pytest.raises(InputError, match=f"a model's predictions.*--tag-column {column}"):
        tabs.read(saved(content))
    assert list(map(entities, tabs.read(saved(content), tag_column=column))) == [UNWANTED]


@pytest.mark.parametrize("names", [("label", "prediction"), ("x", "predicted_ner"), ("y_true", "tags"), ("gold", "x")])
def test_labels_win_over_predictions_in_any_order(saved, names):
    tags = dict(zip(names, (["B-PER", "I-PER", "O", "O"], ["O", "O", "O", "B-ORG"]), strict=True))
    for own in (tags, dict(reversed(tags.items()))):
        by_word = table(["word", *own], *zip(TEXT.split(), *own.values(), strict=True))
        by_sentence = table(["text", *own], [TEXT, *map(" ".join, own.values())])
        for content in (by_word, by_sentence, lines({"tokens": TEXT.split()} | own)):
            assert list(map(entities, tabs.read(saved(content)))) == [WANTED], content


def test_responses_that_differ(saved):
    corpus = tabs.read(saved(lines(flat((WRONG, "submitted"), (RIGHT, "submitted")))))
    assert (entities(corpus[0]), corpus.findings.problems.total()) == (WANTED, 1)
    with pytest.raises(InputError, match="corpus:1: its responses differ, and none says whether it was submitted"):
        tabs.read(saved(lines(nested("completed", RIGHT, WRONG))))


def test_a_submitted_response_without_spans_has_no_entities(saved):
    path = saved(lines(flat(([], "submitted")), flat((RIGHT, "submitted"))))
    assert list(map(entities, tabs.read(path))) == [[], WANTED]


def test_argilla_as_csv_and_as_parquet(saved, tmp_path):
    import datasets

    records = [flat((RIGHT, "submitted")), flat(), flat((WRONG, "discarded"))]
    datasets.Dataset.from_list(records).to_parquet(tmp_path / "records")
    as_csv = table(records[0], *(record.values() for record in records))
    for path in (tmp_path / "records", saved(as_csv)):
        assert list(map(entities, tabs.read(path))) == [WANTED]


@pytest.mark.parametrize("name", ["modelPrediction", "nerPred", "pre_annotations", "model_output"])
def test_predictions_under_other_names_are_no_labels(saved, name):
    with pytest.raises(InputError, match=f"pass --tag-column {name}"):
        tabs.read(saved(lines({"text": TEXT, name: WRONG})))
    assert entities(tabs.read(saved(lines({"text": TEXT, name: WRONG})), tag_column=name)[0]) == UNWANTED
    assert entities(tabs.read(saved(lines({"text": TEXT, "label": RIGHT, name: WRONG})))[0]) == WANTED


def test_records_in_a_list_of_predictions_get_a_warning(saved, caplog):
    tabs.read(saved(lines({"predictions": [{"text": TEXT, "label": WRONG}]})))
    assert "under predictions, so a model may have labelled them" in caplog.text
