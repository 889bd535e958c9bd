"""Read a YAML or JSON configuration into plain data, with OmegaConf's references resolved.

OmegaConf's own YAML reader turns `no` into False and `010` into 8, and keeps the last of two equal numeric keys, so
the data is built here from the parser's events and handed to OmegaConf afterwards.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from crl_envs.errors import ScenarioError
from crl_envs.scenario.values import BOOLEANS, NUMBER

MAX_BYTES = 32 << 20
MAX_DEPTH = 32
MAX_NODES = 2_000_000
_RESOLVER = re.compile(r"(?<!\\)(\\\\)*\$\{[^}]*(:|\$\{)")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


def scalar_from(text: str) -> Any:
    """The value of unquoted text."""
    lowered = text.lower()
    if lowered in ("", "~", "null"):
        return None
    if lowered in (".nan", ".inf", "+.inf", "-.inf"):
        return float(lowered.replace(".", ""))
    if len(text) < 100 and NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").replace("_", "").isdigit() else float(text)
    return BOOLEANS.get(lowered, text)


class _YamlReader:
    def __init__(self, text: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)
        self._anchors: dict[str, Any] = {}

    def document(self, text_keys: Collection[str]) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), 0, text_keys)
                if found is not None and value is not None:
                    raise self._error(event, "a second YAML document starts here; keep one in a file")
                found = found if value is None else value
        return found

    @staticmethod
    def _error(event: Any, cause: str) -> ScenarioError:
        return ScenarioError(cause, f"line {event.start_mark.line + 1}")

    def _value(self, event: Any, depth: int, text_keys: Collection[str], as_typed: bool = False) -> Any:
        if depth > MAX_DEPTH:
            raise self._error(event, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"no complete anchor &{event.anchor} comes before this")
            return self._anchors[event.anchor]
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._error(event, f"YAML tags such as {event.tag} are not read")
        if isinstance(event, yaml.ScalarEvent):
            value = scalar_from(event.value) if event.implicit[0] else event.value
            value = event.value if as_typed and value is not None else value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, depth + 1, text_keys))
        else:
            value = self._mapping(depth, text_keys)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, depth: int, text_keys: Collection[str]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be plain text")
            key = event.value
            if key in own:
                raise self._error(event, f"the key {key!r} appears twice")
            # The names under `params` belong to the env, so none of them is special.
            own[key] = self._value(
                next(self._events), depth + 1, () if key == "params" else text_keys, key in text_keys
            )
            if own[key] is None and key[:1].isdigit():
                raise self._error(event, f"a comma splits a number before {key!r}; write 9.8 or 1_000")
        bases = own.pop("<<", [])
        merged: dict[str, Any] = {}
        for base in reversed(bases if isinstance(bases, list) else [bases]):
            if not isinstance(base, dict):
                raise self._error(event, "`<<` merges only `key: value` pairs")
            merged |= base
        return merged | own


def read_yaml(text: str, text_keys: Collection[str]) -> Any:
    try:
        return _YamlReader(text).document(text_keys)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        tabbed = re.match(r" *\t", text.split("\n")[min(line, text.count("\n"))])
        cause = "a tab indents this line; YAML needs spaces" if tabbed else f"not valid YAML: {error.problem}"
        raise ScenarioError(cause, f"line {line + 1}") from None
    except yaml.YAMLError as error:
        raise ScenarioError(f"not valid YAML: {str(error).splitlines()[0]}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise ScenarioError(f"the key {key!r} appears twice")
        data[key] = value
    return data


def _read_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise ScenarioError(f"not valid JSON: {error.msg}", f"line {error.lineno}") from None
    except RecursionError:
        raise ScenarioError(_TOO_DEEP) from None


def read_file(path: Path, text_keys: Collection[str] = ()) -> Any:
    """The data in a UTF-8 file. Values of `text_keys` stay as they were typed."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ScenarioError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ScenarioError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ScenarioError("is not UTF-8 text; save it as UTF-8") from None
    data = _read_json(text) if path.suffix.lower() == ".json" else read_yaml(text, text_keys)
    if data is None:
        raise ScenarioError("the file is empty")
    return data


def _references_in(data: Any) -> list[str]:
    """Every text that holds `${`, after checking the data's depth and its size with aliases expanded."""
    found, count = [], 0
    pending = [(data, 0)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, str) and "${" in value:
            found.append(value)
        elif isinstance(value, Mapping | list | tuple):
            count += len(value)
            if depth > MAX_DEPTH or count > MAX_NODES:
                raise ScenarioError(_TOO_DEEP if depth > MAX_DEPTH else f"more than the limit of {MAX_NODES:,} values")
            pending.extend((item, depth + 1) for item in (value.values() if isinstance(value, Mapping) else value))
    return found


def resolve_references(data: Any) -> Any:
    """Replace each `${path.to.key}` with its value. Resolvers, which can read the environment, are refused."""
    references = _references_in(data)
    if not references:
        return data
    for text in references:
        if _RESOLVER.search(text):
            raise ScenarioError(f"{text!r} calls a resolver or nests references; only ${{path.to.key}} is allowed")
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        return OmegaConf.to_container(OmegaConf.create(data, flags={"allow_objects": True}), resolve=True)
    except OmegaConfBaseException as error:
        raise ScenarioError(str(error).splitlines()[0], str(error.full_key or "")) from None
