"""The problems of `search.py`. Each gives a loss after every step of a run, and lower is better."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from functools import cache
from typing import Any, Callable, Iterator

import numpy as np
from sklearn import datasets

STEPS = 27
Params = dict[str, Any]
Array = np.ndarray[Any, np.dtype[Any]]


@dataclass
class Problem:
    name: str
    # As in labq.toml.
    space: dict[str, Any]
    # The losses of a run with these parameters and this seed.
    train: Callable[[Params, int], Iterator[float]]
    is_real: bool = False


def simulated(
    name: str, space: dict[str, Any], loss: Callable[[Params], float], gap: float
) -> Problem:
    """A test function, which a run nears from `gap` above.

    Each run has a start and a pace of its own, and noise, so early values can mislead.
    """

    def train(params: Params, seed: int) -> Iterator[float]:
        chance, final = random.Random(seed), loss(params)
        start, pace = gap * chance.uniform(0.5, 1.5), chance.uniform(0.2, 0.5)
        for step in range(1, STEPS + 1):
            yield final + start * math.exp(-pace * step) + chance.gauss(0, 0.05 * gap / step)

    return Problem(name, space, train)


def box(size: int, low: float, high: float) -> dict[str, Any]:
    return {f"x{axis}": {"uniform": [low, high]} for axis in range(size)}


def branin(params: Params) -> float:
    x, y = params["x0"] * 15 - 5, params["x1"] * 15
    valley = y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6
    return float(valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10)


HARTMANN_HEIGHTS = [1.0, 1.2, 3.0, 3.2]
HARTMANN_SCALES = [
    [10, 3, 17, 3.5, 1.7, 8],
    [0.05, 10, 17, 0.1, 8, 14],
    [3, 3.5, 1.7, 10, 17, 8],
    [17, 8, 0.05, 10, 0.1, 14],
]
HARTMANN_CENTRES = [
    [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
    [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
    [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
    [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
]


def hartmann(params: Params) -> float:
    return -sum(
        height
        * math.exp(-sum(a * (x - c) ** 2 for a, x, c in zip(scales, params.values(), centre)))
        for height, scales, centre in zip(HARTMANN_HEIGHTS, HARTMANN_SCALES, HARTMANN_CENTRES)
    )


def rosenbrock(params: Params) -> float:
    xs = list(params.values())
    return math.log1p(sum(100 * (b - a * a) ** 2 + (1 - a) ** 2 for a, b in zip(xs, xs[1:])))


def ackley(params: Params) -> float:
    xs = list(params.values())
    radius = math.sqrt(sum(x * x for x in xs) / len(xs))
    ripple = sum(math.cos(math.tau * x) for x in xs) / len(xs)
    return 20 + math.e - 20 * math.exp(-0.2 * radius) - math.exp(ripple)


def styblinski_tang(params: Params) -> float:
    return float(sum(x**4 - 16 * x**2 + 5 * x for x in params.values()) / 2)


def mixed(params: Params) -> float:
    """The best rate depends on the optimiser, a high one diverges, and `unused` does nothing."""
    best, floor = {"sgd": (-1.5, 0.1), "adam": (-3.5, 0), "rmsprop": (-4, 0.3)}[params["optimizer"]]
    excess = math.log10(params["lr"]) - best
    if excess > 2:
        return math.nan
    shape = 0.05 * (params["depth"] - 6) ** 2 + 4 * (params["dropout"] - 0.2) ** 2
    return float(floor + 0.4 * excess**2 + shape)


@cache
def split(name: str) -> tuple[Array, Array, Array, Array]:
    """Standardised inputs and targets: 300 rows to train on, and up to 300 to validate with."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x = (x - x.mean(0)) / (x.std(0) + 1e-8)
    y = np.eye(10)[y] if name == "digits" else ((y - y.mean()) / y.std())[:, None]
    order = np.random.default_rng(0).permutation(len(x))
    return x[order[:300]], y[order[:300]], x[order[300:600]], y[order[300:600]]


def network(data: str) -> Callable[[Params, int], Iterator[float]]:
    """Trains a network with one hidden layer by SGD. A step is an epoch."""

    def train(params: Params, seed: int) -> Iterator[float]:
        x, y, held_x, held_y = split(data)
        chance, width, batch = np.random.default_rng(seed), params["width"], params["batch"]
        shapes = [(x.shape[1], width), (width, y.shape[1])]
        weights = [chance.normal(0, params["init"] / math.sqrt(s[0]), s) for s in shapes]
        weights += [np.zeros(width), np.zeros(y.shape[1])]
        speeds = [np.zeros_like(weight) for weight in weights]
        is_relu = params["activation"] == "relu"

        def forward(inputs: Array) -> tuple[Array, Array]:
            sums = inputs @ weights[0] + weights[2]
            hidden = np.maximum(sums, 0) if is_relu else np.tanh(sums)
            out = hidden @ weights[1] + weights[3]
            if data == "digits":
                out = np.exp(out - out.max(1, keepdims=True))
                out /= out.sum(1, keepdims=True)
            return hidden, out

        for _ in range(STEPS):
            for rows in chance.permutation(len(x)).reshape(-1, batch):
                hidden, out = forward(x[rows])
                error = (out - y[rows]) / batch
                back = error @ weights[1].T * (hidden > 0 if is_relu else 1 - hidden**2)
                slopes = [x[rows].T @ back, hidden.T @ error, back.sum(0), error.sum(0)]
                for weight, speed, slope in zip(weights, speeds, slopes):
                    speed *= params["momentum"]
                    speed += slope + params["decay"] * weight
                    weight -= params["lr"] * speed
            _, out = forward(held_x)
            if data == "digits":
                yield float(-np.log((out * held_y).sum(1) + 1e-12).mean())
            else:
                yield float(((out - held_y) ** 2).mean())

    return train


NETWORK = {
    "lr": {"log": [1e-4, 1.0]},
    "momentum": {"uniform": [0.0, 0.99]},
    "decay": {"log": [1e-6, 1.0]},
    "init": {"log": [0.01, 10.0]},
    "width": {"log_int": [4, 64]},
    "batch": [50, 100, 300],
    "activation": ["relu", "tanh"],
}
MIXED = {
    "lr": {"log": [1e-6, 1.0]},
    "optimizer": ["sgd", "adam", "rmsprop"],
    "depth": {"int": [1, 12]},
    "dropout": {"uniform": [0.0, 0.8]},
    "unused": ["a", "b", "c", "d"],
}
PROBLEMS = [
    simulated("Branin, 2 parameters", box(2, 0, 1), branin, gap=20),
    simulated("Rosenbrock, 4", box(4, -2, 2), rosenbrock, gap=2),
    simulated("Ackley, 5", box(5, -10, 20), ackley, gap=3),
    simulated("Hartmann, 6", box(6, 0, 1), hartmann, gap=0.5),
    simulated("Styblinski-Tang, 8", box(8, -5, 5), styblinski_tang, gap=60),
    simulated("Mixed types, 5", MIXED, mixed, gap=1),
    Problem("Digits, 7", NETWORK, network("digits"), is_real=True),
    Problem("Diabetes, 7", NETWORK, network("diabetes"), is_real=True),
]
