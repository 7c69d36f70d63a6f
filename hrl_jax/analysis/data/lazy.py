"""Arrays that xarray reads from block files only when, and only where, they are indexed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing


class _Array(BackendArray):
    def __init__(self, shape: tuple[int, ...], dtype: Any, read: Callable[..., np.ndarray]) -> None:
        self.shape, self.dtype, self._read = shape, np.dtype(dtype), read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._get)

    def _get(self, key: tuple[Any, ...]) -> np.ndarray:
        positions = [np.arange(size)[index] for size, index in zip(self.shape, key, strict=True)]
        values = self._read(*map(np.atleast_1d, positions))
        return values.reshape([len(index) for index in positions if np.ndim(index)])


def lazy_variable(sizes: dict[str, int], dtype: Any, read: Callable[..., np.ndarray]) -> xr.Variable:
    """`read` takes an array of positions for each dimension, and returns the values at their product."""
    array: Any = indexing.LazilyIndexedArray(_Array(tuple(sizes.values()), dtype, read))
    return xr.Variable(tuple(sizes), indexing.MemoryCachedArray(indexing.CopyOnWriteArray(array)))
