"""tabs inspect"""

import argparse
from collections import Counter
from typing import Any

from tabs.cli import flags
from tabs.data import schemes
from tabs.data.corpus import Corpus
from tabs.data.writers import as_json
from tabs.reports import text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "others", nargs="*", metavar="OTHER", help="other splits, to count the sentences that FILE shares"
    )
    flags.add(parser, flags.JSON)
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    corpus, *others = (flags.corpus(name, arguments) for name in [arguments.file, *arguments.others])
    found = describe(corpus, others)
    if arguments.json:
        print(as_json(found, indent=1))
        return
    rows = [(name.replace("_", " "), value) for name, value in found.items() if not isinstance(value, dict)]
    print(text.table(rows, left=2))
    for name, counts in found.items():
        if isinstance(counts, dict) and counts:
            print(f"\n{name.replace('_', ' ')}\n{text.table([(f'  {key}', count) for key, count in counts.items()])}")


def describe(corpus: Corpus, others: list[Corpus]) -> dict[str, Any]:
    counts, words = corpus.tag_counts(), [tuple(sentence.tokens) for sentence in corpus.sentences]
    starts = {tag[2:]: count for tag, count in counts.items() if tag[0] == "B" and corpus.scheme != schemes.PLAIN}
    taggings = Counter(tokens for tokens, _ in {(tuple(s.tokens), tuple(s.tags)) for s in corpus.sentences})
    in_others = {other.name: {tuple(sentence.tokens) for sentence in other.sentences} for other in others}
    return {
        "format": corpus.format,
        "encoding": corpus.encoding,
        "scheme": corpus.scheme,
        "sentences": len(words),
        "tokens": counts.total(),
        "entities": sum(starts.values()),
        "longest_sentence": max(map(len, words)),
        "repeated_sentences": len(words) - len(taggings),
        "repeated_with_other_tags": sum(count > 1 for count in taggings.values()),
        "entity_types": dict(Counter(starts).most_common()),
        "labels": dict(counts.most_common()),
        "problems": dict(corpus.findings.problems),
        "sentences_shared_with": {
            name: sum(tokens in theirs for tokens in words) for name, theirs in in_others.items()
        },
    }
