"""Work grows no faster than the data. Function calls are counted, since a clock would make these tests flaky."""

import cProfile

import pytest
import torch

import tabs
from tabs.data.corpus import Sentence
from tests import samples
from tests.forms import FORMS

pytestmark = pytest.mark.slow


def calls(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("form", FORMS)
def test_reading_five_times_the_sentences_takes_about_five_times_the_work(form, tmp_path):
    first, small, large = paths = [tmp_path / (name + ".xlsx" * (form == "xlsx")) for name in "abc"]
    for path, count in zip(paths, (40, 80, 400), strict=True):
        FORMS[form](path, [Sentence(*pair) for pair in samples.sentences(count, seed=count)])
    tabs.read(first)  # loads what the format needs. Its text is another, so that no cache favours the small file
    work = calls(tabs.read, small)
    assert calls(tabs.read, large) < 7 * work  # quadratic work would be 25 times


def test_choosing_an_epoch_makes_no_call_for_each_sentence():
    head, sentences = torch.nn.Linear(4, 2), 200_000
    selector = tabs.Selector(head, range(sentences), head=head, epochs=10)

    def epoch():
        next(iter(selector.sampler))
        head(torch.ones(1, 1, 4))
        selector.observe(torch.zeros(1, 1, dtype=torch.int64))
        selector.end_epoch()

    epoch()
    assert calls(epoch) < sentences / 10
