"""Winners so plain that the rest of the race need not be run."""

from collections.abc import Iterator
from itertools import islice

from gmm_em._starts.search.race import FIRST_STEPS, Race
from gmm_em._starts.search.trials import Trial

_MOST_REPAIRS = 3  # Moves by which the first start may become clear-cut.
_AGREEING_STARTS = 3  # One for each of the first views.


def early_winner(race: Race, coming: Iterator[Trial | None], entrants: list[Trial]) -> Trial | None:
    """Judge the first few of the coming trials, and add them to the entrants."""
    entrants += filter(None, islice(coming, 1))
    if entrants and (winner := _clear_cut(race, entrants[0])):
        return winner
    entrants += filter(None, islice(coming, _AGREEING_STARTS - 1))
    return _agreed(race, entrants) if entrants and not race.is_crowded else None


def _clear_cut(race: Race, first: Trial) -> Trial | None:
    """The trial, mended if need be, if each component is one group, well apart from the others."""
    ranking = [first.advance(FIRST_STEPS)]
    for _ in range(_MOST_REPAIRS + 1):
        trial = ranking[0]
        if trial.error or not trial.is_mostly_apart:
            return None
        if not race.can_split(trial):
            return trial if trial.is_all_apart else None
        if not race.move(ranking):
            return None
    return None


def _agreed(race: Race, trials: list[Trial]) -> Trial | None:
    """The best trial, if different starts all do as well and its groups look Gaussian."""
    if not trials[0].has_enough_rows:
        return None
    for trial in trials[1:]:
        trial.advance(FIRST_STEPS)
    best = max(trials, key=lambda trial: trial.objective)
    if any(trial.error or not trial.is_like(best) for trial in trials):
        return None
    return best if race.looks_right(best) else None
