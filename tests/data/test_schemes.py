from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

from tabs.data import schemes
from tabs.data.corpus import Findings, Sentence

iob_tags = st.lists(st.sampled_from(["O", "B-A", "I-A", "B-x-y", "I-x-y"]), max_size=12)


@given(iob_tags)
def test_entities_are_seqevals(tags):
    assert [(kind, start, end - 1) for kind, start, end in schemes.spans(tags)] == get_entities(tags)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", [name for name in schemes.SCHEMES if name != "IO"])
@given(iob_tags)
def test_every_scheme_keeps_the_entities(scheme, tags):
    entities = schemes.spans(tags)
    assert schemes.spans(schemes.spell(entities, len(tags), scheme)) == entities


@pytest.mark.parametrize(
    ("scheme", "tags"),
    [
        ("IO", "I-A I-A I-A O I-A I-B"),
        ("IOB1", "I-A I-A I-A O I-A B-A"),
        ("IOB2", "B-A I-A I-A O B-A B-A"),
        ("IOE1", "I-A I-A I-A O E-A I-A"),
        ("IOE2", "I-A I-A E-A O E-A E-A"),
        ("BIOES", "B-A I-A E-A O S-A S-A"),
        ("BILOU", "B-A I-A L-A O U-A U-A"),
        ("BMES", "B-A M-A E-A O S-A S-A"),
    ],
)
def test_schemes_are_told_apart(scheme, tags):
    sentence, findings = Sentence(list("abcdef"), tags.split()), Findings()
    assert schemes.normalise([sentence], Counter(sentence.tags), None, findings) == scheme
    assert sentence.tags == ["B-A", "I-A", "I-A", "O", "B-A", "B-" + tags[-1]]
    assert findings.lines() == []
