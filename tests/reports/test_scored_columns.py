"""Gold tags are never scored against themselves while a file has other tags that could be the predictions."""

import io
import json
import sys
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from seqeval import metrics

import tabs
from tabs.data import schemes
from tests.data.files import lines, table

WORDS = [["Mira", "Holt", "left", "Quito"], ["We", "saw", "Lima", "then"]]
GOLD = [["B-PER", "I-PER", "O", "B-LOC"], ["O", "O", "B-LOC", "O"]]
GUESS = [["B-PER", "I-PER", "O", "O"], ["O", "O", "O", "O"]]
NOTHING = [["O"] * 4] * 2
POS = [["NNP", "NNP", "VBD", "NNP"], ["PRP", "VBD", "NNP", "RB"]]
CHUNKS = [["B-NP", "I-NP", "B-VP", "B-NP"], ["B-NP", "B-VP", "B-NP", "B-ADVP"]]


def by_word(columns):
    return [list(zip(*own, strict=True)) for own in zip(WORDS, *columns.values(), strict=True)]


def conll(columns, header=""):
    return header + "".join("".join(" ".join(row) + "\n" for row in rows) + "\n" for rows in by_word(columns))


def records(columns):
    return [{"tokens": words} | {name: own[at] for name, own in columns.items()} for at, words in enumerate(WORDS)]


def as_spans(words, tags):
    starts = [len(" ".join([*words[:at], ""])) for at in range(len(words) + 1)]
    return [[starts[start], starts[end] - 1, kind] for kind, start, end in schemes.spans(tags)]


def span_records(columns):
    marked = {name: own for name, own in columns.items() if own not in (POS, CHUNKS)}
    return [
        {"text": " ".join(words)} | {name: as_spans(words, own[at]) for name, own in marked.items()}
        for at, words in enumerate(WORDS)
    ]


def tabbed(columns, header):
    return header + conll(columns).replace(" ", "\t")


def ragged(columns, before):
    """Each word has its own number of features, which follow so many columns of tags."""
    return "".join(
        "".join(
            "\t".join([*row[: 1 + before], *["sg"] * (1 + at), *row[1 + before :]]) + "\n"
            for at, row in enumerate(rows)
        )
        + "\n"
        for rows in by_word({name: own for name, own in columns.items() if own is not POS})
    )


def webanno(columns):
    """A layer for each column. Its name for parts of speech is POS."""
    columns = {"POS" if own is POS else name: own for name, own in columns.items() if own is not CHUNKS}
    text = "#FORMAT=WebAnno TSV 3.3\n" + "".join(f"#T_SP=webanno.custom.{name}|value\n" for name in columns)
    for number, words in enumerate(WORDS):
        cells = [["_"] * len(words) if name != "POS" else own[number] for name, own in columns.items()]
        for layer, own in zip(cells, columns.values(), strict=True):
            for kind, start, end in schemes.spans(own[number]) if own is not POS else ():
                layer[start:end] = [f"{kind}[{start + 1}]"] * (end - start)
        rows = ([f"{number + 1}-{at + 1}", "0-1", *row] for at, row in enumerate(zip(words, *cells, strict=True)))
        text += f"\n#Text={' '.join(words)}\n" + "".join("\t".join(row) + "\n" for row in rows)
    return text


def conllu(misc, **added):
    """`misc` has the keys of MISC. Added columns make it CoNLL-U Plus."""
    text = f"# global.columns = ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC {' '.join(added)}\n"
    for number, words in enumerate(WORDS):
        for at, word in enumerate(words):
            pairs = "|".join(["SpaceAfter=No", *(f"{key}={own[number][at]}" for key, own in misc.items())])
            cells = [str(at + 1), word, word, POS[number][at], *"__0__", pairs]
            text += "\t".join(cells + [own[number][at] for own in added.values()]) + "\n"
        text += "\n"
    return text


def in_brackets(tags):
    cells = ["*"] * len(tags)
    for kind, start, end in schemes.spans(tags):
        cells[start] = f"({kind}*"
        cells[end - 1] += ")"
    return cells


