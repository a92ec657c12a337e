"""Trains a network with one hidden layer to tell two spirals apart. Needs no packages."""

from __future__ import annotations

import argparse
import json
import math
import os
import random
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass
class Point:
    x: float
    y: float
    label: int


def spirals(size: int, rng: random.Random) -> list[Point]:
    points = []
    for index in range(size):
        radius, label = rng.uniform(0.4, 3.0), index % 2
        angle = radius * 2.4 + label * math.pi + rng.gauss(0, 0.25)
        points.append(Point(radius * math.cos(angle), radius * math.sin(angle), label))
    return points


@dataclass
class Unit:
    from_x: float
    from_y: float
    bias: float
    to_output: float


class Network:
    def __init__(self, hidden: int, rng: random.Random) -> None:
        self.units = [
            Unit(rng.gauss(0, 1), rng.gauss(0, 1), rng.gauss(0, 1), rng.gauss(0, hidden**-0.5))
            for _ in range(hidden)
        ]

    def forward(self, point: Point) -> tuple[list[float], float]:
        """The hidden activations, and the probability of label 1."""
        hidden = [math.tanh(u.from_x * point.x + u.from_y * point.y + u.bias) for u in self.units]
        logit = sum(unit.to_output * value for unit, value in zip(self.units, hidden))
        return hidden, 0.5 + 0.5 * math.tanh(logit / 2)

    def learn(self, point: Point, lr: float) -> float:
        """Takes one step of gradient descent, and returns the loss before it."""
        hidden, probability = self.forward(point)
        step = lr * (probability - point.label)
        for unit, value in zip(self.units, hidden):
            inner = step * unit.to_output * (1 - value * value)
            unit.to_output -= step * value
            unit.from_x -= inner * point.x
            unit.from_y -= inner * point.y
            unit.bias -= inner
        return -math.log(max(probability if point.label else 1 - probability, 1e-12))

    def accuracy(self, points: list[Point]) -> float:
        return sum(round(self.forward(point)[1]) == point.label for point in points) / len(points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.03)
    parser.add_argument("--hidden", type=int, default=24)
    parser.add_argument("--epochs", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path())
    args = parser.parse_args()

    # Every run sees the same data; the seed decides the first weights and the order.
    data = spirals(600, random.Random(0))
    train, test = data[:300], data[300:]
    rng = random.Random(args.seed)
    network = Network(args.hidden, rng)
    with open(os.environ.get("LABQ_METRICS", os.devnull), "a") as metrics:
        for epoch in range(1, args.epochs + 1):
            rng.shuffle(train)
            loss = sum(network.learn(point, args.lr) for point in train) / len(train)
            if epoch % 10 == 0:
                accuracy = network.accuracy(test)
                print(f"epoch {epoch:3}  loss {loss:.3f}  test accuracy {accuracy:.3f}")
                print(json.dumps({"step": epoch, "loss": loss, "accuracy": accuracy}), file=metrics)

    result = {"lr": args.lr, "hidden": args.hidden, "accuracy": network.accuracy(test)}
    (args.out / "result.json").write_text(json.dumps(result))
    (args.out / "model.json").write_text(json.dumps([asdict(unit) for unit in network.units]))


if __name__ == "__main__":
    main()
