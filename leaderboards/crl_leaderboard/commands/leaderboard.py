"""`crl leaderboard`."""

import argparse
from pathlib import Path

from crl_leaderboard.site import build_site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the folder for the site")
    default = Path("leaderboards", "submissions")
    parser.add_argument("--submissions", type=Path, default=default, metavar="DIR", help=f"default: {default}")
    parser.add_argument("--no-replay", action="store_true", help="check all but the actions, and mark the entries so")


def execute(arguments: argparse.Namespace) -> None:
    boards = build_site(arguments.submissions, arguments.out, replaying=not arguments.no_replay)
    entries = sum(len(board.standings) for board in boards)
    print(
        f"Checked {entries} entries. Open {arguments.out / 'index.html'}; the tables are in leaderboard.md beside it."
    )
