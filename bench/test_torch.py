"""The exact softmax and the hidden layer, beside the PyTorch models that the tutorials build."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import fastcbow
from bench import report
from bench.corpora import PARAGRAPH

WORDS, THREADS = 4960, 2


def build_examples(ids):
    """(contexts, targets) for a window of 2."""
    windows = torch.tensor(sliding_window_view(ids, 5))
    return windows[:, [0, 1, 3, 4]], windows[:, 2]


def build_network(words, dim, hidden):
    above = [torch.nn.Linear(dim, hidden), torch.nn.ReLU()] if hidden else []
    bag = torch.nn.EmbeddingBag(words, dim, mode="sum" if hidden else "mean")
    return torch.nn.Sequential(bag, *above, torch.nn.Linear(hidden or dim, words))


def train_network(net, contexts, targets, epochs, batch, lr):
    torch.set_num_threads(THREADS)
    optimizer = torch.optim.Adam(net.parameters(), lr, fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(targets)).split(batch):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(contexts[rows]), targets[rows]).backward()
            optimizer.step()
    return net


def compare_losses(model, net, contexts, targets):
    """The columns for each side's mean loss on these examples."""
    pairs = zip(contexts.tolist(), targets.tolist(), strict=True)
    fastcbow_run = -np.mean(
        [np.log(dict(model.predict(context, len(model)))[target]) for context, target in pairs]
    )
    run_baseline = torch.nn.functional.cross_entropy(net(contexts), targets).item()
    return {"Loss": f"{fastcbow_run:.3f}", "Baseline's": f"{run_baseline:.3f}"}


@pytest.mark.parametrize(
    ("name", "hidden", "target"), [("softmax", None, 2), ("softmax, hidden 128", 128, None)]
)
def test_batches_of_1024(name, hidden, target, corpora, time_alternately, record_row):
    """Every 100th line, less its rare words. Adam's rate is the best of 0.001, 0.003, 0.01 and 0.02."""
    corpus = fastcbow.Corpus(
        line.split() for line in corpora.get_path("english").read_text("utf-8").splitlines()[::100]
    )
    ids = corpus.encoded.ranks[corpus.encoded.ids[corpus.encoded.ids >= 0]].astype(np.int64)
    ids = ids[ids < WORDS][:300_000]
    is_held_out = np.arange(len(ids)) // 100 % 50 == 0
    train_ids = ids[~is_held_out]
    held_out = ids[is_held_out]
    results = {}
    options = {"loss": "softmax", "hidden": hidden, "combine": "sum" if hidden else "mean", "epochs": 2}
    options |= {"sample": 0, "min_count": 1, "shrink_window": False, "weight_decay": 0.02, "threads": THREADS}

    def run_fastcbow(tokens=train_ids):
        results["fastcbow"] = fastcbow.fit(tokens, **options)

    def run_baseline():
        net = build_network(WORDS, 300, hidden)
        torch.nn.init.normal_(net[0].weight, std=0.1)
        results["baseline"] = train_network(net, *build_examples(train_ids), 2, 1024, 0.01)

    run_fastcbow(train_ids[:10_000])
    seconds = time_alternately(run_fastcbow, run_baseline, rounds=1)
    held_out = held_out[np.isin(held_out, train_ids)]
    record_row(
        "torch",
        report.format_comparison(name, *seconds, target)
        | compare_losses(*results.values(), *build_examples(held_out)),
    )


def test_the_tutorial_loop(time_alternately, record_row):
    ids = np.unique(PARAGRAPH.split(), return_inverse=True)[1]
    results = {}
    options = {"dim": 10, "hidden": 128, "optimizer": "adam", "lr": 0.001, "epochs": 200, "loss": "softmax"}

    def run_fastcbow():
        results["fastcbow"] = fastcbow.fit(ids, combine="sum", **options)

    def run_baseline():
        results["baseline"] = train_network(
            build_network(ids.max() + 1, 10, 128), *build_examples(ids), 200, 1, 0.001
        )

    run_fastcbow()
    seconds = time_alternately(run_fastcbow, run_baseline)
    record_row(
        "torch",
        report.format_comparison("the tutorial's loop", *seconds, 50)
        | compare_losses(*results.values(), *build_examples(ids)),
    )
