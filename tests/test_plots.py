import io
import warnings
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager, pyplot

from fastcbow import Vectors, fit, plots

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error:.*missing from")


@pytest.fixture(autouse=True)
def agg_backend():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def get_labels(ax):
    ax.figure.canvas.draw()
    return {text.get_text(): text for text in ax.texts if text.get_text()}


def test_the_loss_curve_has_one_point_per_epoch():
    model = fit(["a", "b", "c"] * 9, dim=4, epochs=3)
    (line,) = plots.losses(model).lines
    assert line.get_xydata().tolist() == [[epoch, loss] for epoch, loss in enumerate(model.losses, 1)]
    with pytest.raises(TypeError, match="trained Model"):
        plots.losses(model.normalized())


@pytest.mark.parametrize("noise", [0, 0.3])
def test_clusters_are_separated_and_labels_do_not_overlap(noise):
    matrix = np.repeat(np.eye(3, 20), 15, axis=0) + np.random.default_rng(0).normal(0, noise / 4, (45, 20))
    vectors = Vectors([f"word{row}" for row in range(45)], matrix)
    settings = dict(matplotlib.rcParams)
    labels = get_labels(plots.words(vectors, ["word0", "word15", "word30"], topn=14))
    assert set(labels) == set(vectors) and dict(matplotlib.rcParams) == settings
    points = np.array([labels[word].xy for word in vectors]).reshape(3, 15, 2)
    assert points.std(axis=1).max() < points.mean(axis=1).std(axis=0).min() / 2
    boxes = [label.get_window_extent() for label in labels.values()]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_labels_are_not_interpreted_as_markup():
    words = ["$x$", r"$\nonsense{$", "<b>&", "a\x1b\nb", "_" * 500]
    ax = plots.words(Vectors(words, np.eye(5)), words)
    assert list(get_labels(ax)) == [*words[:3], r"a\x1b\nb", "_" * 29 + "…"]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert ">$x$<" in svg.getvalue() and "&lt;b&gt;&amp;" in svg.getvalue()


def write_font(path, characters):
    """Write a font that draws each of the characters as a triangle."""
    pen = TTGlyphPen(None)
    builder = FontBuilder(1000)
    blank = pen.glyph()
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    builder.setupGlyphOrder([".notdef", "apple"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "apple"))
    builder.setupGlyf({".notdef": blank, "apple": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (900, 0), "apple": (900, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular", "psName": path.stem})
    builder.setupOS2(usWeightClass=400)
    builder.setupPost()
    builder.save(path)


@pytest.mark.parametrize("is_listed", [True, False])
def test_labels_fall_back_to_installed_fonts_and_skip_a_corrupt_one(is_listed, tmp_path, monkeypatch):
    paths = [tmp_path / f"{name}{is_listed}.ttf" for name in ("chinese", "emoji", "corrupt")]
    write_font(paths[0], "苹果香蕉")
    write_font(paths[1], "🍎")
    paths[2].write_bytes(paths[0].read_bytes()[:100])
    bundled = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", bundled)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: list(map(str, paths)))
    if is_listed:
        font_manager.fontManager.addfont(paths[0])
    ax = plots.words(Vectors(["苹果", "香蕉 and 🍎"], np.eye(2)), "苹果")
    for format in "png", "svg", "pdf":
        ax.figure.savefig(io.BytesIO(), format=format)  # a missing glyph is a warning, and so an error
    assert get_labels(ax)["苹果"].get_fontfamily() == ["sans-serif", paths[0].stem, paths[1].stem]


def test_identical_vectors_get_finite_points():
    ax = plots.words(Vectors(["a", "b", "c"], np.ones((3, 2))), "a")
    assert np.isfinite([label.xy for label in get_labels(ax).values()]).all()


@pytest.mark.skipif(
    not any("ColorEmoji" in path for path in font_manager.findSystemFonts()),
    reason="no color emoji font is installed",
)
@pytest.mark.parametrize("format", ["png", "svg", "pdf"])
def test_emoji_labels_render_with_a_color_font_installed(format):
    warnings.filterwarnings("ignore", ".*missing from")  # the other fonts may lack these glyphs
    ax = plots.words(Vectors(["🍎", "🥝"], np.eye(2)), "🍎")
    ax.figure.savefig(io.BytesIO(), format=format)
    assert list(get_labels(ax)) == ["🍎", "🥝"]


def test_one_integer_word_with_a_zero_vector_is_drawn_on_existing_axes():
    _, ax = pyplot.subplots()
    assert plots.words(Vectors([7], [[0.0]]), 7, ax=ax) is ax and list(get_labels(ax)) == ["7"]


def test_invalid_words_raise_before_a_figure_is_created():
    vectors = Vectors(range(600), np.ones((600, 2)))
    for words, error, message in [
        ([], ValueError, "empty"),
        (range(100), ValueError, "500 labels"),
        ([600], KeyError, "600"),
    ]:
        with pytest.raises(error, match=message):
            plots.words(vectors, words)
    assert not pyplot.get_fignums()
