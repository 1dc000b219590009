"""Reading a Parquet file, or a folder of them."""

from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.memory import require_memory
from ..._utils.optional import import_optional
from ..dataset import check_row_count
from .folders import list_files
from .table import Table, as_cells

PARQUET_SUFFIXES = (".parquet", ".pq")


def parquet_parts(folder: Path) -> list[Path]:
    """As for Spark and pyarrow, a name that starts with an underscore holds no data."""
    paths = [Path(name) for name in list_files(folder) if name.lower().endswith(PARQUET_SUFFIXES)]
    return [folder / path for path in paths if not any(part[0] == "_" for part in path.parts)]


def _to_cells(column: Any) -> np.ndarray:
    from pyarrow import types

    is_list = hasattr(column.type, "value_field")
    is_whole = types.is_integer(column.type) and not column.null_count
    if is_list or is_whole or types.is_floating(column.type):
        return column.to_numpy()
    return as_cells(column.to_pylist())


def read_parquet(path: Path) -> Table:
    arrow = import_optional("pyarrow", "tables")
    datasets = import_optional("pyarrow.dataset", "tables")
    parts = parquet_parts(path) if path.is_dir() else [path]
    # A subfolder such as label=cat stands for a column.
    folders = [name for part in parts for name in part.relative_to(path).parts[:-1]]
    keys = dict.fromkeys(name.partition("=")[0] for name in folders if "=" in name)
    partitioning = datasets.partitioning(
        arrow.schema([(key, arrow.string()) for key in keys]), flavor="hive"
    )
    options = {"format": "parquet", "partitioning": partitioning, "partition_base_dir": str(path)}
    dataset = datasets.dataset(list(map(str, parts)), **options)

    files, size = list(dataset.get_fragments()), 0
    for file in files:
        if set(file.physical_schema.names) != set(files[0].physical_schema.names):
            raise ValueError(f"{file.path} has other columns than {files[0].path}.")
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        size += sum(24 * chunk.num_values + 2 * chunk.total_uncompressed_size for chunk in chunks)
    check_row_count(dataset.count_rows(), path)
    require_memory(size, f"Reading {path}", "Audit a sample, or save the features as .npy.")
    # A column that is empty in one part has no type there, and whole numbers with gaps are floats.
    schemas = [dataset.schema, *(file.physical_schema for file in files)]
    schema = arrow.unify_schemas(schemas, promote_options="permissive")
    table = dataset.replace_schema(schema).to_table()
    if not table.num_rows:
        raise ValueError(f"{path} has no rows.")
    names = [name.strip() for name in table.column_names]
    return Table(path, names, [_to_cells(column) for column in table.columns])