def ontonotes(*added):
    """Only the first sentence has a predicate, and so a column for its arguments."""
    text = "#begin document (d); part 000\n"
    for number, words in enumerate(WORDS):
        arguments = [["(ARG0*", "*)", "(V*)", "(ARG1*)"]] * (number == 0)
        layers = [in_brackets(GOLD[number]), *arguments, "----", *(in_brackets(own[number]) for own in added)]
        for at, (word, *cells) in enumerate(zip(words, *layers, strict=True)):
            text += " ".join(["d", "0", str(at), word, POS[number][at], "(S(NP*", *"----", *cells]) + "\n"
        text += "\n"
    return text


LAYOUTS = {
    "webanno": webanno,
    "conll": conll,
    "ragged before the tags": lambda columns: ragged(columns, 0),
    "ragged between the tags": lambda columns: ragged(columns, 1),
    "conll with a header": lambda columns: conll(columns, " ".join(["word", *columns]) + "\n"),
    "a word a row": lambda columns: table(
        ["sentence_id", "word", *columns], *([at, *row] for at, rows in enumerate(by_word(columns)) for row in rows)
    ),
    "a sentence a row": lambda columns: table(
        ["text", *columns], *(map(" ".join, record.values()) for record in records(columns))
    ),
    "lists in cells": lambda columns: table(["tokens", *columns], *(record.values() for record in records(columns))),
    "lists": lambda columns: lines(*records(columns)),
    "spans": lambda columns: lines(*span_records(columns)),
}
GOLD_NAMES, NEUTRAL_NAMES = (
    ["gold", "y_true", "true_labels"],
    ["label", "labels", "tags", "ner", "entities", "a", "out"],
)
PREDICTED_NAMES = ["pred", "predictions", "predicted_tags", "y_pred"]
any_name = st.sampled_from(GOLD_NAMES + NEUTRAL_NAMES + PREDICTED_NAMES)
guesses = st.sampled_from([GOLD, GUESS, NOTHING]) | st.lists(
    st.lists(st.sampled_from(["O", "O", "B-PER", "I-PER", "B-LOC", "B-ORG"]), min_size=4, max_size=4),
    min_size=2,
    max_size=2,
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("columns")

    def save(name, content):
        (folder / name).write_text(content)
        return folder / name

    return save


def rates(scores):
    return [scores["precision"], scores["recall"]]


def true_rates(guess):
    return pytest.approx(
        [rate(GOLD, guess, zero_division=0) for rate in (metrics.precision_score, metrics.recall_score)]
    )


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=60)
@given(guesses, st.lists(any_name, min_size=2, max_size=2, unique=True), st.permutations(range(4)), st.integers(2, 4))
@example(NOTHING, ["label", "out"], [0, 1, 2, 3], 2)
@example(NOTHING, ["pred", "gold"], [0, 1, 2, 3], 2)
def test_the_predictions_score_or_a_refusal_whatever_the_names_and_order(saved, layout, guess, names, order, count):
    layers = [(names[0], GOLD), (names[1], guess), ("pos", POS), ("chunk", CHUNKS)]
    both = saved("both", LAYOUTS[layout](dict(layers[at] for at in order if at < count)))
    # Alone, a file is taken at its word: its names, or else conlleval's order.
    misleads = names[0] in PREDICTED_NAMES or names[1] in GOLD_NAMES
    misleads = order.index(1) < order.index(0) if layout.split()[0] == "ragged" or layout == "conll" else misleads
    for files in [(saved("gold", conll({"tags": GOLD})), both), *[(both, None), (both, both)] * (not misleads)]:
        try:
            scores = tabs.evaluate(*files)
        except tabs.InputError:
            continue
        assert rates(scores) == true_rates(guess)


