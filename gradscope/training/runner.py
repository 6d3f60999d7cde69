"""Training in a background thread, which leaves the kernel free to answer the dashboard's controls."""

import threading
from collections.abc import Callable


class Run:
    """A handle on `GradientDebugger.run`. Requests take effect between steps."""

    def __init__(self, train_step: Callable[[int], None], total: int, notify: Callable[[], None]) -> None:
        self.total, self.done = total, 0
        self.error: BaseException | None = None
        self._train_step, self._notify = train_step, notify
        self._changed = threading.Condition()
        # How many more steps may start: all of them, or while paused, those that were asked for singly.
        self._allowed: int | None = None
        self._stopping = self._waiting = False
        self._ended = threading.Event()
        self.thread = threading.Thread(target=self._loop, name="gradscope training", daemon=True)

    @property
    def status(self) -> str:
        """One of "running", "paused", "finished", "stopped" and "failed"."""
        if not self.is_active:
            return "failed" if self.error else "finished" if self.done == self.total else "stopped"
        return "paused" if self._waiting else "running"

    @property
    def is_active(self) -> bool:
        """Whether it is running or paused."""
        return not self._ended.is_set()

    def _loop(self) -> None:
        try:
            while self.done < self.total and self._may_go_on():
                self._train_step(self.done)
                self.done += 1
        except BaseException as error:
            self.error = error
        finally:
            self._ended.set()
            self._notify()

    def _may_go_on(self) -> bool:
        if self._allowed == 0:
            self._waiting = True
            self._notify()
        with self._changed:
            self._changed.wait_for(lambda: self._stopping or self._allowed != 0)
            self._waiting = False
            if self._allowed:
                self._allowed -= 1
            return not self._stopping

    def pause(self) -> None:
        """Wait before the next step."""
        with self._changed:
            self._allowed = 0

    def step(self) -> None:
        """Make one more step, and pause."""
        with self._changed:
            self._allowed = (self._allowed or 0) + 1
            self._changed.notify()

    def resume(self) -> None:
        """Go on after a pause."""
        with self._changed:
            self._allowed = None
            self._changed.notify()

    def stop(self) -> None:
        """End the run before the next step."""
        with self._changed:
            self._stopping = True
            self._changed.notify()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the run ends, and raise what ended it, if anything did. False if `timeout` seconds pass first.

        Interrupting the wait stops the run. In a notebook, no control answers while a cell waits.
        """
        try:
            if ended := self._ended.wait(timeout):
                # The listeners are still showing the end.
                self.thread.join()
        except KeyboardInterrupt:
            self.stop()
            raise
        if self.error is not None:
            raise self.error
        return ended

    def __repr__(self) -> str:
        failure = f": {type(self.error).__name__}" if self.error else ""
        return f"<Run {self.status} at {self.done:,} of {self.total:,} steps{failure}>"
