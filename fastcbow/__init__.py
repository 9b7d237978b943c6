"""Fast word2vec: ``fastcbow.fit(tokens, window=2, dim=300).most_similar("king")``."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastcbow._support import source_digest  # noqa: F401  (it must hash the sources before other modules load)

if TYPE_CHECKING:
    from fastcbow import distributed, plots
    from fastcbow.classifier.base import Classifier
    from fastcbow.classifier.fitting import fit_classifier
    from fastcbow.classifier.loading import load_classifier
    from fastcbow.corpus import Corpus
    from fastcbow.model import Model, load
    from fastcbow.recommend.evaluation import evaluate_sessions
    from fastcbow.training.fitting import fit
    from fastcbow.vectors import Vectors
    from fastcbow.vectors.evaluation import evaluate_analogies, evaluate_pairs

__version__ = "0.2.0.dev0"
__all__ = ["Corpus", "Model", "Vectors", "distributed", "fit", "load", "plots"]
__all__ += ["Classifier", "fit_classifier", "load_classifier"]
__all__ += ["evaluate_analogies", "evaluate_pairs", "evaluate_sessions"]

# Names are imported on first use, so that a program that only queries never loads Numba.
_MODULE_BY_NAME = {
    "Classifier": "classifier.base",
    "Corpus": "corpus",
    "Model": "model",
    "Vectors": "vectors",
    "evaluate_analogies": "vectors.evaluation",
    "evaluate_pairs": "vectors.evaluation",
    "evaluate_sessions": "recommend.evaluation",
    "fit": "training.fitting",
    "fit_classifier": "classifier.fitting",
    "load": "model",
    "load_classifier": "classifier.loading",
}


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"fastcbow.{_MODULE_BY_NAME[name]}"), name)
    if name in __all__ or name == "sklearn":
        return import_module(f"fastcbow.{name}")
    raise AttributeError(f"module 'fastcbow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
