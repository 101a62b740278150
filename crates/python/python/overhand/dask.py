"""A quicker shuffle for Dask's ``shuffle``, ``merge``, ``set_index`` and ``sort_values``.

    client.register_plugin(overhand.dask.ShufflePlugin())

Dask still hashes the keys, places the partitions, carries the messages and restarts a shuffle that
has lost a worker. Only the cutting, the keeping and the joining of rows are Overhand's.
"""

import logging
import re
import warnings
from typing import Any

import distributed
from distributed import Scheduler, SchedulerPlugin

logger = logging.getLogger(__name__)
# The plugin rests on Dask's private classes. It has run on these releases.
KNOWN_RELEASES = ((2026, 7), (2026, 11))


def _why_unfit(releases: set[str]) -> str | None:
    first, last = KNOWN_RELEASES
    for release in sorted(releases):
        if not first <= tuple(map(int, re.findall(r"\d+", release)[:2])) <= last:
            known = " to ".join(f"{year}.{month}" for year, month in KNOWN_RELEASES)
            return (
                f"Overhand's shuffle knows distributed {known}, not {release}, so Dask's own stays"
            )
    return None


class ShufflePlugin(SchedulerPlugin):
    """Has Dask's peer-to-peer shuffles of pandas frames use Overhand's scatter and store.

    It lives in the scheduler, which tells every worker how to run each shuffle. So all workers do
    it alike, also those that join later. They and the scheduler must have ``overhand`` installed.
    """

    name = "overhand-shuffle"

    def __init__(self) -> None:
        self.client_release = distributed.__version__
        if why := _why_unfit({self.client_release}):
            warnings.warn(why, stacklevel=2)

    async def start(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        if self._fits():
            shuffles: Any = scheduler.plugins["shuffle"]
            retrieve = type(shuffles)._retrieve_spec
            shuffles._retrieve_spec = lambda id: self._choose(retrieve(shuffles, id))

    def _fits(self) -> bool:
        workers = self.scheduler.workers.values()
        releases = {worker.versions.get("packages", {}).get("distributed") for worker in workers}
        why = _why_unfit({self.client_release, distributed.__version__, *releases} - {None})
        if why:
            logger.warning(why)
            self.scheduler.log_event("warn", {"message": why})
        return why is None

    def _choose(self, spec: Any) -> Any:
        """The scheduler asks as each run of a shuffle starts."""
        is_registered = self.scheduler.plugins.get(self.name) is self
        if not is_registered or not self._fits():
            return spec
        from overhand._dask_shuffle import with_overhand

        return with_overhand(spec)
