"""Augmentation: random changes to how a ROI is cut and how bright it is.

A transform draws numbers for a `View`, which `Layout.cut` then applies. So a scaled or tilted ROI
is cut from the scan itself, and its edges are not left blank.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from octdl.errors import InputError

_Draws = dict[str, np.ndarray]


class View(NamedTuple):
    """One way to cut a ROI. The defaults change nothing."""

    flip: bool = False
    width: float = 1
    depth: float = 1
    """`width` and `depth` multiply the ROI's sides."""
    tilt: float = 0
    """How much lower the right edge is cut than the middle, as a share of the depth."""
    drop: float = 0
    """How much lower all columns are cut, as a share of the depth."""
    gain: float = 1
    gamma: float = 1
    speckle: float = 0
    seed: int = 0
    """The seed of the speckle, and of any functions among the transforms."""

    def apply_intensity(self, pixels: np.ndarray, low: float, high: float) -> np.ndarray:
        """Apply the gain, gamma and speckle to pixels whose black is `low` and white is `high`."""
        if (self.gain, self.gamma, self.speckle) == (1, 1, 0):
            return pixels
        shares = ((pixels.astype(np.float32) - low) / (high - low)).clip(0) ** self.gamma
        if self.speckle:
            rng, variance = np.random.default_rng(self.seed), self.speckle**2
            shares *= variance * rng.standard_gamma(1 / variance, shares.shape, np.float32)
        return low + (high - low) * self.gain * shares


@dataclass(frozen=True)
class Transform(ABC):
    amount: float = 0.15

    def __post_init__(self) -> None:
        if not (isinstance(self.amount, int | float) and 0 <= self.amount <= 1):
            raise InputError(f"The amount of {type(self).__name__} is {self.amount}, not 0 to 1.")

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> _Draws:
        """Return `count` random values for each field of `View` that this transform sets."""

    def __call__(self, image: Any) -> Any:
        raise InputError(f"Put {self} in the list `augment` itself. It acts before ROIs are cut.")

    def _factors(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return (1 + self.amount) ** rng.uniform(-1, 1, count)


@dataclass(frozen=True)
class Flip(Transform):
    """Mirror the ROI from left to right, with a probability of `amount`."""

    amount: float = 0.5

    def draw(self, rng: np.random.Generator, count: int) -> _Draws:
        return {"flip": rng.random(count) < self.amount}


class Gain(Transform):
    """Multiply the brightness by a factor between `1 / (1 + amount)` and `1 + amount`."""

    def draw(self, rng: np.random.Generator, count: int) -> _Draws:
        return {"gain": self._factors(rng, count)}


class Gamma(Transform):
    """Raise the brightness to a power between `1 / (1 + amount)` and `1 + amount`."""

    def draw(self, rng: np.random.Generator, count: int) -> _Draws:
        return {"gamma": self._factors(rng, count)}


class Speckle(Transform):
    """Multiply each pixel by gamma-distributed noise of mean 1 and an SD of up to `amount`."""

    def draw(self, rng: np.random.Generator, count: int) -> _Draws:
        return {"speckle": rng.uniform(0, self.amount, count)}


class Scale(Transform):
    """Multiply the ROI's width and depth, each by `1 / (1 + amount)` to `1 + amount`."""

    def draw(self, rng: np.random.Generator, count: int) -> _Draws:
        return {"width": self._factors(rng, count), "depth": self._factors(rng, count)}


@dataclass(frozen=True)
class Tilt(Transform):
    """Raise one edge of the ROI and lower the other, by up to `amount` of its depth."""

    amount: float = 0.05

    def draw(self, rng: np.random.Generator, count: int) -> _Draws:
        return {"tilt": rng.uniform(-self.amount, self.amount, count)}


Augment = Sequence[Transform | Callable[[Any], Any]]
"""`Transform`s, and functions that change a resized image tensor `[1, rows, columns]`."""


def draw_views(augment: Augment, rng: np.random.Generator, count: int) -> list[View]:
    fields: _Draws = {}
    for transform in augment:
        if isinstance(transform, Transform):
            fields |= transform.draw(rng, count)
    if not all(isinstance(transform, Flip) for transform in augment):
        fields["seed"] = rng.integers(2**31, size=count)
    return [View(**{name: x[n].item() for name, x in fields.items()}) for n in range(count)]
