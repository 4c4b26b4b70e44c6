"""Choosing among trials, and improving on the winner."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from gmm_em._backends.records import FitError
from gmm_em._starts.search.additions import Members
from gmm_em._starts.search.moves import ROUND, moved
from gmm_em._starts.search.points import Points
from gmm_em._starts.search.proposals import Proposal
from gmm_em._starts.search.trials import APART, Trial

_SETTLING = 20  # Steps, for a trial that leads or may.
_HOPE = 0.01  # Per row. A rival that is further behind after a round is dropped.
_FOR_GROUPS = 4  # Times the budget. Among separate groups, each move that gains mends a real fault.

#: For each kind of move: the components to add, and whether the first must survive the mergers.
MOVES = (
    (Members.clear_cuts, False),
    (Members.knots, False),
    (Members.strays, True),
    (Members.any_cuts, True),
)


def race(
    points: Points, n_components: int, rng: np.random.Generator, proposals: Sequence[Proposal]
) -> Trial:
    """Drop the worse half after each round. A first start with separate groups needs no rival."""
    coming = (propose(points, n_components, rng).climb(ROUND) for propose in cycle(proposals))
    trials = [next(coming)]
    if not trials[0].is_apart:
        trials += islice(coming, points.budget.n_starts - 1)
    while len(trials) > 1:
        trials = sorted(trials, key=lambda trial: -trial.score)[: (len(trials) + 1) // 2]
        for trial in trials:
            trial.climb(ROUND)
    if trials[0].climb(points.budget.limited(_SETTLING)).score == -np.inf:
        raise FitError("No start could be made.")
    return trials[0]


def leaders(leader: Trial, rng: np.random.Generator) -> Iterator[Trial]:
    """This trial, and each that beats the last. Each kind of move is made while it gains."""
    yield leader
    members, budget, total = Members(leader, rng), leader.points.budget, leader.points.total
    n_steps = budget.n_steps * (_FOR_GROUPS if leader.overlap < 2 * APART else 1)
    for find_additions, is_spared in MOVES:
        while n_steps > 0 and (additions := find_additions(members)):
            n_steps -= 3 * ROUND
            if not (rival := moved(leader, additions, is_spared)):
                break
            if rival.climb(ROUND).score > leader.score - _HOPE * total:
                rival.climb(budget.limited(_SETTLING))
            n_steps -= rival.n_steps
            if not rival.score > leader.score + budget.margin * total:
                break
            yield (leader := rival)
            members = Members(leader, rng)
