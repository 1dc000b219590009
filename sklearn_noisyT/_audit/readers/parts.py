"""A table that is a folder of files: its partitions, its splits, or a file for each annotator."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from ..._utils.messages import first_few
from ..dataset import check_row_count
from ..original import Part
from ..pictures import Pictures
from ..splits import names_a_split
from .features import IMAGE_PATH
from .folders import list_files
from .table import Table, as_cells
from .text import kind_of

PARQUET_SUFFIXES = (".parquet", ".pq")
_TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
_OTHER_SUFFIXES = (".crc", ".json", ".md", ".txt", ".arrow")
_DESCRIPTIONS = ("dataset_dict.json", "dataset_info.json", "state.json")  # of ``save_to_disk``
_HUB_SHARD = re.compile(r"(.+?)-\d{5}-of-\d{5}")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Formats that keep the files of earlier versions, by what marks their folder.
_VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def _saved_shards(folder: Path, files: list[str]) -> list[str]:
    """``save_to_disk`` lists its shards. Other .arrow files beside them are caches."""
    states = [Path(name) for name in files if Path(name).name == "state.json"]
    if "dataset_dict.json" in files:  # which has the order of the splits
        splits = json.loads((folder / "dataset_dict.json").read_bytes())["splits"]
        states = [Path(split, "state.json") for split in splits]
    return [
        (state.parent / shard["filename"]).as_posix()
        for state in states
        if (state.parent / "dataset_info.json").as_posix() in files
        for shard in json.loads((folder / state).read_bytes())["_data_files"]
    ]


def table_files(folder: Path) -> list[str]:
    """Return a folder's files of rows, or none if it is rather a folder of images."""
    files = list_files(folder)
    # As for Spark and pyarrow, a name that starts with an underscore holds no data.
    data = [name for name in files if not re.search("(^|/)_", name)]
    parts = _saved_shards(folder, files)
    parts = parts or [name for name in data if name.lower().endswith(PARQUET_SUFFIXES)]
    if parts:
        others = [name for name in files if not name.endswith(PARQUET_SUFFIXES + _OTHER_SUFFIXES)]
        return parts if len(others) <= max(len(parts), 10) else []
    if any(re.search(IMAGE_PATH, name) for name in files):
        return []
    texts = [name for name in data if kind_of(Path(name)) in _TEXT_SUFFIXES]
    return [name for name in texts if _split_of(name)] or texts


def _split_of(name: str) -> str:
    """Find the split in test/0.parquet, data/test-00000-of-00002.parquet or test.csv."""
    *folders, file = name.split("/")
    shard = _HUB_SHARD.match(file)
    stem = shard[1] if shard else re.sub(r"[-_]?\d+$", "", file.partition(".")[0])
    named = [one for one in (*folders, stem) if "=" not in one and names_a_split(one)]
    return named[-1] if named else ""


def _splits_of(folder: Path, names: list[str]) -> list[str]:
    """Hugging Face's layouts name their splits, whatever those are called."""
    if (folder / "dataset_dict.json").is_file():
        return [name.partition("/")[0] for name in names]
    shards = [shard[1] for name in names if (shard := _HUB_SHARD.match(Path(name).name))]
    if len(shards) == len(names) and len(set(shards)) > 1:
        return shards
    splits = list(map(_split_of, names))
    # In split_1.parquet and split_2.parquet, the word only numbers the files.
    return [""] * len(names) if set(splits) <= {"split", "fold"} else splits


def _refuse_versions(folder: Path, names: list[str]) -> None:
    homes = {home for name in names for home in (folder.absolute() / name).parents}
    for home in sorted(homes):
        for mark, kind in _VERSIONED.items():
            if any(home.glob(mark)):
                raise ValueError(
                    f"{home} is a table in the {kind} format, whose files also hold rows that were "
                    "deleted or replaced. Export its current version as Parquet, and audit that."
                )


