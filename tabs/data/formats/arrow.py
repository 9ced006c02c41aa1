"""`datasets` data sets, by name or as saved folders, and Parquet and Arrow files. ClassLabel gives the tags' names."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tabs.data.clues import names_words
from tabs.data.corpus import MAX_FILE_BYTES, MAX_SENTENCE_WORDS, Findings, ReadOptions, Sentence, too_many_words
from tabs.data.records.sentences import from_records
from tabs.data.source import Source, too_large
from tabs.errors import InputError

HUB_PREFIX = "hf:"
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"


def matches(source: Source) -> bool:
    return source.data.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM))


def read(source: Source) -> list[Sentence]:
    import datasets
    import pyarrow

    try:
        table = _parquet(source) if source.data.startswith(_PARQUET) else _arrow(source)
        table.validate(full=True)
        _check_lengths(table, source)
        features, rows = datasets.Features.from_arrow_schema(table.schema), table.to_pylist()
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{source.name}: not a readable Parquet or Arrow file; was it cut short?") from error
    return from_records(enumerate(rows, 1), source, _tag_names(features))


def _parquet(source: Source) -> Any:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(source.data))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    if sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks) > MAX_FILE_BYTES:
        raise too_large(source.name)
    # A repeated string is stored once, so the sizes above do not show what it unpacks to.
    texts = list({chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"})
    packed = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(source.data), read_dictionary=texts)
    for _ in _within_the_limit((packed.read_row_group(at) for at in range(file.num_row_groups)), source):
        pass
    return file.read()


def _arrow(source: Source) -> Any:
    import pyarrow

    is_file = source.data.startswith(_ARROW_FILE)
    reader = (pyarrow.ipc.open_file if is_file else pyarrow.ipc.open_stream)(source.data)
    batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
    return pyarrow.Table.from_batches(_within_the_limit(batches, source), reader.schema)


def _within_the_limit(batches: Iterable[Any], source: Source) -> Iterator[Any]:
    size = 0
    for batch in batches:
        batch.validate(full=True)
        if (size := size + sum(map(_unpacked_bytes, batch.columns))) > MAX_FILE_BYTES:
            raise too_large(source.name)
        yield batch


def _unpacked_bytes(array: Any) -> int:
    import pyarrow.compute

    if hasattr(array, "chunks"):
        return sum(map(_unpacked_bytes, array.chunks))
    if isinstance(array, pyarrow.DictionaryArray) and not pyarrow.types.is_primitive(array.dictionary.type):
        return pyarrow.compute.binary_length(array.dictionary).take(array.indices).sum().as_py() or 0
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_unpacked_bytes, array.flatten()))
    if isinstance(array, pyarrow.ListArray | pyarrow.LargeListArray):
        return _unpacked_bytes(array.values)
    return array.nbytes


def _check_lengths(table: Any, source: Source) -> None:
    """Refuses a sentence that is too long before each of its words becomes a Python object."""
    import pyarrow.compute

    for name, column in zip(table.column_names, table.columns, strict=True):
        if names_words(name) and (pyarrow.types.is_list(column.type) or pyarrow.types.is_large_list(column.type)):
            too_long = pyarrow.compute.greater(pyarrow.compute.list_value_length(column), MAX_SENTENCE_WORDS)
            if (row := pyarrow.compute.index(too_long, True).as_py()) >= 0:
                raise too_many_words(source.place(row + 1))


def is_dataset(name: str) -> bool:
    saved = any((Path(name) / marker).is_file() for marker in ("dataset_info.json", "dataset_dict.json"))
    return saved or name.startswith(HUB_PREFIX)


def read_dataset(name: str, options: ReadOptions, findings: Findings) -> list[Sentence]:
    """`name` is a folder written by `save_to_disk`, or hf:NAME[:CONFIG]:SPLIT for `load_dataset`."""
    import datasets

    path, *rest = name.removeprefix(HUB_PREFIX).split(":", 2)
    if (is_named := name.startswith(HUB_PREFIX)) and not rest:
        raise InputError(f"{name}: name a split too, as in {name}:train")
    try:
        dataset = datasets.load_dataset(path, *rest[:-1], split=rest[-1]) if is_named else datasets.load_from_disk(name)
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise InputError(f"{name}: cannot load this data set ({error})") from error
    if isinstance(dataset, dict):
        raise InputError(f"{name}: holds the splits {', '.join(dataset)}; name one, as in {Path(name) / 'SPLIT'}")
    return from_dataset(dataset, Source(name, b"", options, findings))


def from_dataset(dataset: Any, source: Source) -> list[Sentence]:
    return from_records(enumerate(dataset.with_format(None), 1), source, _tag_names(dataset.features or {}))


def _tag_names(features: dict[str, Any]) -> dict[str, list[str]]:
    inner = {field: getattr(feature, "feature", feature) for field, feature in features.items()}
    return {field: label.names for field, label in inner.items() if hasattr(label, "names")}
