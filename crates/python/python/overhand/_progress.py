"""A job's progress bar, for terminals and notebooks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Callable[[float, str], None]]:
    """Gives a function that takes the share that is done, and what is going on."""
    if wanted is None:
        wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not wanted:
        yield lambda share, doing: None
        return
    from tqdm import tqdm

    with tqdm(
        total=1.0, leave=False, bar_format="{percentage:3.0f}% |{bar:30}| {elapsed}  {desc}"
    ) as bar:

        def show(share: float, doing: str) -> None:
            bar.n = min(share, 1.0)
            bar.set_description_str(doing)

        yield show
