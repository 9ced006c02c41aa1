"""Selection and cropping at equal time, on a corpus as it is or with one entity type kept. Resumable.

python -m bench.sparse_labels --train F --dev F --model NAME --out DIR --budget 60s --only MISC
"""

import argparse
from dataclasses import replace
from pathlib import Path

from bench.report import markdown_table
from bench.selection_table import SOONER
from tabs.cli import flags
from tabs.data.corpus import Corpus
from tabs.data.splits import Splits
from tabs.reports import comparison
from tabs.training.study import Study


def with_one_type(corpus: Corpus, kind: str) -> Corpus:
    sentences = [
        replace(sentence, tags=[tag if tag[2:] == kind else "O" for tag in sentence.tags])
        for sentence in corpus.sentences
    ]
    return replace(corpus, sentences=sentences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    flags.add_data_and_model(parser)
    parser.add_argument("--budget", type=flags.duration, required=True, metavar="TIME")
    parser.add_argument("--only", metavar="TYPE", help="every other entity becomes O")
    parser.add_argument("--seeds", type=flags.positive, default=3)
    arguments = parser.parse_args()

    splits = flags.splits(arguments)
    if arguments.only:
        if f"B-{arguments.only}" not in splits.labels():
            parser.error(f"--only: {splits.train.name} has no entity of the type {arguments.only!r}")
        splits = Splits(*(with_one_type(corpus, arguments.only) for corpus in splits.corpora))
    model, auto, settings = flags.study_recipe(arguments, ["auto"])
    auto = replace(auto, epochs=None, budget=arguments.budget)
    rules = [
        ("whole time", replace(auto, select="none"), settings),
        ("whole time", auto, settings),
        ("whole time uncropped", auto, replace(settings, crop=False)),
        (f"{SOONER} times sooner", replace(auto, budget=arguments.budget / SOONER), settings),
    ]
    runs = [
        Study(Path(arguments.out), splits, model, training, flags.note).run(selection, name, seed)
        for seed in range(arguments.seeds)
        for name, selection, training in rules
    ]
    header, *rows = comparison.summary_rows(comparison.groups(runs))
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
