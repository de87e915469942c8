"""Reading arrays from an HDF5 file within the input size limit."""

import math
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from headstart.storage.file_errors import validate_unpacked_size


class HDF5ArrayReader:
    """Maps a path in the file to its array, through h5py's low-level API, which is much faster."""

    def __init__(self, file: h5py.File) -> None:
        self.file = file
        self._total_bytes = 0

    def __contains__(self, path: str) -> bool:
        return path in self.file

    def __getitem__(self, path: str) -> NDArray[Any]:
        try:
            dataset = h5py.h5d.open(self.file.id, path.encode())
        except KeyError:
            raise KeyError(path) from None
        shape, dtype = dataset.shape, dataset.dtype
        self._total_bytes += math.prod(shape) * dtype.itemsize
        validate_unpacked_size(self._total_bytes)
        if dtype.kind == "O":  # variable-length elements
            return np.asarray(self.file[path][()])
        array = np.empty(shape, dtype)
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
        return array
