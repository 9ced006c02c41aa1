import pytest

import tabs

COLUMNS = "EU NNP I-ORG\nrejects VBZ O\n\nPeter NNP I-PER\nBlackburn NNP I-PER\n"


def test_a_corpus_is_a_sequence_of_sentences_in_iob2(tmp_path, caplog):
    (tmp_path / "corpus").write_text(COLUMNS)
    corpus = tabs.read(tmp_path / "corpus")
    assert (len(corpus), corpus[0].tokens, corpus[-1].tags) == (2, ["EU", "rejects"], ["B-PER", "I-PER"])
    assert [sentence.tags for sentence in corpus[:1]] == [["B-ORG", "O"]]
    assert "--tag-column" in caplog.text
    assert tabs.read(tmp_path / "corpus", tag_column=1, delimiter="space")[0].tags == ["NNP", "VBZ"]


def test_the_callers_lists_are_neither_changed_nor_shared():
    record = {"tokens": ["Ada"], "tags": ["S-PER"]}
    corpus = tabs.read([record])
    record["tokens"].append("left")
    assert (record["tags"], corpus[0].tokens, corpus[0].tags) == (["S-PER"], ["Ada"], ["B-PER"])


def test_a_bad_option_is_named():
    with pytest.raises(TypeError, match="did you mean 'tag_column'"):
        tabs.read("corpus", tag_col=1)
    with pytest.raises(ValueError, match="format must be one of"):
        tabs.read("corpus", format="docx")
