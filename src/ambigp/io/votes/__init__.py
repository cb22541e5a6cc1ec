"""Crowd votes in one form, whichever form they arrive in."""

from ambigp.io.votes.container import Votes
from ambigp.io.votes.convert import as_votes

__all__ = ["Votes", "as_votes"]
