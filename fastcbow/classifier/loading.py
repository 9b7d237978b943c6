"""`load_classifier`: dispatches on the file's format, and then on the classifier's type."""

from collections.abc import Callable

from fastcbow.classifier.base import Classifier
from fastcbow.classifier.fasttext import FastTextClassifier
from fastcbow.classifier.linear import LinearClassifier
from fastcbow.formats import fasttext, npz
from fastcbow.formats.fasttext_classifier import read_supervised_model
from fastcbow.io.files import FilePath, expand_path

# Keyed by meta["classifier"]["type"]. Each takes the words, matrix, arrays and metadata of an .npz.
_RESTORERS: dict[str, Callable[..., Classifier]] = {
    "fasttext": FastTextClassifier,
    "linear": LinearClassifier.from_saved,
}


def load_classifier(path: FilePath) -> Classifier:
    """Load a classifier.

    Args:
        path: An .npz that `Classifier.save` wrote, or fastText's supervised .bin or .ftz.

    Returns:
        The classifier.

    Raises:
        ValueError: If the file is corrupt, or holds no classifier.

    Examples:
        >>> fastcbow.fit_classifier(["great film", "dull film"], ["good", "bad"]).save("reviews.npz")
        >>> fastcbow.load_classifier("reviews.npz").predict(["great"])
        ['good']
    """
    path = expand_path(path)
    saved = read_supervised_model(path) if fasttext.is_model_file(path) else npz.read_npz(path)
    match saved[3]:
        case {"classifier": {"type": str(type_name)}} if type_name in _RESTORERS:
            try:
                return _RESTORERS[type_name](*saved)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
        case {"classifier": _}:
            raise ValueError(f"{path} has a type of classifier that this version lacks: upgrade to read it")
    raise ValueError(f"{path} holds word vectors, not a classifier: open it with fastcbow.load")
