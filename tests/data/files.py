"""Small files to read, and what was read from them."""

import csv
import io
import json

from tabs.data import schemes


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def entities(sentence):
    return [(" ".join(sentence.tokens[start:end]), kind) for kind, start, end in schemes.spans(sentence.tags)]
