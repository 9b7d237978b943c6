"""Corpora whose right answers are known."""

import numpy as np

PARAGRAPH = (
    "Gardeners plant seeds in spring and water them through the summer. Bees visit the flowers, and birds "
    "steal whatever fruit they can reach. When autumn comes the gardeners gather apples, dig up potatoes, "
    "and save the best seeds for another year. Winter gives everyone a rest, so they mend their tools and "
    "read catalogues beside a warm stove."
).split()


def generate_clicks(count, groups=20, length=3, seed=0):
    """Sessions that each stay among the ten items of one group: item i is in group i // 10."""
    rng = np.random.default_rng(seed)
    return rng.integers(groups, size=(count, 1)) * 10 + rng.integers(10, size=(count, length))


def generate_topic_sessions(tokens, items, count, length=10, on_topic=0.8, seed=0):
    """Sessions that mostly keep to one topic, with a few popular items: item i has topic i % count."""
    rng, shape = np.random.default_rng(seed), (tokens // length, length)
    topic = np.where(
        rng.random(shape) < on_topic, rng.integers(count, size=(shape[0], 1)), rng.integers(count, size=shape)
    )
    popularity = 1 / np.arange(1, items // count + 1)
    return rng.choice(len(popularity), shape, p=popularity / popularity.sum()) * count + topic


def measure_topic_purity(vectors, count):
    """Return the fraction of the five nearest neighbors that have their item's topic."""
    neighbors = vectors.most_similar_batch(vectors.words, topn=5)
    return np.mean(
        [
            [(near - item) % count == 0 for near, _ in best]
            for item, best in zip(vectors, neighbors, strict=True)
        ]
    )


def compute_mean_cosine(vectors):
    """The mean over all pairs of vectors. It is near 1 if they have collapsed onto one direction."""
    return np.square(vectors.normalized().vectors.mean(axis=0)).sum()


def generate_language(tokens):
    """Sentences of ten words with Zipf's frequencies, whose five parts of speech always come in one order."""
    rng = np.random.default_rng(0)
    return rng.zipf(1.3, (tokens // 10, 10)) % 2000 * 5 + np.arange(10) % 5


def spell_number(number):
    return str(number).translate(str.maketrans("0123456789", "aeioukmnst"))


def convert_to_words(sessions):
    return [[f"w{item}" for item in session] for session in sessions.tolist()]


def measure_neighbor_accuracy(vectors, items=None):
    """Return the fraction of the items whose nearest neighbor is in their own group."""
    items = list(vectors if items is None else items)
    nearest = [neighbors[0][0] for neighbors in vectors.most_similar_batch(items, topn=1)]
    groups = np.array([[int(str(item).lstrip("w")) // 10 for item in column] for column in (items, nearest)])
    return np.mean(groups[0] == groups[1])


def create_unreadable_source():
    raise AssertionError("the corpus was read")
    yield


def build_ordered_sentences(count=12_000):
    """Return sentences of three words, whose middle word follows from the left one alone."""
    ends = np.random.default_rng(0).integers(6, size=(count, 2))
    return [[f"w{left}", f"after{left}", f"w{right}"] for left, right in ends.tolist()]


def measure_order_accuracy(model):
    """Return the fraction of those middle words that the model predicts. Ignoring order gives at most 0.5."""
    pairs = [(left, right) for left in range(6) for right in range(6) if left != right]
    return np.mean([model.predict([f"w{a}", f"w{b}"])[0][0] == f"after{a}" for a, b in pairs])
