"""Write a run folder. Rows go straight to the operating system, so a killed run keeps every finished episode."""

import json
import os
import platform
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil
from numpy.typing import NDArray

from crl_envs.errors import RecordError
from crl_envs.record import layout
from crl_envs.record.layout import CheckpointRow
from crl_envs.scenario.model import Scenario
from crl_envs.scenario.stored import to_data

_LIBRARIES = ("crl-envs", "gymnasium", "numpy", "numba", "torch", "stable-baselines3", "ale-py", "minigrid", "ray")
_NAME = re.compile(r"\w[\w ./:+-]*")
_EPISODE_LINE = "%d,%d,%d,%d,%d,%d,%d,%d,%r,%d,%d,%.3f\n"


def _unwritable(path: Path, error: OSError) -> RecordError:
    return RecordError(f"cannot write {path}: {error.strerror}. What was recorded before this is intact")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file so that it is either whole or as it was before."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, data: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(data, indent=1, default=str).encode() + b"\n")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def create_run(folder: Path, scenario: Scenario, details: Mapping[str, Any]) -> None:
    """Claim a new or empty folder. Of two runs that are given the same one, only the first gets it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError
        (folder / layout.RUN).touch(exist_ok=False)
    except FileExistsError:
        raise RecordError(f"{folder} already exists and is not an empty folder; choose another") from None
    except OSError as error:
        raise _unwritable(folder, error) from error
    write_json(folder / layout.SCENARIO, to_data(scenario))
    head = {"format": layout.FORMAT, "scenario": scenario.name, "digest": scenario.digest}
    made = {"created": datetime.now(UTC).isoformat(timespec="seconds"), "versions": _versions()}
    write_json(folder / layout.RUN, {**head, **details, **made})


class LifetimeLog:
    """Appends to one lifetime's folder. Leaving it as a context manager writes the summary, whatever happened."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.rows = folder, 0
        self.summary: dict[str, Any] = {}
        """Further entries for summary.json."""
        self._began, self._cpu_began = time.perf_counter(), time.process_time()
        self._process, self._peak_memory = psutil.Process(), 0
        (folder / layout.ACTIONS).mkdir(parents=True)
        self._files = {name: (folder / name).open("ab", buffering=0) for name in layout.COLUMNS}
        for name, columns in layout.COLUMNS.items():
            self._append(name, ",".join(columns) + "\n")
        write_json(folder / layout.SUMMARY, {"status": "running", "started": time.time(), "pid": os.getpid()})
        self._started = time.time()

    def _append(self, name: str, text: str) -> None:
        data = text.encode()
        try:
            while data:
                data = data[self._files[name].write(data) :]
        except OSError as error:
            raise _unwritable(self.folder / name, error) from error

    def episodes(self, rows: Sequence[tuple[Any, ...]], outcomes: Sequence[Mapping[str, float]] = ()) -> None:
        """Each of `rows` is an `EpisodeRow` without its time."""
        now = time.perf_counter() - self._began
        self._append(layout.EPISODES, "".join([_EPISODE_LINE % (*row, now) for row in rows]))
        for index, measures in enumerate(outcomes, self.rows):
            for name, value in measures.items():
                self._named(layout.OUTCOMES, index, name, value)
        self.rows += len(rows)

    def _named(self, file: str, key: int, name: str, value: float) -> None:
        # Such names need no quoting, and no spreadsheet takes one for a formula.
        if not _NAME.fullmatch(name):
            raise RecordError(f"the name {name!r} must start with a letter and hold only letters, digits and _ ./:+-")
        self._append(file, f"{key},{name},{float(value)!r}\n")

    def scalar(self, step: int, name: str, value: float) -> None:
        self._named(layout.SCALARS, step, name, value)

    def checkpoint(self, row: CheckpointRow, actions: Sequence[NDArray[Any]]) -> None:
        with replacing(layout.actions_file(self.folder, row.checkpoint)) as file:
            np.savez_compressed(file, *actions)
        self._append(layout.CHECKPOINTS, ",".join(map(str, row)) + "\n")
        self._note_memory()

    def _note_memory(self) -> None:
        self._peak_memory = max(self._peak_memory, self._process.memory_info().rss)

    def close(self, error: BaseException | None = None) -> None:
        for file in self._files.values():
            file.close()
        self._note_memory()
        summary = {
            "status": "finished" if error is None else "stopped" if isinstance(error, KeyboardInterrupt) else "failed",
            "error": None if error is None else f"{type(error).__name__}: {error}",
            "started": self._started,
            "wall_seconds": time.perf_counter() - self._began,
            "cpu_seconds": time.process_time() - self._cpu_began,
            "peak_memory_bytes": self._peak_memory,
        }
        write_json(self.folder / layout.SUMMARY, summary | self.summary)

    def __enter__(self) -> "LifetimeLog":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)
