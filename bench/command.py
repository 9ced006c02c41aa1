"""The command line of a script that makes one of several comparisons on a corpus."""

import argparse
from collections.abc import Callable

from bench.markdown import markdown_table
from tabs.data.corpus import ReadOptions
from tabs.data.splits.division import Splits, read_splits


def print_comparison(description: str, comparisons: dict[str, Callable[[Splits], list[list[str]]]]) -> None:
    """Each comparison returns a header, then its rows."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("comparison", choices=list(comparisons))
    parser.add_argument("--train", required=True)
    parser.add_argument("--dev", required=True)
    arguments = parser.parse_args()
    splits = read_splits(arguments.train, arguments.dev, None, ReadOptions(), 0)
    header, *rows = comparisons[arguments.comparison](splits)
    print(markdown_table(header, rows))
