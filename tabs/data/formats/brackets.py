"""Penn Treebank brackets: the leaves are the words and their parents the tags."""

import re

from tabs.data.corpus import MAX_NESTING, Sentence
from tabs.data.source import Source

_PIECE = re.compile(r"[()]|[^()\s]+")
_TREE_START = re.compile(r"\s*\(\s*([^()\s]+\s*)?\(\s*[^()\s]+\s*(\(|[^()\s]+\s*\))")
_TRACE = "-NONE-"
_BANNER = ("*x*", "#")  # the treebank's own copyright lines, and comments


def matches(source: Source) -> bool:
    lines = [line for line in source.opening[:40] if not line.startswith(_BANNER)]
    return _TREE_START.match("\n".join(lines)) is not None


def read(source: Source) -> list[Sentence]:
    if source.options.tag_column is not None:
        raise source.error(1, "trees have no columns, so --tag-column does not apply")
    sentences, sentence = [], Sentence([], [])
    open_nodes: list[list[str]] = []  # each one's label and word, or "" for a child
    for number, line in enumerate(source.lines, 1):
        if not open_nodes and line.startswith(_BANNER):
            continue
        for piece in _PIECE.findall(line):
            if piece == "(":
                if not open_nodes:
                    sentence = Sentence([], [], number, source.name)
                elif open_nodes[-1][-1:] != [""]:
                    open_nodes[-1].append("")
                open_nodes.append([])
                if len(open_nodes) > MAX_NESTING:
                    raise source.error(number, f"brackets nested more than {MAX_NESTING} deep")
            elif not open_nodes:
                raise source.error(number, f"{piece!r} stands outside any tree")
            elif piece != ")":
                open_nodes[-1].append(piece)
            else:
                _close(open_nodes.pop(), sentence, source, number)
                if not open_nodes and sentence.tokens:
                    sentences.append(sentence)
                elif not open_nodes:
                    source.count("tree without words, skipped", sentence.line)
    if open_nodes:
        raise source.error(sentence.line, "the tree that starts here is never closed")
    return sentences


def _close(node: list[str], sentence: Sentence, source: Source, line: int) -> None:
    if len(node) == 2 and all(node):
        if node[0] != _TRACE:
            sentence.tags.append(node[0])
            sentence.tokens.append(node[1])
    elif len(node) > 2 or node[-1:] != [""]:
        raise source.error(line, f"expected (TAG word) or a phrase, got ({' '.join(filter(None, node))})")
