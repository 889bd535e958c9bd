"""The committed submissions, and ways to alter one."""

import zipfile
from dataclasses import replace
from pathlib import Path

ROOT = Path(__file__).parents[1]
SUBMISSIONS = ROOT / "leaderboards" / "submissions"
CARTPOLE = SUBMISSIONS / "cartpole-5" / "ppo+replay.zip"
PENDULUM = SUBMISSIONS / "pendulum-revisits" / "ppo+replay.zip"


def with_lifetime(entry, index, **changes):
    """Each change is a new value, or a function that alters a copy of the old one in place."""
    lifetime, values = entry.lifetimes[index], {}
    for name, change in changes.items():
        values[name] = getattr(lifetime, name).copy() if callable(change) else change
        if callable(change):
            change(values[name])
    return replace(
        entry, lifetimes=(*entry.lifetimes[:index], replace(lifetime, **values), *entry.lifetimes[index + 1 :])
    )


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path
