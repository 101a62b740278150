"""Shuffles, merges and sorts large tables on a cluster, and runs Python's functions there.

``overhand.dask`` has a quicker shuffle for Dask, which can also use the protocol ``overhand``.
"""

from overhand._client import Client, merge, shuffle, sort
from overhand._cuda_arrays import DeviceColumn
from overhand._dataset import Dataset
from overhand._device_dataset import DeviceDataset
from overhand._errors import CancelledError, Error, JobWarning
from overhand._futures import Future, as_completed

__all__ = [
    "CancelledError",
    "Client",
    "Dataset",
    "DeviceColumn",
    "DeviceDataset",
    "Error",
    "Future",
    "JobWarning",
    "as_completed",
    "merge",
    "shuffle",
    "sort",
]
