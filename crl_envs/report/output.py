"""Write a set of generated files without ever replacing one of the user's own."""

import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path

from crl_envs.errors import RecordError
from crl_envs.record.reader import read_json
from crl_envs.record.writer import replacing, unwritable, write_json

MANIFEST, FORMAT = ".crl-files.json", 1


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write_files(folder: Path, files: Mapping[str, bytes], stale: Collection[str] = ()) -> None:
    """A manifest tells our earlier files from any others. Those whose suffix is `stale` go, unless among `files`."""
    try:
        known = read_json(folder / MANIFEST).get("files", {}) if (folder / MANIFEST).exists() else {}
        present = {path.name: path for path in folder.glob("*") if path.name in known or path.name in files}
        ours = {name for name, path in present.items() if _digest(path.read_bytes()) == known.get(name)}
        if foreign := sorted(present.keys() & files.keys() - ours):
            raise RecordError(f"{folder / foreign[0]} was not written by crl, or has been edited; choose another place")
        folder.mkdir(parents=True, exist_ok=True)
        digests = {name: known[name] for name in ours}
        try:
            for name, data in files.items():
                with replacing(folder / name) as file:
                    file.write(data)
                digests[name] = _digest(data)
            for name in ours - files.keys():
                if present[name].suffix in stale:
                    present[name].unlink()
        finally:
            write_json(folder / MANIFEST, {"format": FORMAT, "files": digests})
    except OSError as error:
        raise unwritable(folder, error) from error
