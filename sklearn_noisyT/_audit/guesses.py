"""The labels that the used rows would have without their own answers, and the doubt about them."""

from .._inputs.labels import recode_known
from .._model.cleaning.guesses import doubts_of, guess_labels
from .._model.tags.guesses import guess_tags
from .._model.tags.results import doubts_of_tags
from .._utils.execution import execution_context
from .._utils.typing import FloatArray
from .categories import Categories
from .review import Review
from .tags import to_cells, to_labels


def guess(review: Review) -> Categories:
    """The names are the state's classes, or for tags the sets that are guessed."""
    analysis, state = review.analysis, review.state
    if state.tags is not None:
        return to_labels(guess_tags(state, analysis.proven), analysis.names)
    proven = recode_known(analysis.proven, analysis.unanswered.classes, state.classes)
    with execution_context(None):
        return Categories(state.classes.tolist(), guess_labels(state, proven))


def doubts_of_guesses(review: Review, guesses: Categories) -> FloatArray:
    """The names must begin with those of ``guess``."""
    state = review.state
    if state.tags is None:
        return doubts_of(state, guesses.codes)
    return doubts_of_tags(state, to_cells(guesses.values(""), review.analysis.names))