@pytest.mark.parametrize("guess", [GUESS, NOTHING, GOLD], ids=["some", "nothing", "all"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_usual_files_are_scored_without_a_flag(saved, tabs_command, layout, guess):
    gold = saved("gold", conll({"pos": POS, "tags": GOLD}))
    both = saved("both", LAYOUTS[layout]({"pos": POS, "label": GOLD, "prediction": guess}))
    for files in (
        ["--gold", gold, "--pred", both],
        ["--gold", both],
        ["--pred", both],
        ["--gold", both, "--pred", both],
    ):
        done = tabs_command("evaluate", *files, "--json")
        assert done.status == 0, done.err
        assert rates(json.loads(done.out)) == true_rates(guess)


@pytest.mark.parametrize("layout", ["a word a row", "a sentence a row", "lists", "spans"])
def test_each_file_has_a_flag_for_its_column(saved, tabs_command, layout):
    three = saved("three", LAYOUTS[layout]({"b": GUESS, "label": GOLD, "c": [GOLD[0], NOTHING[1]]}))
    files = ["--gold", saved("gold", conll({"tags": GOLD, "pos": POS})), "--tag-column", 1, "--pred", three]
    assert "b, label, c has the predictions? Name it with --pred-column" in tabs_command("evaluate", *files).err
    for flags in (files, ["--gold", three, "--tag-column", "label"]):
        assert rates(json.loads(tabs_command("evaluate", *flags, "--pred-column", "b", "--json").out)) == true_rates(
            GUESS
        )
        assert "--pred-column d is none of" in tabs_command("evaluate", *flags, "--pred-column", "d").err


def test_one_list_and_a_pipe(saved, tabs_command, monkeypatch):
    both = records({"tags": GOLD, "predictions": GUESS})
    with_confidences = [record | {"confidences": [0.5] * 4} for record in both]
    for scores in (tabs.evaluate(both), tabs.evaluate(GOLD, both), tabs.evaluate(GOLD, with_confidences)):
        assert rates(scores) == true_rates(GUESS)
    assert rates(tabs.evaluate(records({"a": GUESS, "b": GOLD}), pred_column="a")) == true_rates(GUESS)
    piped = io.BytesIO(conll({"a": GOLD, "b": GUESS}).encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(piped)))
    assert rates(json.loads(tabs_command("evaluate", "--pred", "-", "--json").out)) == true_rates(GUESS)


def test_a_flag_that_would_lead_back_to_the_gold_tags(saved):
    both = span_records({"label": GOLD, "prediction": GUESS})
    for flags in ({"pred_column": 2}, {"tag_column": "prediction"}):
        with pytest.raises(tabs.InputError, match="--pred-column"):
            tabs.evaluate(both, **flags)


def test_the_gold_files_column_is_not_taken_from_conllu_plus(saved):
    def conllu(name, columns):
        return saved(name, f"# global.columns = FORM {' '.join(columns)}\n" + conll(columns).replace(" ", "\t"))

    gold, both = conllu("gold", {"UPOS": POS, "NE": GOLD}), conllu("both", {"UPOS": POS, "NE": GOLD, "OUT": GUESS})
    assert rates(tabs.evaluate(gold, both, tag_column="NE")) == true_rates(GUESS)


def hipe(**added):
    columns = {"NE-COARSE-LIT": GOLD, "NE-COARSE-METO": [["_"] * 4] * 2} | added
    return tabbed(columns, "\t".join(["TOKEN", *columns]) + "\n")


# Formats that say where their tags are: a file of gold tags, one with predictions beside them, and the flags for it.
FIXED = {
    "hipe": lambda guess: (hipe(), hipe(OUT=guess), {}),
    "hipe, by name": lambda guess: (hipe(), hipe(PRED=guess), {"tag_column": "NE-COARSE-LIT"}),
    "webanno": lambda guess: (webanno({"NamedEntity": GOLD}), webanno({"NamedEntity": GOLD, "Out": guess}), {}),
    "keys of MISC": lambda guess: (conllu({"ne": GOLD}), conllu({"ne": GOLD, "out": guess}), {"tag_column": "ne"}),
    "a column and a key": lambda guess: (conllu({}, NE=GOLD), conllu({"out": guess}, NE=GOLD), {}),
    "ontonotes": lambda guess: (ontonotes(), ontonotes(guess), {}),
}


@pytest.mark.parametrize("guess", [GUESS, NOTHING], ids=["some", "nothing"])
@pytest.mark.parametrize("layout", FIXED)
def test_predictions_beside_a_formats_own_column(saved, layout, guess):
    gold, both, flags = FIXED[layout](guess)
    gold, both = saved("gold", gold), saved("both", both)
    assert rates(tabs.evaluate(gold, both, **flags)) == true_rates(guess)
    assert rates(tabs.evaluate(gold, saved("copy", gold.read_text()), **flags)) == true_rates(GOLD)
    for files in [(both, None), (both, both)]:
        with suppress(tabs.InputError):
            assert rates(tabs.evaluate(*files, **flags)) == true_rates(guess)


def test_hipes_other_layers_are_neither_the_gold_tags_nor_the_predictions(saved):
    fine = {"NE-FINE-LIT": [GOLD[0], NOTHING[1]]}
    gold, predicted = saved("gold", hipe(**fine)), saved("predicted", hipe(**fine, **{"NE-COARSE-LIT": GUESS}))
    assert rates(tabs.evaluate(gold, predicted)) == true_rates(GUESS)


def test_parts_of_speech_that_were_predicted_beside_upos(saved):
    guess = [POS[0], ["NN"] * 2 + POS[1][2:]]
    for both in (conllu({}, OUT=guess), conllu({"pred": guess})):
        assert tabs.evaluate(saved("gold", conllu({})), saved("both", both))["accuracy"] == 0.75


def test_a_webanno_layer_of_predictions_is_no_label(saved):
    assert tabs.read(saved("both", webanno({"Gold": GUESS, "Predicted": GOLD})))[0].tags == GUESS[0]
    with pytest.raises(tabs.InputError, match=r"pass --tag-column Predicted\.value"):
        tabs.read(saved("predicted", webanno({"Predicted": GOLD})))


@pytest.mark.parametrize("guess", [GUESS, NOTHING], ids=["some", "nothing"])
def test_predictions_in_a_span_group_of_spacy(saved, tmp_path, guess):
    spacy = pytest.importorskip("spacy")
    docs = [spacy.tokens.Doc(spacy.Vocab(), words, ents=tags) for words, tags in zip(WORDS, GOLD, strict=True)]
    for doc, tags in zip(docs, guess, strict=True):
        doc.spans["out"] = [spacy.tokens.Span(doc, start, end, kind) for kind, start, end in schemes.spans(tags)]
    spacy.tokens.DocBin(docs=docs).to_disk(tmp_path / "both.spacy")
    assert rates(tabs.evaluate(saved("gold", conll({"tags": GOLD})), tmp_path / "both.spacy")) == true_rates(guess)


def test_plain_tags(saved):
    guess = [POS[0], ["NN"] * 2 + POS[1][2:]]
    for columns in ({"a": POS, "b": guess, "c": GOLD}, {"b": guess, "a": POS}):
        assert tabs.evaluate(saved("gold", conll({"a": POS})), saved("both", conll(columns)))["accuracy"] == 0.75
    assert tabs.evaluate(saved("both", conll({"a": POS, "b": guess})))["accuracy"] == 0.75


def test_label_studios_predictions_are_scored_against_its_annotations(saved):
    def work(words, tags):
        values = [{"start": start, "end": end, "labels": [kind]} for start, end, kind in as_spans(words, tags)]
        return [{"result": [{"value": value} for value in values]}]

    tasks = [
        {"data": {"text": " ".join(words)}, "annotations": work(words, gold), "predictions": work(words, guess)}
        for words, gold, guess in zip(WORDS, GOLD, GUESS, strict=True)
    ]
    assert rates(tabs.evaluate(tasks)) == true_rates(GUESS)
    assert rates(tabs.evaluate(tasks, [task | {"annotations": []} for task in tasks])) == true_rates(GUESS)


@pytest.mark.parametrize(
    ("gold", "predicted", "message"),
    [
        ({"tags": GOLD}, None, "no second column has such tags"),
        ({"a": GOLD, "b": GUESS}, None, "which of the columns a, b has the gold tags.*--tag-column"),
        ({"tags": GOLD, "labels": GUESS}, {"tags": GUESS}, "has the gold tags.*--tag-column"),
        ({"tags": GOLD}, {"tags": GOLD, "predictions": [[1, 2, 0, 0]] * 2}, "has IOB2 tags, but .* gives plain"),
        ({"tags": GOLD}, {"tags": GOLD, "out": [["O"]] * 2}, "4 words in 'tokens' but 1 tags in 'out'"),
        ({"tags": GOLD}, {"tags": GOLD, "predictions": [None] * 2}, "no sentences"),
        ({"tags": GOLD}, {"tags": GUESS, "predictions": GOLD}, "has the predictions.*--pred-column"),
        ({"tags": POS}, {"tags": POS, "out": [["NOUN"] * 4] * 2}, "has the predictions.*--pred-column"),
    ],
)
def test_what_would_score_the_gold_tags_is_refused(gold, predicted, message):
    with pytest.raises(tabs.InputError, match=message):
        tabs.evaluate(records(gold), predicted and records(predicted))


@pytest.mark.parametrize("name", ["predictions", "output"])
@pytest.mark.parametrize(
    "guess", [[["Lima", "LOC"]], [{"text": "Lima", "type": "LOC"}], [{"von": 7, "bis": 11, "art": "LOC"}], "Lima: LOC"]
)
def test_predictions_that_cannot_be_read_do_not_leave_the_gold_tags_to_be_scored(name, guess):
    for gold, column in ((span_records({"label": GOLD}), "label"), (records({"tags": GOLD}), "tags")):
        both = [record | {name: guess} for record in gold]
        with pytest.raises(tabs.InputError, match=f"{name} may hold the predictions.*--pred-column {column}"):
            tabs.evaluate(gold, both)
        assert tabs.evaluate(gold, both, pred_column=column)["f1"] == 1
    assert rates(tabs.evaluate(gold, [record | {name: guess} for record in records({"tags": GUESS})])) == true_rates(
        GUESS
    )


@pytest.mark.parametrize("guess", [[["Lima", "LOC"]], [{"text": "Lima", "type": "LOC"}], "Lima: LOC"])
def test_a_file_given_twice_is_not_scored_beside_predictions_that_cannot_be_read(saved, guess):
    for gold, column in ((span_records({"label": GOLD}), "label"), (records({"tags": GOLD}), "tags")):
        both = saved("both", lines(*(record | {"output": guess} for record in gold)))
        with pytest.raises(tabs.InputError, match=f"output may hold the predictions.*--pred-column {column}"):
            tabs.evaluate(both, both)


@pytest.mark.parametrize("guess", [["Lima"], [[2, 3]], [0, 0, 3, 0]])
def test_a_list_that_the_gold_file_lacks_may_be_the_predictions(guess):
    gold = records({"tags": GOLD})
    with pytest.raises(tabs.InputError, match="--pred-column"):
        tabs.evaluate(gold, [record | {"out": guess} for record in gold])


@pytest.mark.parametrize("at", [0, 3])
def test_predictions_on_only_some_words_are_not_passed_over(at):
    words = [{"text": word, "label": tag} for word, tag in zip(WORDS[0], GOLD[0], strict=True)]
    words[at]["pred"] = "B-LOC"
    with suppress(tabs.InputError):
        assert tabs.evaluate(GOLD[:1], [{"tokens": words}])["f1"] < 1


def test_predictions_beside_the_records_or_beside_the_fields_of_predict(saved):
    gold = records({"tags": GOLD})
    like_predict = [one | {"confidences": [], "entities": []} for one in records({"tags": GOLD, "predictions": GUESS})]
    for both in (saved("both", json.dumps({"data": gold, "predictions": GUESS})), like_predict):
        with pytest.raises(tabs.InputError, match="predictions may hold the predictions"):
            tabs.evaluate(gold, both)


def test_perfect_predictions_may_carry_the_gold_files_metadata():
    gold = [record | {"types": ["PER", "LOC"], "suggested_by": "Bo"} for record in records({"tags": GOLD})]
    found = [record | {"confidences": [], "entities": [{"type": "LOC"}], "prediction_score": 0.9} for record in gold]
    assert tabs.evaluate(gold, found)["f1"] == 1
