"""`datasets` data sets, by name or as saved folders, and Parquet and Arrow files. ClassLabel gives the tags' names."""

from pathlib import Path
from typing import Any

from tabs.data.corpus import Findings, ReadOptions, Sentence
from tabs.data.records import from_records
from tabs.data.source import Source
from tabs.errors import InputError

HUB_PREFIX = "hf:"
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"


def matches(source: Source) -> bool:
    return source.data.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM))


def read(source: Source) -> list[Sentence]:
    import datasets
    import pyarrow
    import pyarrow.parquet

    try:
        if source.data.startswith(_PARQUET):
            table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(source.data)).read()
        else:
            open_table = pyarrow.ipc.open_file if source.data.startswith(_ARROW_FILE) else pyarrow.ipc.open_stream
            table = open_table(source.data).read_all()
        table.validate(full=True)
        features, rows = datasets.Features.from_arrow_schema(table.schema), table.to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{source.name}: not a readable Parquet or Arrow file; was it cut short?") from error
    return from_records(enumerate(rows, 1), source.name, source.options, source.findings, _tag_names(features))


def is_dataset(name: str) -> bool:
    saved = any((Path(name) / marker).is_file() for marker in ("dataset_info.json", "dataset_dict.json"))
    return saved or name.startswith(HUB_PREFIX)


def read_dataset(name: str, options: ReadOptions, findings: Findings) -> list[Sentence]:
    """`name` is a folder written by `save_to_disk`, or hf:NAME[:CONFIG]:SPLIT for `load_dataset`."""
    import datasets

    path, *rest = name.removeprefix(HUB_PREFIX).split(":", 2)
    if name.startswith(HUB_PREFIX) and not rest:
        raise InputError(f"{name}: name a split too, as in {name}:train")
    try:
        if name.startswith(HUB_PREFIX):
            dataset = datasets.load_dataset(path, *rest[:-1], split=rest[-1])
        else:
            dataset = datasets.load_from_disk(name)
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise InputError(f"{name}: cannot load this data set ({error})") from error
    if isinstance(dataset, dict):
        raise InputError(f"{name}: holds the splits {', '.join(dataset)}; name one, as in {Path(name) / 'SPLIT'}")
    return from_dataset(dataset, name, options, findings)


def from_dataset(dataset: Any, name: str, options: ReadOptions, findings: Findings) -> list[Sentence]:
    return from_records(
        enumerate(dataset.with_format(None), 1), name, options, findings, _tag_names(dataset.features or {})
    )


def _tag_names(features: dict[str, Any]) -> dict[str, list[str]]:
    inner = {field: getattr(feature, "feature", None) for field, feature in features.items()}
    return {field: label.names for field, label in inner.items() if label is not None and hasattr(label, "names")}
