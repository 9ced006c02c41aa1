"""inspect, convert, predict, evaluate, audit, rank and export."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from seqeval import metrics
from seqeval.scheme import IOB2

import tabs
from tabs.cli import main
from tabs.data.corpus import Sentence
from tabs.data.reading import read_corpus
from tabs.models.batch import pack
from tabs.models.tagger import Tagger
from tests import samples

pytestmark = pytest.mark.slow

WRONG = [3, 50, 120, 260]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Runs on a corpus in which a few people are labelled as places."""
    folder, pairs = tmp_path_factory.mktemp("runs"), samples.sentences(300)
    for at in [*WRONG, *range(1, 300, 10)]:  # the same start is mostly labelled right, or the errors would be a rule
        tag = "B-LOC" if at in WRONG else "B-PER"
        pairs[at] = (["<b>", "met", "Ada", *pairs[at][0]], ["O", "O", tag, *pairs[at][1]])
    corpus = samples.write_conll(folder / "corpus", pairs)
    bilstm = "--model bilstm --embedding-size 16 --hidden-size 16 --char-features 8 --lr 0.02"
    variants = {
        "bert": f"--model {samples.save_transformer(folder / 'base')} --lr 0.01",
        "bilstm": f"{bilstm} --select paper --teacher-lr 0.01",
        "crf": f"{bilstm} --head crf",
        "autoregressive": f"{bilstm} --head autoregressive",
    }
    for name, flags in variants.items():
        assert (
            main(
                [
                    "train",
                    "--train",
                    corpus,
                    "--dev",
                    corpus,
                    "--out",
                    str(folder / name),
                    "--batch-size",
                    "8",
                    "--epochs",
                    "4",
                    *flags.split(),
                ]
            )
            == 0
        )
    return folder


def records(outcome):
    assert outcome.status == 0, outcome.err
    return [json.loads(line) for line in outcome.out.splitlines()]


def test_inspect_and_convert(tabs_command, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_text("Ada S-PER\nleft O\n\nNew B-LOC\nYork E-LOC\n")
    second.write_text("Ada B-PER\nleft O\n")
    found = json.loads(tabs_command("inspect", first, second, "--json").out)
    assert [found[key] for key in ("format", "encoding", "scheme", "sentences", "tokens", "entities")] == [
        "conll",
        "utf-8",
        "BIOES",
        2,
        4,
        2,
    ]
    assert found["sentences_shared_with"] == {str(second): 1}
    assert "BIOES" in tabs_command("inspect", first).out
    assert records(tabs_command("convert", first, "--to", "jsonl"))[1] == {
        "tokens": ["New", "York"],
        "tags": ["B-LOC", "I-LOC"],
    }
    assert tabs_command("convert", second, "--to", "conll").out == "Ada\tB-PER\nleft\tO\n\n"


def test_inspect_does_not_load_torch(tmp_path):
    (tmp_path / "corpus").write_text("a O\n")
    code = "import sys; from tabs.cli import main; main(['inspect', sys.argv[1]]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "corpus"], capture_output=True).returncode == 0


@pytest.mark.parametrize("name", ["bert", "crf", "autoregressive"])
def test_predict_gives_offsets_into_raw_text_of_any_length(tabs_command, runs, name, monkeypatch):
    texts = ["saw  Dana Eide near Lima", "", "met Cyril in Oslo and " * 200]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO("\n".join(texts).encode()))))
    short, empty, long = found = records(tabs_command("predict", runs / name, "-", "--to", "jsonl"))
    assert [(e["type"], texts[0][e["start"] : e["end"]], e["confidence"] > 0.5) for e in short["entities"]] == [
        ("PER", "Dana Eide", True),
        ("LOC", "Lima", True),
    ]
    assert empty["tokens"] == empty["entities"] == []
    assert len(long["tags"]) == 1000
    assert [entity["text"] for entity in long["entities"]] == ["Cyril", "Oslo"] * 200
    assert tabs.load(runs / name).predict(texts) == found


@pytest.mark.parametrize("mode", ["conlleval", "strict"])
def test_evaluate_equals_seqeval_on_ill_formed_predictions(tabs_command, tmp_path, mode):
    gold = samples.sentences(60)
    guesses = [
        (words, [tag.replace("B-", "I-") if at % 4 == 0 else "O" if at % 7 == 0 else tag for tag in tags])
        for at, (words, tags) in enumerate(gold)
    ]
    files = [samples.write_conll(tmp_path / name, pairs) for name, pairs in (("gold", gold), ("pred", guesses))]
    command = ["evaluate", "--gold", files[0], "--pred", files[1], "--mode", mode]
    found, tags = (
        json.loads(tabs_command(*command, "--json").out),
        [[tags for _, tags in pairs] for pairs in (gold, guesses)],
    )
    options = {"mode": "strict", "scheme": IOB2} if mode == "strict" else {}
    assert found["f1"] == pytest.approx(metrics.f1_score(*tags, **options))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(*tags))
    assert found["f1_interval"][0] < found["f1"] < found["f1_interval"][1]
    assert found["confusion"]["B-PER"]["O"] > 0
    assert "gold \\ predicted" in tabs_command(*command).out
    samples.write_conll(tmp_path / "pred", guesses[1:])
    assert "pred:1: this sentence's words differ" in tabs_command(*command).err


