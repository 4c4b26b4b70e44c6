"""The share of planted problems that a default fit solves, and what each of its mechanisms earns.

python benchmarks/planted.py [solved] [mechanisms] [--seed 0] [--problems 25]
"""

import argparse
import warnings
from contextlib import nullcontext
from itertools import islice
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import print_header, print_machine, print_row
from families import FAMILIES, problems, score
from sklearn.mixture import GaussianMixture
from sklearn.utils.parallel import Parallel, delayed

from gmm_em import EMGaussianMixture
from gmm_em._starts.search.proposals import PROPOSALS
from gmm_em._starts.search.race import MOVES


def without(items, position):
    return items[:position] + items[position + 1 :]


# What to replace, within the package, to switch each mechanism off.
SEARCH = "_starts.search"
SWITCHES = {
    **{
        f"starts: {start.__name__}": (f"{SEARCH}.search.PROPOSALS", without(PROPOSALS, i))
        for i, start in enumerate(PROPOSALS)
    },
    **{
        f"moves: {move[0].__name__}": (f"{SEARCH}.race.MOVES", without(MOVES, i))
        for i, move in enumerate(MOVES)
    },
    "lumpiness": (f"{SEARCH}.proposals.lumpiness", lambda view: 1),
    "all moves": (f"{SEARCH}.race.MOVES", ()),
    "the race": (f"{SEARCH}.budget._STARTS", 1),
    "heavy tails": (f"{SEARCH}.search.HEAVY_TAILS", 2.0**17),
    "a rival for one cloud": (f"{SEARCH}.search._ONE_CLOUD", 2),
    "spikes": (f"{SEARCH}.search.spare_given_to_spike", lambda winner: None),
    "outliers": (f"{SEARCH}.search.adopt_outliers", lambda data, points, start, rng: start),
    "gains by chance": (f"{SEARCH}.moves._chance_gains", lambda points, weights: 0 * weights),
    "main directions": (f"{SEARCH}.budget._FEWEST_DIRECTIONS", 32),
    "the blur of grids": ("_models.ties._OF_STEP", 0),
    "the blur of spikes": ("_models.ties._OF_SPREAD", 0),
    "answers as classes": ("_models.ties._FEWEST_ANSWERS", np.inf),
    "borrowed shapes": ("_models.gaussian.borrow", lambda *arguments: None),
}


def share_solved(tasks, make=EMGaussianMixture, switch=None):
    warnings.simplefilter("ignore")
    with patch(f"gmm_em.{switch[0]}", switch[1]) if switch else nullcontext():
        return np.mean(
            [
                score(truth, make(truth.max() + 1, random_state=seed).fit_predict(X)) >= enough
                for seed, (X, truth, enough) in enumerate(tasks)
            ]
        )


def for_the_peer(X):
    """Text as 0/1 columns, and gaps filled with means."""
    table = pd.get_dummies(pd.DataFrame(X), dtype=float)
    return table.fillna(table.mean()).to_numpy()


def solved(name, seed, count):
    tasks = list(islice(problems(name, seed), count))
    filled = [(for_the_peer(X), *rest) for X, *rest in tasks]
    return share_solved(tasks), share_solved(filled, GaussianMixture)


def losses(name, seed, count):
    tasks = list(islice(problems(name, seed), count))
    return share_solved(tasks) - np.array(
        [share_solved(tasks, switch=s) for s in SWITCHES.values()]
    )


def by_family(measure, *arguments):
    return np.array(Parallel(n_jobs=-1)(delayed(measure)(name, *arguments) for name in FAMILIES))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["solved", "mechanisms"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems", type=int, default=25, help="for each family")
    arguments = parser.parse_args()
    print_machine()
    if "solved" in arguments.parts:
        shares = by_family(solved, arguments.seed, arguments.problems)
        print_header("family", "gmm_em", "GaussianMixture")
        for name, line in zip([*FAMILIES, "mean"], [*shares, shares.mean(axis=0)], strict=True):
            print_row(name, *(f"{share:.3f}" for share in line))
    if "mechanisms" in arguments.parts:
        lost = by_family(losses, arguments.seed, arguments.problems)
        print_header("without", "share lost", "most, in", "there")
        for name, own in zip(SWITCHES, lost.T, strict=True):
            print_row(name, f"{own.mean():.3f}", list(FAMILIES)[own.argmax()], f"{own.max():.2f}")
