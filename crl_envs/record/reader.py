"""Read a run folder, finished or not."""

import io
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crl_envs.errors import RecordError, located
from crl_envs.record import layout
from crl_envs.scenario.model import Scenario
from crl_envs.scenario.stored import from_data

Table = NDArray[np.void]
"""Rows with named columns, as in `table["reward"]`."""
_TYPES = {"reward": "f8", "time": "f8", "value": "f8", "name": "O"}


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise RecordError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(_read_text(path))
    except ValueError as error:
        raise RecordError(f"{path} is damaged: {error}") from None
    if not isinstance(data, dict):
        raise RecordError(f"{path} is damaged: it does not hold an object")
    return data


def read_table(path: Path) -> Table:
    """A last line without its line end was being written when the run died, and is left out."""
    columns = layout.COLUMNS[path.name]
    header, _, body = _read_text(path).partition("\n")
    body = body[: body.rfind("\n") + 1]
    if body and header != ",".join(columns):
        raise RecordError(f"{path} is damaged: expected the columns {','.join(columns)}")
    dtype = np.dtype([(name, _TYPES.get(name, "i8")) for name in columns])
    try:
        return np.loadtxt(io.StringIO(body), dtype, delimiter=",", ndmin=1) if body.strip() else np.empty(0, dtype)
    except ValueError as error:
        raise RecordError(f"{path} is damaged: {error}") from None


@dataclass(frozen=True)
class LifetimeRecord:
    """One lifetime's files, each read on first use. `crl_envs.record.layout` describes the columns."""

    folder: Path

    @cached_property
    def episodes(self) -> Table:
        return read_table(self.folder / layout.EPISODES)

    @cached_property
    def checkpoints(self) -> Table:
        return read_table(self.folder / layout.CHECKPOINTS)

    @cached_property
    def outcomes(self) -> Table:
        return read_table(self.folder / layout.OUTCOMES)

    @cached_property
    def scalars(self) -> Table:
        return read_table(self.folder / layout.SCALARS)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_json(self.folder / layout.SUMMARY)

    @property
    def is_finished(self) -> bool:
        return self.summary.get("status") == "finished"

    def actions(self, checkpoint: int) -> list[NDArray[Any]]:
        with np.load(layout.actions_file(self.folder, checkpoint), allow_pickle=False) as arrays:
            return list(arrays.values())


@dataclass(frozen=True)
class Run:
    """`details` is run.json. `lifetimes` holds those that have begun, in order."""

    folder: Path
    details: dict[str, Any]
    scenario: Scenario
    lifetimes: tuple[LifetimeRecord, ...]


def load_run(folder: str | os.PathLike[str]) -> Run:
    folder = Path(folder)
    if not (folder / layout.RUN).is_file():
        raise RecordError(f"{folder} is not a run folder: it has no {layout.RUN}")
    details = read_json(folder / layout.RUN)
    if details.get("format") != layout.FORMAT:
        raise RecordError(f"{folder} has format {details.get('format')!r}; this release reads format {layout.FORMAT}")
    with located(source=str(folder / layout.SCENARIO)):
        scenario = from_data(read_json(folder / layout.SCENARIO))
    folders = (layout.lifetime_folder(folder, index) for index in range(len(details["seeds"])))
    return Run(folder, details, scenario, tuple(LifetimeRecord(f) for f in folders if (f / layout.SUMMARY).exists()))