@pytest.mark.parametrize(
    "name", ["conll2003/dev.txt", "conll2002/esp.testa", "conll2002/ned.testa", "wnut17/emerging.dev.conll"]
)
def test_scores_equal_seqevals_and_constraints_hold_on_real_corpora(corpora, name):
    from tabs.data import schemes

    corpus = read_corpus(str(corpora / name))
    gold, labels = [sentence.tags for sentence in corpus.sentences], sorted(corpus.tag_counts())
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor([*map(labels.index, tags)]) for tags in gold], True, -100)
    torch.manual_seed(0)
    emissions = 3 * (ids[..., None] == torch.arange(len(labels))) + torch.randn(*ids.shape, len(labels))
    for head in (tabs.Softmax, tabs.CRF, tabs.Autoregressive):
        rows = head(len(labels), labels).decode(emissions, ids >= 0).tolist()
        guesses = [[labels[tag] for tag in row if tag >= 0] for row in rows]
        assert all(schemes.spell(schemes.spans(tags), len(tags)) == tags for tags in guesses) == (
            head is not tabs.Softmax
        )
        assert samples.score(gold, guesses, entities=True)["f1"] == pytest.approx(metrics.f1_score(gold, guesses))


def test_evaluate_gives_the_runs_own_score(tabs_command, runs):
    found = json.loads(tabs_command("evaluate", "--gold", runs / "corpus", "--model", runs / "crf", "--json").out)
    assert found["f1"] == json.loads((runs / "crf" / "metrics.json").read_text())["dev"]["f1"]


def test_audit_finds_the_wrong_labels_in_seen_and_unseen_sentences(tabs_command, runs, tmp_path):
    worst = records(tabs_command("audit", runs / "bert", runs / "corpus", "--to", "jsonl"))[:4]
    assert sorted(item["sentence"] for item in worst) == WRONG
    assert all(item["suggested"][2] == "B-PER" and item["seen_in_training"] for item in worst)
    page = tabs_command("audit", runs / "bert", runs / "corpus", "--to", "html", "--top", 1).out
    assert "&lt;b&gt; met <mark>Ada <small>B-LOC → B-PER</small></mark>" in page
    unseen = samples.write_conll(
        tmp_path / "new", [*samples.sentences(5, 9), (["saw", "Lima", "left"], ["O", "B-PER", "O"])]
    )
    first = records(tabs_command("audit", runs / "bert", unseen))[0]
    assert (first["sentence"], first["seen_in_training"], first["suggested"][1]) == (5, False, "B-LOC")


@pytest.mark.parametrize("name", ["bert", "bilstm"])
def test_rank_puts_the_unfamiliar_first(tabs_command, runs, tmp_path, name):
    (tmp_path / "text").write_text("met Cyril in Oslo\n\nQuixotic Eide Zebu York vex New Jinx Dana Kwyj\nsaw Lima\n")
    listed = records(tabs_command("rank", runs / name, tmp_path / "text"))
    assert (listed[0]["sentence"], len(listed)) == (2, 4)
    assert (runs / name / "model" / "teacher.safetensors").exists() == (name == "bilstm")


def test_the_saved_folder_opens_in_a_pipeline(runs):
    pipeline = transformers.pipeline("token-classification", str(runs / "bert" / "model"))
    assert [(found["word"], found["entity"]) for found in pipeline("saw Ada")] == [("Ada", "B-PER")]
    assert "pipeline_tag: token-classification" in (runs / "bert" / "model" / "README.md").read_text()


@pytest.mark.parametrize("name", ["bert", "bilstm"])
def test_onnx_gives_the_same_tags(tabs_command, runs, name):
    onnxruntime = pytest.importorskip("onnxruntime")
    done = tabs_command("export", runs / name, "--to", "onnx")
    assert done.status == 0, done.err
    tagger, sentences = Tagger.load(str(runs / name)), [words for words, _ in samples.sentences(20, 5)]
    student, session = tagger.student, onnxruntime.InferenceSession(Path(done.out.split()[-1]))
    packed = pack(tagger.examples([Sentence(words, []) for words in sentences]), range(20), tagger.device)
    _, batch = student.for_export(packed)
    (logits,) = session.run(None, {given.name: batch[given.name].numpy() for given in session.get_inputs()})
    tags = logits.argmax(-1)
    if name == "bert":
        tags = packed.by_sentence(torch.tensor(tags)[batch["attention_mask"].bool()][packed.first_tokens, None])[..., 0]
    wanted = [result["tags"] for result in tabs.load(runs / name).predict(sentences)]
    assert [
        [student.labels[tag] for tag in row[: len(words)]] for row, words in zip(tags, sentences, strict=True)
    ] == wanted


def test_predictions_need_not_have_the_gold_files_columns(tabs_command, tmp_path):
    (tmp_path / "gold").write_text("the DT B-NP\ncat NN I-NP\n")
    (tmp_path / "pred").write_text('{"tokens": ["the", "cat"], "tags": ["DT", "VB"]}\n')
    done = tabs_command(
        "evaluate", "--gold", tmp_path / "gold", "--pred", tmp_path / "pred", "--tag-column", 1, "--json"
    )
    assert json.loads(done.out)["accuracy"] == 0.5