def _add_partitions(table: Table, name: str) -> None:
    """A subfolder such as label=cat stands for a column, unless the file has that too."""
    for folder in Path(name).parts[:-1]:
        key, is_partition, value = map(unquote, folder.partition("="))
        if is_partition and key not in table.names:
            table.put(key, as_cells([None if value == _NO_PARTITION else value] * len(table)))


def _check_columns(tables: list[Table], has_splits: bool) -> list[str]:
    """Return the columns' names. A split may lack one, as a test set lacks its labels."""
    widest = max(tables, key=lambda table: len(table.names))
    for table in tables:
        lacking, further = set(widest.names) - set(table.names), set(table.names) - {*widest.names}
        if further or len(lacking) > has_splits or table.pictures.keys() != widest.pictures.keys():
            raise ValueError(f"{table.path} has other columns than {widest.path}.")
        if len(set(table.names)) < len(table.names):
            raise ValueError(f"{table.path} has two columns of one name. Rename one.")
    return widest.names


def _stacked(columns: list[np.ndarray]) -> np.ndarray:
    if all(column.dtype.kind in "iuf" for column in columns):
        return np.concatenate(columns)
    return np.concatenate([column.astype(object) for column in columns])


def stack(tables: list[Table], folder: Path, splits: list[str]) -> Table:
    """Put tables below one another. ``splits`` has the name of each one's split, or ""."""
    check_row_count(sum(map(len, tables)), folder)
    names = _check_columns(tables, any(splits))

    def cells(table: Table, name: str) -> np.ndarray:
        return table.column(name) if name in table.names else np.full(len(table), None)

    whole = Table(folder, names, [_stacked([cells(one, name) for one in tables]) for name in names])
    first = max(tables, key=lambda table: len(table.names))
    whole.separator, whole.sample, whole.answers = first.separator, first.sample, first.answers
    whole.parts = [table.parts[0] for table in tables]
    starts = np.cumsum([0, *(part.n_records for part in whole.parts)])
    whole.records = np.concatenate([t.records + at for t, at in zip(tables, starts, strict=False)])
    if any(splits):
        whole.splits = [name for t, name in zip(tables, splits, strict=True) for _ in range(len(t))]
    for name in first.pictures:
        chunks = [chunk for table in tables for chunk in table.pictures[name].chunks()]
        whole.pictures[name] = Pictures.of(name, list(whole.parts), chunks)
    for name in first.class_names:
        declared = [one for table in tables for one in table.class_names.get(name, ())]
        whole.class_names[name] = list(dict.fromkeys(declared))
    return whole


def _add_annotators(tables: list[Table], folder: Path) -> None:
    """doccano writes a file for each member of a project, and each has the examples' ids."""
    if not all({"id", "label", "Comments"} <= set(table.names) for table in tables):
        raise ValueError(
            f"{folder} holds {first_few([table.path.name for table in tables])}. Give one of them "
            "as INPUT, or name the files for their splits, as train.csv and test.csv."
        )
    for table in tables:
        table.put("annotator", as_cells([table.path.stem] * len(table)))


def read_parts(folder: Path, read: Callable[[Path], Table], notes: list[str]) -> Table:
    names = table_files(folder)
    _refuse_versions(folder, names)
    tables, splits = [], _splits_of(folder, names)
    for name in names:
        tables.append(read(folder / name))
        _add_partitions(tables[-1], name)
        check_row_count(sum(map(len, tables)), folder)
    if tables[0].parts[0].kind != "arrow" and len(tables) > 1 and not any(splits):
        _add_annotators(tables, folder)
    if len(names) > 1:
        notes.append(f"Read as one table: {first_few(names)}.")
    table = stack(tables, folder, splits)
    if names[0].endswith(".arrow"):
        described = [name for name in list_files(folder) if Path(name).name in _DESCRIPTIONS]
        table.parts += [Part.of(folder / name, "description", 0) for name in described]
    return table
