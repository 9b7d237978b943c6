"""From raw input to vectors, beside a baseline at the same settings. A case changes `trainers.SETTINGS`."""

import shutil

import pytest

from bench import report
from bench.corpora import GRAPHS, LOGS
from bench.trainers import Trainer
from fastcbow._support.lanes import LANES

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt"}
SKIPGRAM = {"architecture": "skipgram"}
TREE = {"loss": "hierarchical"}
FASTEST = {"combine": "positional", "window": 3, "epochs": 2, "lr": None}
ITEMS = {"dim": 100, "window": 5, "min_count": 1, "sample": 1e-3}


def build_case(
    name, target=10, form="file", baseline="gensim", environment=None, own_options=None, **options
):
    """The name begins with the corpus. `own_options` are options for fastcbow alone."""
    is_quick = not name.startswith("english") or name == "english: the main job"
    values = name, target, form, baseline, environment or {}, own_options or {}, options
    return pytest.param(*values, id=name, marks=[] if is_quick else [pytest.mark.slow])


CASES = [
    build_case("english: the main job", None),
    build_case(
        "english: 3 epochs at the automatic rate, against 5", None, own_options={"epochs": 3, "lr": None}
    ),
    build_case("english: 2 positional epochs, against 5", 40 if LANES == 16 else 25, own_options=FASTEST),
    build_case("english: sentences", 15, "sentences"),
    build_case("english: dim 100, window 5", 15, dim=100, window=5),
    build_case("english: skip-gram", 17, **SKIPGRAM),
    build_case("english: hierarchical", 7, **TREE),
    build_case("english: AVX2", None, environment=AVX2),
    *(
        build_case(f"chinese: {form}", form=form)
        for form in ("file", "gzip", "flat list", "sentences", "generator")
    ),
    build_case("chinese: command line", 1, "command"),
    build_case("chinese: command line, against fastText", 1, "command", "fasttext"),
    build_case("chinese: skip-gram", **SKIPGRAM),
    build_case("chinese: hierarchical", 7, **TREE),
    *(build_case(f"{name}: sentences", form="sentences", **ITEMS) for name in LOGS + GRAPHS),
]


@pytest.mark.parametrize(
    ("name", "target", "form", "baseline", "environment", "own_options", "options"), CASES
)
def test_training(
    name,
    target,
    form,
    baseline,
    environment,
    own_options,
    options,
    corpora,
    time_alternately,
    record_row,
    monkeypatch,
):
    if baseline == "fasttext" and not shutil.which(baseline):
        pytest.skip("needs the fasttext program")
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    path = corpora.get_path(corpus := name.split(":")[0])
    trainers = [
        Trainer("fastcbow", path, form, options | own_options),
        Trainer(baseline, path, form, options),
    ]
    if form == "command":
        trainers[0].train()  # so that the kernels are cached
    seconds = time_alternately(*(trainer.train for trainer in trainers))
    scores = [trainer.score_last_run(corpora, corpus) for trainer in trainers]
    columns = dict(zip(("Quality", "Baseline's"), map(report.format_scores, scores), strict=True))
    record_row("training", report.format_comparison(name, *seconds, target) | columns)
