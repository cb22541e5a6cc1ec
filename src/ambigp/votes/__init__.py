"""Crowd votes in one form, whichever form they arrive in."""

from ambigp.votes.container import Votes
from ambigp.votes.convert import as_votes

__all__ = ["Votes", "as_votes"]
