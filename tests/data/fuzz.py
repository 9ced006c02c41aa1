"""Fuzzes the readers with atheris: python -m tests.data.fuzz FOLDER -max_total_time=1800 -timeout=10

FOLDER gets the tests' samples and what the fuzzer makes of them. Anything but sentences or an InputError is a fault.
"""

import json
import random
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tabs"]):
    from tabs.data.corpus import Findings, ReadOptions
    from tabs.data.formats import FORMATS
    from tabs.data.reading import read_corpus, stream_sentences
    from tabs.errors import InputError

from tests.data import test_annotation_tools, test_any_json, test_formats
from tests.data.files import lines

OPTIONS = [
    *[{}] * 30,
    *({"format": name} for name in FORMATS),
    *({flag: name} for flag in ("tag_column", "word_column") for name in ("0", "1", "label", "predictions", "text")),
    *({"span_fields": names} for names in ("start,end,label", "1,2,0", "index,type")),
    *({"records": path} for path in ("*", "data", "paragraphs.sentences")),
    *[{"keep_unfinished": True}, {"offsets": "inclusive"}, {"scheme": "IO"}, {"sentence_column": "0"}],
]
VALUES = [None, True, 0, -1, 2**70, 0.5, "", " ", "O", "\ud83d", [], {}, [[]], [{}], [None], [0], ["a"], [[0, 1, "A"]]]
PATH = Path(tempfile.mkdtemp()) / "corpus"


def read(content):
    PATH.write_bytes(content)
    options = ReadOptions(**OPTIONS[zlib.crc32(content) % len(OPTIONS)])
    with suppress(InputError):
        assert all(len(one.tokens) == len(one.tags) > 0 for one in read_corpus(str(PATH), options))
    with suppress(InputError):
        list(stream_sentences(str(PATH), options, Findings()))


def mutate(content, most, seed):
    """Changed bytes are seldom still JSON, so every other time a value or a key changes."""
    chance = random.Random(seed)
    with suppress(ValueError, RecursionError, IndexError):
        if seed % 2:
            records = [json.loads(line) for line in content.splitlines()]
            owner, key = chance.choice(places := list(places_in(records)))
            other, other_key = chance.choice(places)
            key = str(other_key) if isinstance(owner, dict) and chance.random() < 0.2 else key
            owner[key] = json.loads(json.dumps(chance.choice([other[other_key], chance.choice(VALUES)])))
            return lines(*records).encode()[:most]
    return atheris.Mutate(content, most)


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


if __name__ == "__main__":
    samples = [
        *(path.read_bytes() for path in Path(__file__).with_name("inputs").rglob("*") if path.is_file()),
        *test_formats.FILES.values(),
        *test_formats.OTHERS,
        *map(lines, test_any_json.PLAIN.values()),
        *(lines(*done, *never, *drafts) for done, never, drafts in test_annotation_tools.TOOLS.values()),
    ]
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for at, sample in enumerate(samples):
        Path(sys.argv[1], f"sample-{at}").write_bytes(sample if isinstance(sample, bytes) else sample.encode())
    atheris.Setup(sys.argv, read, custom_mutator=mutate)
    atheris.Fuzz()
