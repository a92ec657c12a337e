"""Compares labq's search with Optuna's default sampler and its Hyperband pruner.

Every method gets the same number of training steps, and does one run at a time. Only a run that
finishes can be the best. labq's side is the library's own code, served by an example program.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import subprocess
import time
from typing import Any, Protocol

import numpy as np
import optuna
from search_problems import NETWORK, PROBLEMS, STEPS, Params, Problem

TOTAL_STEPS = 30 * STEPS
FINISHED_RUNS = 1000


class Method(Protocol):
    def draw(self) -> Params: ...

    def report(self, losses: list[float]) -> int | None:
        """Takes the run's next losses. Returns after how many in all it is stopped, if it is."""


def inline(value: Any) -> str:
    """Writes a value as TOML."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {inline(inner)}" for key, inner in value.items()) + "}"
    return json.dumps(value)


class Labq:
    def __init__(self, server: subprocess.Popen[str], space: Any, **search: Any) -> None:
        self.server = server
        search.update(metric="loss", goal="min", budget=10_000)
        self.ask(f"jobs.a = {inline({'command': 'train', 'space': space, 'search': search})}")

    def ask(self, message: Any) -> Any:
        assert self.server.stdin and self.server.stdout
        print(json.dumps(message), file=self.server.stdin, flush=True)
        return json.loads(self.server.stdout.readline())

    def draw(self) -> Params:
        return dict(self.ask(None))

    def report(self, losses: list[float]) -> int | None:
        stopped_after: int | None = self.ask([str(loss) for loss in losses])
        return stopped_after


class Optuna:
    def __init__(self, space: Any, seed: int, prunes: bool = True) -> None:
        self.space = {name: distribution(values) for name, values in space.items()}
        pruner = optuna.pruners.HyperbandPruner(min_resource=1, max_resource=STEPS)
        # Hyperband draws its brackets from the study's name.
        self.study = optuna.create_study(
            study_name=str(seed),
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=pruner if prunes else None,
        )

    def draw(self) -> Params:
        self.trial, self.step = self.study.ask(self.space), 0
        return {name: self.trial.params[name] for name in self.space}

    def report(self, losses: list[float]) -> int | None:
        for loss in losses:
            self.step += 1
            if self.step == STEPS:
                # A NaN would make it a failed trial, from which Optuna learns nothing.
                self.study.tell(self.trial, loss if math.isfinite(loss) else math.inf)
                break
            self.trial.report(loss, self.step)
            if self.trial.should_prune():
                self.study.tell(self.trial, state=optuna.trial.TrialState.PRUNED)
                return self.step
        return None


def distribution(values: Any) -> Any:
    kinds = optuna.distributions
    if isinstance(values, list):
        return kinds.CategoricalDistribution(values)
    ((kind, ends),) = values.items()
    numbers = kinds.IntDistribution if kind.endswith("int") else kinds.FloatDistribution
    return numbers(*ends, log=kind.startswith("log"))


def best_by_step(method: Method, problem: Problem, seed: int) -> list[float]:
    """Searches, and returns the best final loss that is known after each training step."""
    history, best = [], math.inf
    for run in range(TOTAL_STEPS):
        losses = problem.train(method.draw(), seed * TOTAL_STEPS + run)
        stopped_after, last = None, math.nan
        # A verdict does not depend on when it is asked for, so cheap runs report all at once.
        for some in ([loss] for loss in losses) if problem.is_real else [list(losses)]:
            stopped_after, last = method.report(some), some[-1]
            if stopped_after:
                break
        history += [best] * (stopped_after or STEPS)
        if not stopped_after and last < best:
            history[-1] = best = last
        if len(history) >= TOTAL_STEPS:
            break
    return history[:TOTAL_STEPS]


def compare(server: subprocess.Popen[str], problem: Problem, seeds: int) -> dict[str, Any]:
    """Returns each method's median best after each step."""

    def method(name: str, seed: int) -> Method:
        if name == "optuna":
            return Optuna(problem.space, seed)
        sampler, _, stops = name.partition("+")
        return Labq(server, problem.space, method=sampler, stop_early=bool(stops), seed=seed)

    return {
        name: np.median([best_by_step(method(name, s), problem, s) for s in range(seeds)], axis=0)
        for name in ("tpe+stop", "optuna", "random", "random+stop")
    }


def part_of_steps(medians: Any, aim: float) -> float:
    """The part of all steps after which a median best is as good as `aim`."""
    return float(np.argmax(medians <= aim) + 1) / TOTAL_STEPS if medians[-1] <= aim else math.inf


def seconds_to_draw(method: Method) -> float:
    """The median of 20 draws, each followed by a finished run."""
    times = []
    for run in range(20):
        began = time.perf_counter()
        method.draw()
        times.append(time.perf_counter() - began)
        method.report([float(run)] * STEPS)
    return statistics.median(times)


def time_suggestions(server: subprocess.Popen[str]) -> tuple[float, float]:
    """Gives both the same finished runs, and times their next draws."""
    ours, theirs = Labq(server, NETWORK), Optuna(NETWORK, seed=0, prunes=False)
    for _ in range(FINISHED_RUNS):
        params = ours.draw()
        loss = abs(math.log(params["lr"] / 0.01)) + params["momentum"]
        ours.report([loss])
        trial = optuna.trial.create_trial(params=params, distributions=theirs.space, value=loss)
        theirs.study.add_trial(trial)
    return seconds_to_draw(ours), seconds_to_draw(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", help="the example `search` of labq-core")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    np.seterr(all="ignore")
    pipe = subprocess.PIPE
    with subprocess.Popen([options.server], stdin=pipe, stdout=pipe, text=True) as server:
        print(f"Optuna {optuna.__version__}, {options.seeds} seeds, {TOTAL_STEPS} steps")
        print("| Problem | labq | Optuna | Random | Steps with TPE | Steps with random |")
        wins = 0
        for problem in PROBLEMS:
            medians = compare(server, problem, options.seeds)
            best = [medians[name][-1] for name in ("tpe+stop", "optuna", "random")]
            parts = [part_of_steps(medians[it], best[2]) for it in ("tpe+stop", "random+stop")]
            cells = [f"{value:.4g}" for value in best] + [f"{part:.2f}" for part in parts]
            print(f"| {problem.name} | {' | '.join(cells)} |", flush=True)
            wins += best[0] <= best[1]
        print(f"labq is no worse than Optuna on {wins} of {len(PROBLEMS)}")
        ours, theirs = (1000 * seconds for seconds in time_suggestions(server))
        print(f"A draw after {FINISHED_RUNS} runs: labq {ours:.1f} ms, Optuna {theirs:.1f} ms")


if __name__ == "__main__":
    main()
