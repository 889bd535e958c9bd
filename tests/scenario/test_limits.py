"""Small files that expand without bound, and large ones, are refused in a process with little time and memory."""

import json
import subprocess
import sys

import pytest

LOAD_ALL = """
import resource, sys
import psutil
from crl_envs import ScenarioError, load_scenario
import habitat_continual.benchmark

load_scenario("cartpole-physics")
room, spent = psutil.Process().memory_info().vms + (400 << 20), int(sum(psutil.Process().cpu_times()[:2]))
resource.setrlimit(resource.RLIMIT_AS, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (spent + 30, spent + 30))
for path in sys.argv[1:]:
    try:
        print("loaded", load_scenario(path).name)
    except ScenarioError as error:
        print(error)
"""
ONE = "experiences: [{env: CartPole-v1, steps: 5}]\n"
STORED = {"format": 1, "name": "s", "tasks": [{"env": "CartPole-v1"}]}
BLOCK = {"kind": "learn", "experiences": [{"task": 0, "steps": 1}] * 10_000}


def levels(first, later, count=28):
    return "vars:\n  a0: " + first + "\n" + "".join(f"  a{n + 1}: {later(n)}\n" for n in range(count))


ALIASES = levels("&a0 [x, x]", lambda n: f"&a{n + 1} [*a{n}, *a{n}, *a{n}]")
LISTS = levels("[x, x]", lambda n: json.dumps([f"${{..a{n}}}"] * 3))
TEXTS = levels("xx", lambda n: f"${{vars.a{n}}}" * 9)
KEYS = ", ".join(f"k{n}: 1" for n in range(5000))
FILES = {
    "aliases.yaml": (ALIASES + ONE, "2,000,000 values"),
    "stored-aliases.yaml": (ALIASES + "blocks: *a28\nformat: *a28", "2,000,000 values"),
    "habitat-aliases.yaml": (ALIASES + "simulator: *a28", "2,000,000 values"),
    "aliased-text.yaml": (f"vars: [&a {'x' * 100_000}{', *a' * 1000}]\n" + ONE, "32 MiB of text"),
    "aliased-depth.yaml": (levels("&a0 [x]", lambda n: f"&a{n + 1} [*a{n}]", 2000) + ONE, "32 levels"),
    "merges.yaml": (f"vars: [&a {{{KEYS}}}{', {<<: *a}' * 20_000}]\n" + ONE, "2,000,000 values"),
    "lists.yaml": (LISTS + ONE, "2,000,000 values"),
    "texts.yaml": (TEXTS + ONE, "32 MiB of text"),
    "habitat-texts.yaml": (TEXTS + "simulator: {}", "32 MiB of text"),
    "empty-texts.yaml": (TEXTS.replace("xx", "''") + "name: a${vars.a28}\n" + ONE, "loaded a"),
    "chain.yaml": ("name: ${vars.a999}\n" + levels("x", lambda n: f"${{.a{n}}}", 999) + ONE, "32 times"),
    "openings.yaml": (f"name: '{'${' * 500_000}'\n" + ONE, "malformed"),
    "long.yaml": ("#" * (33 << 20), "32 MiB of text"),
    "deep.json": ("[" * 100_000, "32 levels"),
    "wide.json": (f"[{'[],' * 10_000_000}1]", "2,000,000 values"),
    "digits.json": ('{"experiences": [{"env": "CartPole-v1", "steps": ' + "9" * 10_000 + "}]}", "above the limit"),
    "tasks.json": (json.dumps({"experiences": [0] * 200_001}), "200,000 tasks or experiences"),
    "repeats.json": (json.dumps(STORED | {"blocks": [BLOCK, *[{"same_as": 0}] * 20_000]}), "200,000 tasks"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on address space")
def test_files_beyond_the_limits_are_refused_under_a_memory_cap(tmp_path):
    for name, (text, _) in FILES.items():
        (tmp_path / name).write_text(text)
    result = subprocess.run([sys.executable, "-c", LOAD_ALL, *FILES], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for line, (name, (_, message)) in zip(result.stdout.splitlines(), FILES.items(), strict=True):
        assert message in line, name
        assert len(line) < 300, name
