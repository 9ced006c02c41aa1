import pytest

from tabs.data.corpus import Sentence
from tabs.errors import InputError
from tabs.models.initialization import start
from tabs.models.settings import BiLSTMSettings, ModelSettings
from tabs.training.optimizer import Optimizer
from tabs.training.settings import Recipe, TrainingSettings
from tests import samples


def rates(hidden, **settings):
    model = ModelSettings("bilstm", BiLSTMSettings(4, hidden, 1), "crf")
    tagger = start(model, samples.LABELS, [Sentence(*pair) for pair in samples.sentences(4)]).tagger
    groups = Optimizer(tagger, Recipe(model, training=TrainingSettings(**settings)), 0, 1).adam.param_groups
    by_parameter = {parameter: group["peak"] for group in groups for parameter in group["params"]}
    assert by_parameter.keys() == set(tagger.parameters())
    parts = (tagger.student.layers, tagger.student.classifier, tagger.head)
    return [rate for part in parts for rate in {by_parameter[parameter] for parameter in part.parameters()}]


@pytest.mark.parametrize(
    ("hidden", "settings", "wanted"),
    [
        (64, {"lr": 5e-4}, [5e-4, 5e-3, 4e-3]),
        (64, {}, [4e-3, 2 / 128, 4e-3]),
        (384, {}, [4e-3, 4e-3, 4e-3]),  # the paper's size keeps the paper's rate
        (64, {"lr": 5e-4, "classifier_lr": 1e-5}, [5e-4, 1e-5, 4e-3]),
    ],
)
def test_the_rates_of_encoder_classifier_and_head(hidden, settings, wanted):
    assert rates(hidden, **settings) == pytest.approx(wanted)


@pytest.mark.parametrize("rate", [0, -1, float("nan"), float("inf")])
def test_a_bad_classifier_rate_is_named(rate):
    with pytest.raises(InputError, match="classifier_lr must be positive"):
        TrainingSettings(classifier_lr=rate)
