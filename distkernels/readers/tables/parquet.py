"""Parquet: one file, or a folder of them whose paths may hold columns, as in ``label=cat/part-0.parquet``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from distkernels.errors import InputError, import_extra
from distkernels.locations import Location
from distkernels.readers.opening import decoding, open_file
from distkernels.readers.tables.arrow import block_of, texts_of
from distkernels.readers.tables.base import Chunk, Kind, Table

_VALUES_AT_ONCE = 2**21


class Parquet(Table):
    """The columns are those of the first file. Values in paths stay text, so that 007 is not 7."""

    def __init__(self, source: Location, parts: Sequence[str] = ()) -> None:
        self.source = source
        self.arrow = import_extra("pyarrow", "tables", f"Reading {source}")
        self.parts = [(source / path, _columns_in(path)) for path in parts] or [(source, {})]
        file, constants = self.parts[0]
        with self._open(file) as opened:
            self.types = {field.name: field.type for field in opened.schema_arrow}
            self.names = [*opened.schema_arrow.names, *(name for name in constants if name not in self.types)]

    @contextmanager
    def _open(self, file: Location) -> Iterator[Any]:
        parquet = import_extra("pyarrow.parquet", "tables", f"Reading {file}")
        with decoding(file, "Parquet"), open_file(file) as data:
            yield parquet.ParquetFile(data, page_checksum_verification=True)

    def kind(self, column: int) -> Kind:
        types, own = self.arrow.types, self.types.get(self.names[column], self.arrow.string())
        is_list = types.is_list(own) or types.is_large_list(own) or types.is_fixed_size_list(own)
        item = own.value_type if is_list else own
        numeric = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
        if any(is_kind(item) for is_kind in numeric):
            return "list" if is_list else "number"
        return "text"

    def chunks(self, texts: Sequence[int], values: Sequence[int]) -> Iterator[Chunk]:
        text_names, value_names = ([self.names[i] for i in columns] for columns in (texts, values))
        is_list = len(values) == 1 and self.kind(values[0]) == "list"
        n_rows = max(1024, _VALUES_AT_ONCE // (256 if is_list else len(values) + len(texts)))
        for file, constants in self.parts:
            with self._open(file) as opened:
                held = set(opened.schema_arrow.names)
                for name in {*text_names, *value_names} - held - constants.keys():
                    raise InputError(f"{file} lacks the column '{name}'; give all parts the same columns.")
                wanted = [name for name in text_names + value_names if name in held]
                for batch in opened.iter_batches(n_rows, columns=wanted, use_threads=False):
                    found = [
                        texts_of(batch[name])
                        if name in held
                        else np.full(len(batch), constants[name], object)
                        for name in text_names
                    ]
                    if not all(name.strip() for name in set(found[0])):
                        raise InputError(
                            f"A row of {file} has no '{text_names[0]}'; fill it in, or delete it."
                        )
                    if is_list:
                        yield Chunk(found, _lists(batch, value_names[0], file))
                    else:
                        columns = [batch[name] for name in value_names]
                        yield Chunk(found, block_of(columns) if columns else np.empty((len(batch), 0)))


def _lists(batch: Any, name: str, file: Location) -> NDArray[Any]:
    column = batch[name]
    lengths = column.value_lengths().unique().to_pylist()
    if len(lengths) != 1 or column.null_count:
        raise InputError(
            f"The lists under '{name}' in {file} differ in length; give all frames the same features."
        )
    return block_of([column.flatten()]).reshape(len(column), lengths[0])


def _columns_in(path: str) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(name): unquote(text).replace("__HIVE_DEFAULT_PARTITION__", "") for name, _, text in pairs}
