"""A head turns a student's scores into tags and losses. To add one, subclass `Head` and add a row here."""

from tabs.models.heads.autoregressive import Autoregressive
from tabs.models.heads.base import Head
from tabs.models.heads.crf import CRF
from tabs.models.heads.softmax import Softmax

HEADS: dict[str, type[Head]] = {"softmax": Softmax, "crf": CRF, "autoregressive": Autoregressive}
