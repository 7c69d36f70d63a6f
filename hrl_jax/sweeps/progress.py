"""The progress bar."""

import threading
import time

from rich import progress
from rich.console import Console


class ProgressBar(progress.Progress):
    """Counts in runs' worth of budget. By default it shows only on a terminal or in a notebook."""

    def __init__(self, show: bool | None) -> None:
        console = Console(stderr=True)
        super().__init__(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[rate]}"),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=console,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not (console.is_terminal or console.is_jupyter if show is None else show),
        )
        self._task = self.add_task("compiling", total=None, rate="", start=False)
        self._guard = threading.Lock()
        self._blocks: dict[str, tuple[float, int]] = {}
        self._runs, self._frames, self._began = 0.0, 0, 0.0

    def expect(self, runs: int) -> None:
        self._blocks, self._runs, self._frames, self._began = {}, 0.0, 0, time.perf_counter()
        self.reset(self._task, total=runs, description=f"{runs:,} runs", rate="")

    def report(self, block: str, runs: float, frames: int) -> None:
        """Takes a block's totals so far. Frames from before its first report are not this call's work."""
        with self._guard:
            runs_before, frames_before = self._blocks.get(block, (0.0, frames))
            self._blocks[block] = runs, frames
            self._runs += runs - runs_before
            self._frames += frames - frames_before
            rate = self._frames / (time.perf_counter() - self._began)
            shown = f"{rate / 1e6:,.1f} M frames/s" if rate >= 1e6 else f"{rate:,.0f} frames/s"
            self.update(self._task, completed=round(self._runs, 6), rate=shown)
