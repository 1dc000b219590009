"""One line on standard error that says how far a slow task has come."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")

SLOW_SECONDS = 2.0  # a task that ends sooner shows nothing
_REFRESH_SECONDS = 0.5


class StatusLine:
    """All loops of a task report to it, so that many short ones still show that work goes on."""

    def __init__(self, task: str, delay: float) -> None:
        self.task = task
        self.start = time.monotonic()
        self.next_refresh = self.start + delay
        self.line: Any = None

    def track(self, items: Iterable[Item], title: str | None, total: int | None) -> Iterator[Item]:
        for n_done, item in enumerate(items, start=1):
            yield item
            if (now := time.monotonic()) >= self.next_refresh:
                self.next_refresh = now + _REFRESH_SECONDS
                step = f"{self.task}, {title.lower()}" if title else self.task
                self._write(f"{step}: block {n_done} of {total} [{now - self.start:.0f} s]")

    def _write(self, text: str) -> None:
        if self.line is None:
            from tqdm import tqdm

            self.line = tqdm(desc=text, bar_format="{desc}", leave=False)
        self.line.set_description_str(text)

    def close(self) -> None:
        if self.line is not None:
            self.line.close()
