"""The benchmarks' data sets, as plain text files, and how vectors trained on each are scored.

docs/quality.md says where each comes from, and how the directory is laid out.
"""

import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pytest

import fastcbow
from fastcbow.io.files import open_decompressed

PARAGRAPH = (
    "A word is known by the words that stand beside it. The model hides one word, reads its neighbors and "
    "guesses what was hidden. Each wrong guess moves the vectors a little. After many guesses, words that "
    "keep the same company end up close together, and the distance between two vectors tells how alike two "
    "words are in actual use."
)
PAIRS = "wordsim353.tsv", "simlex999.txt"
LOGS = ("movielens", "retail", "nowplaying")
GRAPHS = ("cora", "blogcatalog")


@dataclass(frozen=True)
class Corpora:
    directory: Path
    data: Path | None

    def get_path(self, name):
        path = self.directory / f"{name}.txt"
        if path.exists():
            return path
        if name == "paragraph":
            path.write_text(PARAGRAPH)
        elif name == "tenfold":
            path.write_bytes(self.get_path("english").read_bytes() * 10)
        elif name == "half":
            path.write_bytes(b"".join(self.get_path("english").read_bytes().splitlines(True)[::2]))
        elif name in ("english", "chinese"):
            with open_decompressed(self.get_data_file(f"{name}.txt.xz")) as source, path.open("wb") as plain:
                shutil.copyfileobj(source, plain)
        else:
            path.write_text(
                "".join(" ".join(map(str, row)) + "\n" for row in self._build_sentences(name)), "utf-8"
            )
        return path

    def get_data_file(self, name):
        if not self.data:
            pytest.skip("needs --data")
        return self.data / name

    def score_quality(self, name, vectors):
        """The data set's scores, in percent."""
        if name in LOGS:
            scores = [_score_next_item(vectors, *self.read_log(name))]
        elif name in GRAPHS:
            scores = [
                _score_node_labels(vectors, pd.read_csv(self.get_data_file(f"graphs/{name}-labels.csv.xz")))
            ]
        elif name == "banking77":
            scores = [score_intents(vectors, self.read_questions())]
        elif name == "chinese":
            scores = [fastcbow.evaluate_pairs(vectors, self.get_data_file("eval/chinese297.txt")).score]
        else:
            analogies = fastcbow.evaluate_analogies(
                vectors.top(30_000), self.get_data_file("eval/questions-words.txt")
            )
            pairs = (self.get_data_file(f"eval/{test}") for test in PAIRS)
            scores = [
                analogies.score,
                np.mean([fastcbow.evaluate_pairs(vectors, test).score for test in pairs]),
            ]
        return [100 * score for score in scores]

    def score_oov_words(self, name, vectors, look_up):
        """In percent: how often a misspelt word is among its own ten nearest, or, for the corpus with gaps,
        Spearman's rho on the rated pairs that have a held-out word. `look_up` gives any words' vectors."""
        if name == "gaps":
            held_out = self.list_held_out_words()
            pairs = [[pair for pair in test if held_out & set(pair[:2])] for test in self.read_ratings()]
            return 100 * np.mean([_compute_spearman(look_up, *zip(*test, strict=True)) for test in pairs])
        common = [word for word in fastcbow.Corpus(self.get_path(name)).words[:10_000] if len(word) > 5]
        rng = random.Random(0)
        typos = {typo: word for word in common if (typo := misspell_word(word, rng)) not in vectors}
        rows = look_up(list(typos))
        nearest = iter(vectors.most_similar_batch([row for row in rows if row.any()]))
        return 100 * np.mean(
            [
                row.any() and word in dict(next(nearest))
                for word, row in zip(typos.values(), rows, strict=True)
            ]
        )

    def read_ratings(self):
        tests = (self.get_data_file(f"eval/{test}").read_text("utf-8").lower() for test in PAIRS)
        return [[line.split("\t") for line in test.splitlines() if line[0] != "#"] for test in tests]

    def list_held_out_words(self):
        """Every other one of the rated words that have six letters or more."""
        words = {word for test in self.read_ratings() for pair in test for word in pair[:2] if len(word) > 5}
        return set(sorted(words)[::2])

    def read_log(self, name):
        """The events, and which are held out: the last twentieth, or the last one, of some users' events."""
        events = pd.read_csv(self.get_data_file(f"logs/{name}.csv.xz"), dtype={"item": str})
        users = events.groupby("user")["item"]
        sizes = users.transform("size")
        left = users.cumcount(ascending=False)
        is_tail = (left < np.maximum(sizes // 20, 1)) & (sizes > 2)
        return events, is_tail & (users.ngroup() % max(is_tail.sum() // 4000, 1) == 0)

    def read_questions(self):
        table = pd.read_csv(self.get_data_file("banking77.csv.xz"))
        return table.assign(words=table["text"].str.lower().str.findall(r"\w+"))

    def _build_sentences(self, name):
        if name in LOGS:
            events, is_held_out = self.read_log(name)
            return events[~is_held_out].groupby("user")["item"].agg(list)
        if name in GRAPHS:
            return _generate_walks(pd.read_csv(self.get_data_file(f"graphs/{name}-edges.csv.xz")).to_numpy())
        if name == "banking77":
            return self.read_questions().query("split == 'train'")["words"]
        if name == "gaps":
            held_out = self.list_held_out_words()
            lines = self.get_path("half").read_text("utf-8").splitlines()[::2]
            return [[word for word in line.split() if word not in held_out] for line in lines]
        assert name == "tenth"
        return [line.split() for line in self.get_path("english").read_text("utf-8").splitlines()[::10]]


def misspell_word(word, rng):
    """The word with one letter dropped, doubled, changed, or swapped with the next."""
    offset = rng.randrange(len(word) - 1)
    this, following = word[offset : offset + 2]
    pair = rng.choice(
        [following, this + this + following, rng.choice(ascii_lowercase) + following, following + this]
    )
    return word[:offset] + pair + word[offset + 2 :]


def _compute_spearman(look_up, firsts, seconds, ratings):
    from scipy.stats import spearmanr
    from sklearn.preprocessing import normalize

    cosines = np.vecdot(*(normalize(look_up(list(words))) for words in (firsts, seconds)))
    return spearmanr(cosines, list(map(float, ratings))).statistic


def _generate_walks(edges):
    """Ten random walks of 40 nodes from each node."""
    rng = np.random.default_rng(0)
    (sources, targets) = np.unique(np.vstack([edges, edges[:, ::-1]]), axis=0).T
    steps = [rng.permutation(np.tile(np.unique(sources), 10))]
    while len(steps) < 40:
        steps.append(
            targets[rng.integers(*(sources.searchsorted(steps[-1], side) for side in ("left", "right")))]
        )
    return np.column_stack(steps).tolist()


def _score_next_item(vectors, events, is_held_out):
    """How often an item that is new to its user is among the ten nearest to the one before it."""
    cases = events.assign(before=events["item"].shift())[is_held_out & ~events.duplicated(["user", "item"])]
    known = cases[[item in vectors and vectors[item].any() for item in cases["before"]]]
    nearest = vectors.most_similar_batch(known["before"])
    return sum(item in dict(neighbors) for item, neighbors in zip(known["item"], nearest, strict=True)) / len(
        cases
    )


def _score_node_labels(vectors, labels):
    """Micro-F1 from a tenth of the labels, where each node is given as many labels as it has."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import ShuffleSplit
    from sklearn.multiclass import OneVsRestClassifier

    table = pd.crosstab(labels.iloc[:, 0], labels.iloc[:, 1])
    rows = 3 * vectors.normalized()[list(map(str, table.index))]
    truth = table.to_numpy()
    scores = []
    for train_rows, test_rows in ShuffleSplit(4, train_size=0.1, random_state=0).split(rows):
        probabilities = (
            OneVsRestClassifier(LogisticRegression())
            .fit(rows[train_rows], truth[train_rows])
            .predict_proba(rows[test_rows])
        )
        ranked = np.take_along_axis(truth[test_rows], np.argsort(-probabilities), 1)
        scores.append(ranked[np.arange(ranked.shape[1]) < ranked.sum(1, keepdims=True)].mean())
    return np.mean(scores)


def score_intents(vectors, questions):
    """The accuracy of a linear classifier of each question's mean vector."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import normalize

    rows = 10 * normalize(vectors.embed(questions["words"]))
    is_seen = questions["split"] == "train"
    classifier = LogisticRegression(max_iter=300).fit(rows[is_seen], questions["label"][is_seen])
    return classifier.score(rows[~is_seen], questions["label"][~is_seen])
