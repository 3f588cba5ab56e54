"""The one search loop. It shares a budget among the searches for one or several targets."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Literal, Protocol

from gesr_jax.engine.clock import Clock
from gesr_jax.engine.displays import showing
from gesr_jax.engine.progress import Progress
from gesr_jax.evolution.devices import Devices

Callback = Callable[[Progress], Any]
Limit = Literal["time_limit", "max_evaluations", "interrupted", "callback"]
MOST_AT_ONCE = 2**30  # evaluations; the devices count in int32


class TargetSearch(Protocol):
    """The search for one target: a table's, or a state's derivative."""

    @property
    def evaluations(self) -> int: ...

    @property
    def is_finished(self) -> bool:
        """Whether more search would not change its answer."""

    @property
    def has_answer(self) -> bool:
        """Until it has, the time limit does not stop it."""

    @property
    def seconds_needed(self) -> float:
        """For another epoch and then to choose its answer."""

    def prepare(self) -> list[Future[Any]]:
        """Starts whatever compilation `step` needs, and returns what is still under way."""

    def step(self, allowance: int) -> None:
        """One epoch, within so many evaluations."""

    def pause(self) -> None:
        """Starts no further epoch until the next step."""

    def progress(self, seconds: float) -> Progress: ...

    def save(self) -> None:
        """Writes its checkpoint, if it has one."""


def run(
    searches: Sequence[TargetSearch],
    max_evaluations: float,
    clock: Clock,
    devices: Devices,
    shows: bool | str,
    callback: Callback | None,
) -> Limit | None:
    """Steps the search that has had least, until all are finished or a limit is met. Says which.

    Hosts differ in their clocks and signals, so they stop when any one of them would.
    """

    def on_any_host(holds: bool) -> bool:
        return any(devices.from_all_hosts(holds))

    def is_interrupted() -> bool:
        if (is_agreed := on_any_host(clock.interrupted)) and not clock.interrupted:
            clock.interrupt()
        return is_agreed

    def limit_met(waiting: list[TargetSearch], allowance: float) -> Limit | None:
        if is_interrupted():
            return "interrupted"
        if allowance < 1:
            return "max_evaluations"
        is_late = clock.seconds_left() < sum(search.seconds_needed for search in waiting)
        return "time_limit" if all(s.has_answer for s in waiting) and on_any_host(is_late) else None

    limit: Limit | None = None
    try:
        with showing(shows) as display:
            while not limit and (waiting := [s for s in searches if not s.is_finished]):
                allowance = max_evaluations - sum(search.evaluations for search in searches)
                if limit := limit_met(waiting, allowance):
                    break
                search = min(waiting, key=lambda search: search.evaluations)
                clock.wait_for_compilation(search.prepare)
                if is_interrupted():
                    break
                search.step(int(min(allowance, MOST_AT_ONCE)))
                if search.is_finished:
                    search.pause()
                now = clock.elapsed()
                display.update(now, functools.partial(waiting[0].progress, now))
                if on_any_host(bool(callback and callback(search.progress(now)))):
                    limit = "callback"
        for search in searches:
            search.save()
    except KeyboardInterrupt:  # from the user's signal handler, perhaps in mid-step, so not saved
        clock.interrupt()
    finally:
        for search in searches:
            search.pause()
    return "interrupted" if is_interrupted() else limit
