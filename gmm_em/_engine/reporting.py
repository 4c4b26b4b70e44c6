"""Who is told of each step of a fit, and what ``verbose`` shows."""

import math
from time import perf_counter
from typing import Any

lazy from tqdm.auto import tqdm


class Reporter:
    """Shows nothing."""

    def begin(self, index: int) -> None:
        pass

    def step(self, n_iter: int, history: list[float]) -> None:
        pass

    def end(self, converged: bool, objective: float) -> None:
        pass

    def close(self) -> None:
        pass


class Printer(Reporter):
    """The lines that GaussianMixture prints, which people parse."""

    def __init__(self, with_times: bool, interval: int, scale: float) -> None:
        self.with_times, self.interval, self.scale = with_times, interval, scale

    def begin(self, index: int) -> None:
        print(f"Initialization {index}")
        self.began = self.last_printed = perf_counter()

    def step(self, n_iter: int, history: list[float]) -> None:
        if n_iter % self.interval == 0:
            change = self.scale * (history[-1] - (history[-2] if len(history) > 1 else -math.inf))
            before, self.last_printed = self.last_printed, perf_counter()
            detail = f"\t time lapse {self.last_printed - before:.5f}s\t ll change {change:.5f}"
            print(f"  Iteration {n_iter}{detail if self.with_times else ''}")

    def end(self, converged: bool, objective: float) -> None:
        objective *= self.scale
        detail = f" time lapse {perf_counter() - self.began:.5f}s\t lower bound {objective:.5f}."
        outcome = "converged" if converged else "did not converge"
        print(f"Initialization {outcome}.{detail if self.with_times else ''}")


class ProgressBar(Reporter):
    def __init__(self) -> None:
        self.bar = progress_bar(desc="EM", unit=" passes")

    def begin(self, index: int) -> None:
        self.bar.set_description(f"EM, start {index + 1}")

    def step(self, n_iter: int, history: list[float]) -> None:
        self.bar.set_postfix_str(f"log-likelihood {history[-1]:.5f}", refresh=False)
        self.bar.update()

    def close(self) -> None:
        self.bar.close()


def progress_bar(shown: bool = True, **options: Any) -> Any:
    return tqdm(disable=not shown, **options)


def reporter_for(verbose: int | str, interval: int, scale: float) -> Reporter:
    if isinstance(verbose, str):
        return ProgressBar()
    return Printer(verbose >= 2, interval, scale) if verbose else Reporter()
