"""The options of a training run, validated on construction."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, get_args

import numpy as np

MAX_WIDTH = 1 << 16  # of `dim`, of `hidden`, and of a concatenated context
MAX_WINDOW = 1_000_000
MAX_NEGATIVE = 10_000
MAX_CUDA_NEGATIVE = 127
MAX_THREADS = 1024
MAX_NGRAM = 32

Architecture = Literal["cbow", "skipgram"]
LossName = Literal["auto", "softmax", "negative", "hierarchical"]
Combine = Literal["mean", "sum", "concat", "positional"]
Optimizer = Literal["sgd", "adam"]
Precision = Literal["auto", "float32"]
Device = Literal["cpu", "cuda", "auto"]

_CHOICES = {
    "architecture": get_args(Architecture),
    "loss": get_args(LossName),
    "combine": get_args(Combine),
    "optimizer": get_args(Optimizer),
    "precision": get_args(Precision),
    "device": get_args(Device),
}
_INTEGER_RANGES = {
    "dim": (1, MAX_WIDTH),
    "hidden": (1, MAX_WIDTH),
    "epochs": (1, math.inf),
    "min_count": (0, math.inf),
    "negative": (0, MAX_NEGATIVE),
    "max_vocab": (2, math.inf),
    "seed": (0, math.inf),
    "threads": (1, MAX_THREADS),
}
_FLOAT_CONSTRAINTS = {
    "lr": ("a number above 0, such as 0.05", lambda value: 0 < value < 1e30),
    "weight_decay": ("a number from 0 (off) to 1, such as 0.02", lambda value: 0 <= value <= 1),
    "sample": ("a token frequency from 0 (off) to below 1, such as 1e-4", lambda value: 0 <= value < 1),
    "noise_exponent": ("a finite number", lambda value: True),
}
# The values that apply to models saved before these options existed.
_LEGACY_DEFAULTS: dict[str, Any] = {"weight_decay": 0.0, "precision": "float32"}


@dataclass(frozen=True)
class Config:
    """The hyperparameters of a model, as `model.config` returns them. See `fit` for each field.

    In `model.config`, every automatic option has its resolved value.

    Raises:
        ValueError: If a value is out of range, or two options conflict.

    Examples:
        >>> config = fastcbow.fit(["a", "b", "c"], dim=8, window=3).config
        >>> config.dim, config.sides, config.min_count
        (8, (3, 3), 1)
    """

    window: int | tuple[int, int] = 2
    dim: int = 300
    architecture: Architecture = "cbow"
    loss: LossName = "auto"
    combine: Combine = "mean"
    hidden: int | None = None
    optimizer: Optimizer = "sgd"
    # `| Any` admits None, which means automatic until `make_plan` resolves it.
    epochs: int | Any = None
    lr: float | Any = None
    min_count: int | Any = None
    sample: float | Any = None
    negative: int | Any = None
    shrink_window: bool | Any = None
    noise_exponent: float = 0.75
    max_vocab: int | None = None
    seed: int = 0
    threads: int | Any = None
    device: Device = "cpu"
    weight_decay: float | Any = None
    freeze: bool = False
    precision: Precision = "auto"
    subwords: tuple[int, int] | Any = False  # True is (3, 6)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None or getattr(Config, name) is not None:
                object.__setattr__(self, name, _validate_option(name, value))
        if self.architecture == "skipgram" and self.combine != "mean":
            raise ValueError(f"architecture='skipgram' requires combine='mean', not combine={self.combine!r}")
        if self.is_ordered and sum(self.sides) * self.dim > MAX_WIDTH:
            raise ValueError(
                f"combine={self.combine!r} has {sum(self.sides):,} positions of dim={self.dim}, which is "
                f"more than {MAX_WIDTH:,} elements: lower window or dim"
            )

    @classmethod
    def list_unknown_options(cls, options: dict[str, Any]) -> list[str]:
        """Return "name=value" for each option or choice that this version does not support."""
        field_names = {field.name for field in fields(cls)}
        return [
            f"{name}={value}"
            for name, value in options.items()
            if name not in field_names
            or (isinstance(value, str) and value not in _CHOICES.get(name, [value]))
        ]

    @classmethod
    def from_saved(cls, options: dict[str, Any]) -> "Config":
        """Build the config of a saved or pickled model, which may predate some options."""
        return cls(**_LEGACY_DEFAULTS | options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_saved(state)))

    @property
    def sides(self) -> tuple[int, int]:
        """The window as (left, right)."""
        return self.window if isinstance(self.window, tuple) else (self.window, self.window)

    @property
    def is_ordered(self) -> bool:
        """Whether a context word's position in the window matters."""
        return self.combine in ("concat", "positional")

    @property
    def is_averaged(self) -> bool:
        """Whether the pooled context is divided by the number of context words."""
        return self.combine in ("mean", "positional")

    @property
    def slots(self) -> int:
        """The number of word vectors that are concatenated in a pooled context."""
        return sum(self.sides) if self.combine == "concat" else 1


def _validate_option(name: str, value: Any) -> Any:
    """Return `value` as a built-in Python type, or raise `ValueError` if option `name` rejects it."""
    if name in _CHOICES:
        expected = "one of " + ", ".join(map(repr, _CHOICES[name]))
        if isinstance(value, str) and value in _CHOICES[name]:
            return str(value)
    elif name in _INTEGER_RANGES:
        low, high = _INTEGER_RANGES[name]
        expected = f"an integer from {low} " + ("up" if high == math.inf else f"to {high:,}")
        if _is_integer(value, low, high):
            return int(value)
    elif name in _FLOAT_CONSTRAINTS:
        expected, is_valid = _FLOAT_CONSTRAINTS[name]
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if is_number and math.isfinite(value) and is_valid(value):
            return float(value)
    elif name == "window":
        expected = f"an integer from 1 to {MAX_WINDOW:,}, or (left, right) with at least one side above 0"
        if _is_integer(value, 1, MAX_WINDOW):
            return int(value)
        is_pair = isinstance(value, tuple | list) and len(value) == 2
        if is_pair and all(_is_integer(side, 0, MAX_WINDOW) for side in value) and any(value):
            return int(value[0]), int(value[1])
    elif name == "subwords":
        expected = f"True, False, or n-gram lengths as (shortest, longest), from 1 to {MAX_NGRAM}"
        if isinstance(value, bool | np.bool_):
            return (3, 6) if value else False
        is_pair = isinstance(value, tuple | list) and len(value) == 2
        if is_pair and all(_is_integer(n, 1, MAX_NGRAM) for n in value) and value[0] <= value[1]:
            return int(value[0]), int(value[1])
    else:
        expected = "True or False"
        if isinstance(value, bool | np.bool_):
            return bool(value)
    raise ValueError(f"{name} takes {expected}, not {value!r}")


def validate_integer(name: str, value: Any, default: int, minimum: int) -> int:
    """Return `value` as an int, or `default` if it is None. Raise `ValueError` below `minimum`."""
    if value is not None and not _is_integer(value, minimum, math.inf):
        raise ValueError(f"{name} takes an integer from {minimum} up, not {value!r}")
    return default if value is None else int(value)


def _is_integer(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high
