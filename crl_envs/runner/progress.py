"""A progress bar for each lifetime. It follows the record, so it costs the run nothing."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, TextColumn

from crl_envs.record.layout import EPISODES, EpisodeRow
from crl_envs.scenario.model import Scenario


def _share_done(scenario: Scenario, folder: Path) -> float:
    with suppress(OSError, IndexError, ValueError), (folder / EPISODES).open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - 512))
        last = dict(zip(EpisodeRow._fields, file.read().split(b"\n")[-2].split(b","), strict=True))
        if all(item.steps for item in scenario.experiences):
            return int(last["step"]) / max(1, sum(item.budget for item in scenario.experiences))
        return int(last["block"]) / len(scenario.blocks)
    return 0.0


@contextmanager
def showing_progress(scenario: Scenario, folders: Sequence[Path]) -> Iterator[None]:
    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    stop = threading.Event()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task(scenario.name, total=len(folders))

        def follow() -> None:
            while not stop.wait(0.25):
                progress.update(bar, completed=sum(_share_done(scenario, folder) for folder in folders))

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            stop.set()
            follower.join()
