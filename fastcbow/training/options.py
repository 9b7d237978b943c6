"""The keyword options of `fit`: their static types, and their validation before the corpus is read."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from difflib import get_close_matches
from functools import wraps
from typing import Any, ParamSpec, TypedDict

from fastcbow.config import Architecture, Combine, Config, Device, LossName, Optimizer, Precision
from fastcbow.io.files import FilePath
from fastcbow.model import Model
from fastcbow.network import losses
from fastcbow.planning import defaults
from fastcbow.training.loop import Hooks
from fastcbow.vectors import Vectors

Parameters = ParamSpec("Parameters")


class FitOptions(TypedDict, total=False):
    """The keyword options of `fastcbow.fit`, for type checking the functions that forward them."""

    window: int | tuple[int, int] | None
    dim: int | None
    architecture: Architecture | None
    loss: LossName | None
    combine: Combine | None
    hidden: int | None
    optimizer: Optimizer | None
    epochs: int | None
    lr: float | None
    weight_decay: float | None
    min_count: int | None
    sample: float | None
    negative: int | None
    shrink_window: bool | None
    noise_exponent: float | None
    max_vocab: int | None
    subwords: bool | tuple[int, int] | None
    features: Any
    init: Vectors | None
    freeze: bool | None
    seed: int | None
    threads: int | None
    device: Device | None
    precision: Precision | None
    progress: bool | None
    callback: Callable[[Model], Any] | None
    checkpoint: FilePath | None


OPTION_NAMES = list(FitOptions.__annotations__)

# Parameter names of gensim, fastText and other libraries, and the equivalent of each.
_EQUIVALENTS = {
    name: equivalent
    for names, equivalent in {
        "vector_size size embedding_dim": "dim=",
        "workers thread n_jobs": "threads=",
        "sg model": "architecture='skipgram' or 'cbow'",
        "hs": "loss='hierarchical'",
        "alpha learning_rate": "lr=",
        "l2 decay": "weight_decay=",
        "vectors_lockf lockf": "init= with freeze=True",
        "min_alpha": "lr=, which decays to about 0",
        "iter epoch": "epochs=",
        "ns_exponent": "noise_exponent=",
        "cbow_mean": "combine='mean' or 'sum'",
        "max_final_vocab max_vocab_size": "max_vocab=",
        "shrink_windows": "shrink_window=",
        "callbacks": "callback=",
        "compute_loss": "model.losses, which is always filled",
        "sentences corpus_file": "the first argument, which takes sentences or a path",
        "min_n max_n minn maxn": "subwords=(shortest, longest)",
        "phrases": "fit(corpus.with_phrases()), or in a pipeline tokenizer=corpus.with_phrases().tokenize",
        "bucket": "subwords=True, which needs no buckets",
        "tokenizer lowercase encoding errors column": "fit(Corpus(source, ...)), where it is an option",
    }.items()
    for name in names.split()
}


def validate_option_names(names: Iterable[str]) -> None:
    """Raise `TypeError` for a name that is not an option of `fit`, and suggest the equivalent."""
    for name in names:
        if name not in OPTION_NAMES:
            closest = "".join(f"{match}=" for match in get_close_matches(name, OPTION_NAMES, 1))
            hint = _EQUIVALENTS.get(name, closest)
            raise TypeError(f"fit has no option {name!r}" + (f": use {hint}" if hint else ""))


def suggest_option_names(function: Callable[Parameters, Model]) -> Callable[Parameters, Model]:
    """Replace Python's error for an unexpected keyword with that of `validate_option_names`.

    A `**kwargs` parameter would do the same, but a type checker would then accept any keyword.
    """
    parameters = inspect.signature(function).parameters

    @wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Model:
        validate_option_names(name for name in kwargs if name not in parameters)
        return function(*args, **kwargs)

    return call_function


def parse_options(arguments: Mapping[str, Any]) -> tuple[Config, Vectors | None, Hooks]:
    """Validate the options of `fit`, and split them into (config, init, hooks). None means unset."""
    validate_option_names(arguments)
    options = {name: value for name, value in arguments.items() if value is not None}
    init = options.pop("init", None)
    options.pop("features", None)  # validated when it is read
    hooks = {field.name: options.pop(field.name, None) for field in fields(Hooks)}
    if isinstance(init, Vectors):
        options = _get_inherited_options(init) | options
    config = Config(**options)
    validate_init(init, config.freeze)
    losses.validate_loss_options(config)
    if init is not None and config.dim != init.dim:
        raise ValueError(f"dim={config.dim}, but init has dim={init.dim}: omit dim")
    if init is not None and (config.max_vocab or len(init)) < len(init):
        raise ValueError(
            f"max_vocab={config.max_vocab}, but init has {len(init):,} words, which are all kept: "
            "raise max_vocab to at least that, or warm start from fewer words, as with init=model.top(n)"
        )
    return config, init, Hooks(**hooks)


def validate_init(init: Any, freeze: bool) -> None:
    if init is None and freeze:
        raise ValueError("freeze=True freezes the vectors of init=, but init is None")
    if not isinstance(init, Vectors | None):
        raise TypeError(f"init takes a Model or Vectors, such as fastcbow.load(path), not {init!r:.80}")


def _get_inherited_options(init: Vectors) -> dict[str, Any]:
    inherited = defaults.get_inherited_options(init.config) if isinstance(init, Model) else {}
    return inherited | {"dim": init.dim, "subwords": init.subwords.lengths if init.subwords else False}
