"""Submit, verify, rank and publish results."""

from crl_leaderboard.entry import SubmissionError
from crl_leaderboard.packing import submit
from crl_leaderboard.verification import verify

__all__ = ["SubmissionError", "submit", "verify"]
