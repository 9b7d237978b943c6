"""Matplotlib plots: the loss curve, and a 2-D projection of words. This module needs the `plots` extra."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from fastcbow._support.extras import require_extra
from fastcbow.model import Model
from fastcbow.vectors import Vectors
from fastcbow.vectors.ranking import l2_normalize
from fastcbow.words import Word, escape_control_characters, is_word

with require_extra("plots"):
    from matplotlib import font_manager
    from matplotlib.axes import Axes
    from matplotlib.font_manager import FontProperties
    from matplotlib.text import Annotation
    from matplotlib.ticker import MaxNLocator

MAX_LABELS = 500
_MAX_LABEL_LENGTH = 30  # characters


def losses(model: Model, *, ax: Axes | None = None) -> Axes:
    """Plot the mean training loss of each epoch.

    Args:
        model: A trained model.
        ax: The axes to draw on. Default: a new figure.

    Returns:
        The axes.

    Raises:
        TypeError: If `model` is not a `Model`.

    Examples:
        >>> model = fastcbow.fit(["a", "b", "c"], dim=8, epochs=3)
        >>> fastcbow.plots.losses(model).get_xlabel()
        'epoch'
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be a trained Model, which has losses, not {type(model).__name__}")
    values = model.losses
    ax = ax or _create_axes(6.4, 4)
    ax.plot(range(1, len(values) + 1), values, marker="o" if len(values) <= 40 else "", markersize=4)
    ax.set(xlabel="epoch", ylabel="mean loss for one prediction (nats)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.3)
    return ax


def words(vectors: Vectors, words: Word | Iterable[Word], topn: int = 6, *, ax: Axes | None = None) -> Axes:
    """Plot words and their nearest neighbors in two dimensions, by multidimensional scaling.

    Each of `words` is bold, and shares a color with its neighbors. Distances approximate 1 - cosine
    similarity; the directions of the axes are arbitrary.

    Args:
        vectors: The vectors or model to query.
        words: One word, or an iterable of words.
        topn: The number of neighbors for each word. Default: 6.
        ax: The axes to draw on. Default: a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `words` is empty, or the plot could have more than 500 labels.
        KeyError: If a word is out of vocabulary.

    Examples:
        >>> vectors = fastcbow.Vectors(["cat", "dog", "car"], [[1, 0], [1, 0.2], [0, 1]])
        >>> [text.get_text() for text in fastcbow.plots.words(vectors, "cat", topn=1).texts]
        ['cat', 'dog']
    """
    queries: list[Any] = list(dict.fromkeys([words] if is_word(words) else words))  # type: ignore[arg-type]
    if not queries:
        raise ValueError("words is empty: pass at least one word")
    if len(queries) > MAX_LABELS or min(len(queries) * (1 + topn), len(vectors)) > MAX_LABELS:
        raise ValueError(f"a plot is limited to {MAX_LABELS} labels: pass fewer words, or a lower topn")
    groups = {word: group for group, word in enumerate(queries)}
    for group, word in enumerate(queries):
        if topn and vectors[word].any():
            for neighbor, _ in vectors.most_similar(word, topn=topn):
                groups.setdefault(neighbor, group)
    points = _project_to_plane(l2_normalize(vectors[list(groups)]))
    texts = [
        text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"
        for text in map(escape_control_characters, groups)
    ]
    if ax is None:
        side = max(5, 0.3 * sum(len(text.encode()) + 3 for text in texts) ** 0.5)  # inches
        ax = _create_axes(1.3 * side, side)
    colors = [f"C{group}" for group in groups.values()]
    sizes = [45 if index < len(queries) else 14 for index in range(len(groups))]
    ax.scatter(points[:, 0], points[:, 1], sizes, colors, linewidths=0, zorder=3)
    ax.set(xticks=[], yticks=[], xmargin=0.12, ymargin=0.08, aspect="equal", adjustable="datalim")
    ax.spines[:].set_visible(False)
    families = _find_font_families("".join(texts))
    labels = []
    for index, (text, point) in enumerate(zip(texts, points, strict=True)):
        font = FontProperties(family=families, weight="bold" if index < len(queries) else "normal")
        label = ax.annotate(text, tuple(point), (0, 0), textcoords="offset points", ha="center", va="center")
        label.set(fontproperties=font, parse_math=False, usetex=False, in_layout=False)
        labels.append(label)
    _position_labels(ax, labels)
    return ax


def _create_axes(width: float, height: float) -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _project_to_plane(unit_vectors: np.ndarray) -> np.ndarray:
    """Return 2-D points whose distances approximate 1 - cosine, by metric multidimensional scaling."""
    with require_extra("plots"):
        from sklearn.manifold import smacof

    if len(unit_vectors) == 1:
        return np.zeros((1, 2))
    unit_vectors = unit_vectors.astype(np.float64)
    distances = (1 - unit_vectors @ unit_vectors.T).clip(
        1e-6
    )  # SMACOF divides by zero if all points coincide
    np.fill_diagonal(distances, 0)
    return smacof(distances, n_init=4, max_iter=100, eps=1e-6, random_state=0)[0]


def _position_labels(ax: Axes, labels: list[Annotation]) -> None:
    """Greedily move each label to the nearest position that overlaps no point and no earlier label."""
    ax.figure.canvas.draw()
    pixels_per_point = ax.figure.dpi / 72
    anchors = ax.transData.transform([label.xy for label in labels]) / pixels_per_point
    low, high = ax.bbox.get_points() / pixels_per_point
    centers = anchors  # of the occupied boxes
    half_sizes = np.full(anchors.shape, 3.0)
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    directions = np.column_stack([np.sin(angles), np.cos(angles)])
    for label, anchor in zip(labels, anchors, strict=True):
        half_size = np.array(label.get_window_extent().size) / pixels_per_point / 2 + 1
        min_offsets = directions / np.abs(directions / (half_size + 3.5)).max(axis=1, keepdims=True)
        offset = min_offsets[0]
        gap = 0
        for gap in range(0, int(max(high - low)), 5):
            candidates = anchor + min_offsets + gap * directions
            overlaps = (
                (np.abs(candidates[:, None] - centers) < half_size + half_sizes).all(axis=2).any(axis=1)
            )
            is_free = ~overlaps & ((low < candidates - half_size) & (candidates + half_size < high)).all(
                axis=1
            )
            if is_free.any():
                offset = candidates[is_free.argmax()] - anchor
                break
        label.xyann = tuple(offset)
        centers = np.vstack([centers, anchor + offset])
        half_sizes = np.vstack([half_sizes, half_size])
        if gap:
            edge = offset - offset.clip(-half_size, half_size)
            line = {"arrowstyle": "-", "color": "0.7", "linewidth": 0.6, "shrinkA": 0}
            ax.annotate("", label.xy, tuple(edge), textcoords="offset points", arrowprops=line, zorder=1)


def _find_font_families(text: str) -> list[str]:
    """Return Matplotlib's font fallback list for `text`: the default families, then those it needs."""
    default = FontProperties()
    families = list(default.get_family())
    missing = set(map(ord, text)) - font_manager.get_font(font_manager.findfont(default)).get_charmap().keys()
    for font in _list_fonts() if missing else []:
        with suppress(OSError, RuntimeError):  # a font file that was removed or is corrupt
            if covered := set(filter(font_manager.get_font(font.fname).get_char_index, missing)):
                families.append(font.name)
                missing -= covered
    return families


def _list_fonts() -> list[font_manager.FontEntry]:
    """Return the installed fonts, with Simplified Chinese and sans-serif variants first."""
    manager = font_manager.fontManager
    # Matplotlib caches its font list on disk, so it lacks the fonts that were installed since.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):
            manager.addfont(path)
    fonts = [font for font in manager.ttflist if "lastresort" not in font.name.lower().replace(" ", "")]
    return sorted(fonts, key=lambda font: (" SC" not in font.name, "Sans" not in font.name, font.name))
