"""The time limit, Ctrl-C, and the threads on which networks train."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch

from osculant.progress import Update

Result = TypeVar("Result")


@dataclass
class Budget:
    """A deadline. Work is planned in steps, and the clock can only cut it short, which sets `cut`.

    `done` is the share of its work that the holder has finished, and `hurried` says that the
    holder's own work was cut.
    """

    end: float
    cut: threading.Event = field(default_factory=threading.Event)
    interrupted: threading.Event = field(default_factory=threading.Event)
    done: float = 0.0
    hurried: bool = False

    @classmethod
    def of(cls, seconds: float | None) -> Budget:
        return cls(math.inf if seconds is None else time.monotonic() + seconds)

    @property
    def was_cut(self) -> bool:
        return self.cut.is_set() or self.interrupted.is_set()

    def left(self) -> float:
        """Seconds to the deadline."""
        return 0.0 if self.interrupted.is_set() else max(0.0, self.end - time.monotonic())

    def spent(self) -> bool:
        """Whether work must stop. Ask only if there is more to do."""
        if self.left() > 0:
            return False
        self.hurry()
        return True

    def hurry(self) -> None:
        """Note that the clock has changed the work."""
        self.hurried = True
        self.cut.set()

    def part(self, share: float) -> Budget:
        """A budget for `share` of the time that is left."""
        return replace(self, end=time.monotonic() + share * self.left(), done=0.0)


def stretch(update: Update, start: float, end: float) -> Update:
    """Show some work's progress on one stretch of the bar."""
    return lambda done, status: update(start + done * (end - start), status)


def run_jobs(
    jobs: Sequence[Callable[[Budget], Result]], budget: Budget, update: Update, status: str
) -> list[Result | None]:
    """Run the jobs in order, on as many threads as torch may use, each computing on its own.

    Results therefore do not depend on the thread count, or on the caller's grad mode. The first
    job always runs; another that would start after the deadline gives None. Ctrl-C ends them all.
    """
    threads, parts = (
        torch.get_num_threads(),
        [replace(budget, done=0.0, hurried=False) for _ in jobs],
    )

    def run(number: int) -> Result | None:
        torch.set_num_threads(1)
        result = None if number and budget.spent() else jobs[number](parts[number])
        parts[number].done = 1.0
        return result

    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(run, number) for number in range(len(jobs))]
        try:
            while wait(futures, timeout=0.2).not_done:
                update(sum(part.done for part in parts) / len(parts), status)
        except KeyboardInterrupt:
            budget.interrupted.set()
        return [future.result() for future in futures]
    except BaseException:
        budget.interrupted.set()
        raise
    finally:
        pool.shutdown()
        torch.set_num_threads(threads)
