"""The chain of updates: every kind of evidence is one function from a state to a state.

Such a function learns its parameters from the rows, and keeps them in ``state.learnt``. If they are
there already, as for new rows, it only applies them. Votes have no new rows, and so always learn;
they also read the answers. doc/contributing.rst lists the steps that add a kind of evidence.
"""

from typing import NamedTuple

from ..state import State
from ..tags.answers import with_tag_answers
from .answers import Answers, with_answers
from .local import LocalColumns, with_local_noise
from .sources import Sources, with_sources
from .votes import Voting, with_votes


class Evidence(NamedTuple):
    """What is known of the rows besides their features and labels."""

    votes: Voting | None = None
    local: LocalColumns | None = None
    sources: Sources | None = None
    answers: Answers | None = None


def update(state: State, evidence: Evidence) -> State:
    """Apply all evidence to a state that has no answers yet.

    The first three steps each change the likelihood of a row's label. The answers come last,
    because the posterior that they correct is no longer such a product.
    """
    votes, local, sources, answers = evidence
    if votes is not None:
        state = with_votes(state, votes, answers)
    if local is not None:
        state = with_local_noise(state, local)
    if sources is not None:
        state = with_sources(state, sources)
    if answers is not None:
        state = (with_answers if state.tags is None else with_tag_answers)(state, answers)
    return state
