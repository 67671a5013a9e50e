"""Predictions on a stream, one partition at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from riata.data.chunk_stream import tables_of
from riata.data.stream import is_in_memory
from riata.inputs import Table, read_table
from riata.inputs.chunks import Chunks, is_streamed
from riata.inputs.values import Values


def predict_on(X: Any, predict: Callable[..., Values], meta: Values, **given: Any) -> Any:
    """`predict(X, **given)`, whose result with no rows is `meta`. For Dask it is lazy."""
    if not is_streamed(X):
        return predict(X, **given)
    for role, value in given.items():
        if is_in_memory(value) or is_streamed(value):
            raise ValueError(f"On a stream or a Dask collection, {role} must name a column of X")
    predict = partial(predict, **given)
    if isinstance(X, Chunks):
        parts, first_row = [meta], 0
        for chunk in tables_of(X):
            table = read_table(chunk)
            table.first_row, first_row = first_row, first_row + table.n_rows
            parts.append(predict(table))
        return np.concatenate(parts)

    from riata.data.dask_stream import is_frame, require_table, whole_rows  # Dask is optional

    require_table(X)
    of_block = partial(_of_block, predict, meta)
    if not is_frame(X):
        X = whole_rows(X)
        shape = {"chunks": (X.chunks[0], meta.shape[1:])} if meta.ndim > 1 else {"drop_axis": 1}
        return X.map_blocks(of_block, meta=meta, **shape)
    of_frame = partial(_of_frame, of_block)
    return X.map_partitions(of_frame, meta=of_frame(X._meta))


def _of_block(predict: Callable[[Table], Values], meta: Values, block: Any) -> Values:
    return predict(read_table(block)) if block.shape[0] else meta


def _of_frame(of_block: Callable[[Any], Values], frame: Any) -> Any:
    import pandas as pd

    values = of_block(frame)
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=frame.index)
