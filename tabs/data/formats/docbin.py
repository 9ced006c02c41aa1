"""spaCy's DocBin files, through spaCy."""

import zlib
from itertools import accumulate

from tabs.data import schemes
from tabs.data.corpus import MAX_FILE_BYTES, Sentence
from tabs.data.source import Source, too_large
from tabs.errors import InputError

_ATTRIBUTES = {"pos": "pos_", "upos": "pos_", "tag": "tag_", "xpos": "tag_"}
_ENTITIES = ("ents", "entities", "ner")


def matches(source: Source) -> bool:
    try:
        return source.data.startswith(b"x") and b"attrs" in zlib.decompressobj().decompress(source.data, 256)
    except zlib.error:
        return False


def read(source: Source) -> list[Sentence]:
    try:
        from spacy.tokens import DocBin
        from spacy.util import filter_spans
        from spacy.vocab import Vocab
    except ImportError as error:
        raise InputError(f"{source.name}: reading a DocBin needs spaCy: install tabs with its spacy extra") from error
    try:
        unpacker, step = zlib.decompressobj(), 2**14  # a step unpacks to at most a thousand times its size
        sizes = (len(unpacker.decompress(source.data[at : at + step])) for at in range(0, len(source.data), step))
        is_too_large = any(total > MAX_FILE_BYTES for total in accumulate(sizes))
        docs = [] if is_too_large else list(DocBin(store_user_data=True).from_bytes(source.data).get_docs(Vocab()))
    except (zlib.error, ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"{source.name}: a damaged DocBin; write it again") from error
    if is_too_large:
        raise too_large(source.name)

    groups, asked = [name for doc in docs for name in doc.spans], source.options.tag_column or "ents"
    source.findings.layers = dict.fromkeys(["entities", *groups])
    if asked not in groups and (asked := asked.lower()) not in (*_ATTRIBUTES, *_ENTITIES):
        raise InputError(f"{source.name}: in a DocBin, --tag-column is ents, pos, tag or a span group; got {asked!r}")
    sentences, attribute = [], _ATTRIBUTES.get(asked)
    for number, doc in enumerate(docs, 1):
        if asked in groups and asked not in (*_ATTRIBUTES, *_ENTITIES):
            doc.set_ents(filter_spans(doc.spans.get(asked, [])))
        words = [token for token in doc if not token.is_space and token.text.strip()]
        if attribute:
            tags = [getattr(word, attribute) for word in words]
        else:
            given = [f"{word.ent_iob_}-{word.ent_type_}" if word.ent_type_ else "O" for word in words]
            tags = schemes.spell(schemes.spans(given), len(words))  # an entity may have begun on a space
        is_labelled = all(getattr(word, attribute or "ent_iob_") for word in words)  # to spaCy, missing is not O
        if source.options.needs_tags and not (words and is_labelled):
            source.count(f"document that is empty or has words without {asked} (--tag-column), skipped", number)
            continue
        offsets = [(word.idx, word.idx + len(word)) for word in words]
        fields = {key: value for key, value in doc.user_data.items() if isinstance(key, str)}
        tokens, tags = [word.text for word in words], tags if source.options.needs_tags else []
        sentences.append(Sentence(tokens, tags, number, source.name, doc.text, offsets, fields=fields))
    return sentences
