import csv
import inspect
import json
import os
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
from click.testing import CliRunner

import fastcbow
from fastcbow import Vectors, cli, load

TEXT = "The cat sat on the mat\nThe dog sat on the rug\n" * 5


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")))
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("text.txt").write_text(TEXT)
    model = fastcbow.fit("text.txt", dim=8, epochs=20)
    model.save("m.npz")
    model.save("m.bin")
    return model


def run_command(command, *arguments, input=None):
    result = CliRunner().invoke(cli.main, [*command.split(), *arguments], input, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def run_failing_command(command):
    """Run a command that must fail without changing any file, and return its one-line error."""

    def snapshot_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = snapshot_files()
    result = CliRunner().invoke(cli.main, command.split(), catch_exceptions=False)
    assert (
        result.exit_code
        and not result.stdout
        and result.stderr.count("\n") == 1
        and snapshot_files() == before
    )
    return result.stderr


def run_json_command(command, *arguments, input=None):
    return json.loads(run_command(command, *arguments, "--json", input=input).stdout)


@pytest.fixture
def run_python(pytestconfig):
    def run_python(*arguments, **options):
        environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
        return subprocess.run(
            [sys.executable, *arguments], env=environment, stderr=subprocess.PIPE, **options
        )

    return run_python


def test_train_equals_fit():
    result = run_command(
        "train text.txt - -o out.npz --lowercase --window 3,0 --dim 5 --epochs 4 --progress", input=TEXT
    )
    corpus = fastcbow.Corpus([Path("text.txt")] * 2, lowercase=True)
    assert load("out.npz") == fastcbow.fit(corpus, window=(3, 0), dim=5, epochs=4)
    assert result.stdout == "" and "loss" in result.stderr
    run_command("train text.txt -o out.npz --init out.npz --epochs 1 --checkpoint c.npz")
    assert load("out.npz").config.window == (3, 0) and "The" not in load("out.npz") and Path("c.npz").exists()


def test_train_hands_a_cluster_the_paths_and_the_flags_given(model, monkeypatch):
    client, cluster = MagicMock(), MagicMock()
    cluster.fit.return_value = model
    monkeypatch.setattr("dask.distributed.Client", client)
    monkeypatch.setitem(vars(fastcbow), "distributed", cluster)
    result = run_command("train ~/remote.txt -o out.npz --scheduler address --dim 8")
    client.assert_called_once_with("address")
    read_options = {"encoding": "utf-8", "errors": "strict"}
    cluster.fit.assert_called_once_with(client().__enter__(), ["~/remote.txt"], **read_options, dim=8)
    assert load("out.npz") == model and " ".join(model.words) in result.stderr


def test_train_has_a_flag_for_each_option_of_fit():
    options = set(inspect.signature(fastcbow.fit).parameters) - {"tokens", "callback", "unknown"}
    assert options <= {parameter.name for parameter in cli.train.params}


def test_query_commands_match_the_library(model):
    expected = [list(pair) for pair in model.most_similar(["cat", "rug"], "mat", 3)]
    assert run_json_command("similar m.npz cat rug --negative mat --topn 3") == expected
    assert (
        run_json_command("similar - cat rug --negative mat --topn 3", input=Path("m.bin").read_bytes())
        == expected
    )
    assert run_command("similar m.npz cat --topn 1").stdout == "{}\t{:.4f}\n".format(
        *model.most_similar("cat")[0]
    )
    assert run_json_command("predict m.npz The", "", "on") == [
        [word, pytest.approx(probability)] for word, probability in model.predict(["The", None, "on"])
    ]


def test_words_are_converted_to_the_vocabulary_type_and_escaped():
    Vectors([10, -7], np.ones((2, 1))).save("i.npz")
    assert (
        run_json_command("similar i.npz 10") == [[-7, 1.0]]
        and run_command("similar i.npz -- -7").stdout == "10\t1.0000\n"
    )
    Vectors(["10", "a\tb\n\x1b[2J"], np.ones((2, 1))).save("s.npz")
    assert run_command("similar s.npz 10").stdout == "a\\tb\\n\\x1b[2J\t1.0000\n"


def test_tsv_reads_back_row_for_row_with_no_formula():
    items = ['"Heroes', "=1+1", '=T("a")', "@home", "-2+3", "-7", "-", "it's"]
    expected = ['"Heroes', "'=1+1", '\'=T("a")', "'@home", "'-2+3", "-7", "-", "it's"]
    Vectors(["=query", *items], np.ones((9, 1))).save("s.npz")
    output = run_command("similar s.npz", input="=query\n").stdout
    rows = list(csv.reader(output.splitlines(keepends=True), delimiter="\t"))
    assert rows == [["'=query", cell, "1.0000"] for cell in expected]
    assert [item for item, _ in run_json_command("similar s.npz =query")] == items


def test_one_non_numeric_id_does_not_fail_embed():
    Vectors([10, 7], np.eye(2)).save("i.npz")
    assert run_command("embed i.npz", input="10\n7 85123A\n").stdout == "1.0\t0.0\n0.0\t1.0\n"


def test_a_dash_is_standard_output_on_a_system_without_dev(run_python):
    script = """import os, sys
from fastcbow import cli
from fastcbow.io import atomic_write

def hide_dev(function):
    return lambda path, **options: function(str(path).replace("/dev", "/missing"), **options)

os.readlink, os.stat, os.lstat = map(hide_dev, (os.readlink, os.stat, os.lstat))
del atomic_write.fcntl
sys.platform = "win32"
cli.main("convert m.bin - --format binary".split())"""
    result = run_python("-c", script, stdout=subprocess.PIPE)
    assert (result.stderr, result.stdout) == (b"", Path("m.bin").read_bytes())


def test_evaluate_detects_analogies_and_pairs(model):
    Path("a.txt").write_text(": pets\ncat mat dog rug\n: none\na b c d\n")
    Path("p.txt").write_text("cat dog 9\ncat on 1\nmat rug 8\n")
    analogies, pairs = run_json_command("evaluate m.npz a.txt p.txt")
    assert (analogies["kind"], analogies["covered"], analogies["sections"]["none"]["score"]) == (
        "analogies",
        1,
        None,
    )
    assert pairs["score"] == fastcbow.evaluate_pairs(model, "p.txt").score
    assert (
        f"p.txt: Spearman's rho {pairs['score']:.4f} on 3 of 3" in run_command("evaluate m.npz p.txt").stdout
    )


def test_convert_info_and_plot_produce_their_outputs(model):
    run_command("convert m.npz g.txt.gz --format glove --limit 3")
    assert load("g.txt.gz", format="glove") == model.top(3)
    assert run_json_command("info g.txt.gz") == {"words": 3, "dim": 8, "first_words": model.words[:3]}
    assert (
        run_json_command("info m.npz")["losses"] == model.losses
        and "epochs          20" in run_command("info m.npz").stdout
    )
    run_command("plot m.npz -o loss.svg")
    run_command("plot m.bin cat -o map.png")
    assert "<svg" in Path("loss.svg").read_text() and Path("map.png").read_bytes().startswith(b"\x89PNG")


def test_a_warning_is_one_line():
    assert run_command("info -", input="a 1.0\na 2.0\n").stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train missing.txt -o no/such/folder/m.npz", "no/such/folder/m.npz: cannot save"),
        ("train missing.txt -o m.model", "must end in"),
        ("train missing.txt -o out.npz --dim 0", "not 0 (on the command line: --dim)"),
        ("train missing.txt -o out.npz", "missing.txt"),
        ("train text.txt -o text.txt", "overwrite the input"),
        ("train . -o text.txt", "overwrite the input"),
        ("train ~/text.txt -o text.txt", "overwrite the input"),
        ("train text.txt -o ~/text.txt", "overwrite the input"),
        ("train text.txt -o out.npz --checkpoint ~/text.txt", "overwrite the input"),
        ("train text.txt -o out.npz --checkpoint ./out.npz", "are the same file"),
        ("train text.txt -o a.tsv --checkpoint a_metadata.tsv", "are the same file"),
        ("train text.txt -o out.npz --init m.npz --checkpoint m.npz", "overwrite the input"),
        ("train text.txt -o out.npz --checkpoint /dev/null", "needs a file"),
        ("train - -o out.npz --init /dev/stdin", "given twice"),
        ("evaluate - -", "given twice"),
        ("convert m.npz /dev/fd/987 --format text", "closed"),
        ("convert m.npz - --format projector", "two files"),
        ("convert ~/m.npz m.npz", "overwrite the input"),
        ("plot ~/m.npz -o m.npz", "overwrite the input"),
        ("train text.txt -o out.npz --window wide", "LEFT,RIGHT"),
        ("train text.txt -o out.npz --workers 4", "No such option"),
        ("train text.txt", "--output"),
        ("similar m.npz catt", "did you mean 'cat'"),
        ("similar missing.npz cat", "missing.npz: No such file"),
        ("similar text.txt cat", "text.txt: row 1"),
        ("evaluate m.npz text.txt --by a --item b --limit 3", "--limit"),
        ("predict m.bin cat", "vectors only"),
        ("evaluate m.npz text.txt --encoding utf-16-le", "text.txt"),
        ("train missing.txt -o out.npz --device cuda --hidden 4", "--hidden, --device"),
        ("plot m.bin -o a.png", "trained Model"),
        ("plot m.npz -o a.xyz", "xyz"),
        ("convert m.npz m.npz --limit 2", "overwrite the input"),
    ],
)
def test_an_error_prints_one_line_and_changes_no_file(command, message):
    assert message in run_failing_command(command)


@pytest.mark.parametrize(
    "command",
    [
        "train b -o b/v.txt",
        "train b -o out.npz --checkpoint b/c.npz",
        "train b -o alias/v.txt",
        "train alias -o b/v.txt",
        "train b -o outer/v.txt",
        "train b -o hard.txt",
        "train b -o later.txt",
        "train b/a_metadata.tsv -o b/a.tsv",
        "train b -o out.npz --init b/v.vec",
        "convert b/a_tensor.tsv b/a.tsv",
    ],
)
def test_files_reachable_by_directory_or_link_are_protected(model, command):
    for directory in ("b", "outer"):
        Path(directory).mkdir()
    Path("b/c.txt").write_text(TEXT)
    Path("hard.txt").hardlink_to("b/c.txt")
    for link, target in {"alias": "b", "b/more": "../outer", "b/later.txt": "../later.txt"}.items():
        Path(link).symlink_to(target)
    model.save("b/v.vec")
    if ".tsv" in command:
        model.save("b/a.tsv")
        Path("b/a.tsv").rename("b/a_tensor.tsv")
    assert re.search("overwrite the input|would also be read as text", run_failing_command(command))


def test_a_tilde_expands_in_every_command(model):
    run_command("train ~/text.txt -o ~/new.npz --init ~/m.npz --checkpoint ~/c.npz --epochs 1")
    run_command("convert ~/new.npz ~/new.bin")
    assert run_json_command("similar ~/new.bin cat") and Path("c.npz").exists()


def test_redirected_streams_are_the_files_behind_them(run_python):
    with open("text.txt") as text:
        result = run_python("-m", "fastcbow", "train", "-", "-o", "text.txt", stdin=text)
    assert b"overwrite the input" in result.stderr and Path("text.txt").read_text() == TEXT
    with open("m.bin", "ab") as model_file:
        assert run_python("-m", "fastcbow", "similar", "m.bin", "cat", stdout=model_file).returncode == 1
    Path("log").write_text("before\n")
    with open("log", "a") as log:
        run_python("-m", "fastcbow", "convert", "m.bin", "/dev/stdout", "--format", "binary", stdout=log)
    assert Path("log").read_bytes() == b"before\n" + Path("m.bin").read_bytes()


@pytest.mark.parametrize(
    ("stream", "command", "message"),
    [
        ("stdin", "train - -o out.npz", "standard input is closed"),
        ("stdin", "info /dev/stdin", "standard input is closed"),
        ("stdout", "similar m.npz cat", "standard output is closed"),
        ("stdout", "train text.txt -o - --format text", "standard output is closed"),
        ("stdout", "train text.txt -o out.npz", ""),
        ("stderr", "train text.txt -o out.npz --progress", ""),
    ],
)
def test_a_closed_stream_stops_only_a_command_that_needs_it(stream, command, message, capsys):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(sys, stream, None)  # as Python starts when the descriptor is closed
        cli.main(command.split())
    if message:
        assert exit_info.value.code == 1 and capsys.readouterr().err == f"fastcbow: {message}\n"
    else:
        assert not exit_info.value.code and "cat" in load("out.npz")


def test_training_continues_after_stderr_is_closed(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as broken, monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(sys, "stderr", broken)
        cli.main("train text.txt -o out.npz --progress".split())
    assert not exit_info.value.code and "cat" in load("out.npz")


def test_piped_output_is_utf8(run_python, monkeypatch):
    Vectors(["a", "हिन्दी"], np.ones((2, 1))).save("h.npz")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    result = run_python("-m", "fastcbow", "similar", "h.npz", "a", stdout=subprocess.PIPE)
    assert result.stdout.decode().split() == ["हिन्दी", "1.0000"]


@pytest.mark.parametrize("fault", ["word", "directory"])
def test_a_model_is_rescued_when_saving_fails(model, monkeypatch, fault):
    Path("out").mkdir()
    Vectors(["new york"], np.ones((1, 8))).save("init.npz")
    if fault == "directory":
        monkeypatch.setattr(fastcbow, "fit", lambda *_, **__: Path("out").rmdir() or model)
    result = CliRunner().invoke(cli.main, "train text.txt -o out/v.txt --init init.npz".split())
    rescued_path = Path(result.stderr.splitlines()[-1].partition("The model was saved to ")[2])
    assert result.exit_code == 1 and "cat" in load(rescued_path)
    assert rescued_path.parent.samefile("out" if fault == "word" else ".")


def test_train_shows_the_corpus_and_reads_past_bad_bytes():
    Path("cut.txt").write_bytes(TEXT.encode() + "café é".encode()[:-1] + b"\n")
    assert "--errors" in run_failing_command("train cut.txt -o out.npz")
    first = run_command("train cut.txt -o out.npz --errors replace").stderr.splitlines()[0]
    assert "62 tokens" in first and "'sat'" in first and "café" in load("out.npz")


@pytest.mark.parametrize(
    ("message", "flags"),
    [
        ('give tokenizer="words", or errors="replace".', "--tokenizer, --errors"),
        ("raise min_count, or use device='cpu'", "--min-count, --device"),
        ("window takes two numbers (not shrink_window=1)", "--window, --shrink-window/--no-shrink-window"),
        ("give subwords=False", "--subwords, --no-subwords"),
        ("call Corpus.from_graph", "--graph"),
        ("no window has mmap=True", None),
    ],
)
def test_a_library_message_is_unchanged_and_followed_by_its_flags(message, flags, monkeypatch):
    monkeypatch.setattr(
        fastcbow.Corpus, "read_with_tokenizer_config", MagicMock(side_effect=ValueError(message))
    )
    hint = f" (on the command line: {flags})" if flags else ""
    assert run_failing_command("train text.txt -o out.npz") == f"fastcbow: {message}{hint}\n"


def test_help_lists_every_command_and_version_is_printed():
    assert run_command("--version").stdout == f"fastcbow, version {fastcbow.__version__}\n"
    assert all(
        name in run_command("--help").stdout and "Usage" in run_command(f"{name} -h").stdout
        for name in cli.main.commands
    )


def test_a_query_imports_nothing_heavy(run_python):
    result = run_python(
        "-X", "importtime", "-m", "fastcbow", "similar", "m.npz", "cat", stdout=subprocess.PIPE
    )
    assert result.stdout.count(b"\n") == 7 and b"numpy" in result.stderr
    assert not any(name in result.stderr for name in [b" numba", b" scipy", b" matplotlib"])


def test_a_closed_pipe_ends_quietly(run_python):
    reader, writer = os.pipe()
    os.close(reader)
    assert run_python("-m", "fastcbow", "similar", "m.npz", "cat", stdout=writer).stderr == b""
    os.close(writer)


def test_the_demo_finds_sensible_neighbors():
    lines = {line.split()[0]: line for line in run_command("demo").stdout.splitlines() if line}
    assert "two" in lines["three"] and "smaller" in lines["larger"]


def test_an_excluded_word_names_min_count_in_its_error():
    fastcbow.fit("text.txt", dim=8, epochs=20, min_count=6).save("common.npz")
    assert "min_count=6 excluded" in run_failing_command("similar common.npz cat")


def test_a_python_call_in_a_hint_is_not_rewritten():
    Path("cells.txt").write_text("t-shirt,mug\nmug,cap,t-shirt\n" * 9)
    message = run_failing_command("train cells.txt -o new.npz")
    assert "Corpus(source, tokenizer=lambda" in message and "--tokenizer" in message


def test_a_table_with_phrases_and_subwords_trains_embeds_and_warm_starts():
    texts = ["New York, old town", "I like New York", "like old, town I"] * 3
    Path("a.csv").write_text("id;text\n" + "".join(f"1;{text}\n" for text in texts))
    run_command(
        "train --column text --tokenizer words --lowercase --dim 8 --phrases --subwords a.csv -o a.npz"
    )
    corpus = fastcbow.Corpus(texts, tokenizer="words", lowercase=True).with_phrases()
    assert (model := load("a.npz")) == fastcbow.fit(corpus, dim=8, subwords=True)
    assert run_json_command("similar a.npz twon like") == list(
        map(list, model.most_similar(["twon", "like"]))
    )

    run_command("embed a.npz a.csv --column text --weighting sif -o rows.npy")
    assert (np.load("rows.npy") == model.embed(texts, "sif")).all()
    run_command("embed a.npz a.csv --column text -o rows.npz")
    assert {row for row, _ in run_json_command("similar rows.npz 0 --topn 2")} == {3, 6}
    assert re.search("(?s)subwords.*tokenizer", run_command("convert a.npz a.vec").stderr)
    assert not run_command("convert a.npz c.npz").stderr
    printed = run_command("embed a.npz", input="NEW York!\n\ntowns").stdout
    assert (np.loadtxt(printed.splitlines(), np.float32) == model.embed(["new york", "", "towns"])).all()

    run_command("train - -o b.npz --init a.npz --no-subwords --epochs 1", input="Rome, New York")
    assert load("b.npz").words == [*model.words, "rome"] and not load("b.npz").config.subwords


def test_the_encoding_of_embed_is_that_of_the_texts():
    Vectors(["café"], [[1, 2]]).save("v.txt")
    assert run_command("embed v.txt --encoding cp1252", input="café".encode("cp1252")).stdout == "1.0\t2.0\n"
    assert ".npy" in run_failing_command("embed v.txt text.txt -o rows.bin")


def test_similar_answers_each_line_and_continues_after_an_error(model):
    Path("some.txt").write_text("dog\r\nmat\r\nsat\r\n")
    command = "similar m.npz --topn 1 --among some.txt"
    result = CliRunner().invoke(cli.main, command.split(), "\ufeffcat\r\n\nzebra\nrug on")
    best = [model.most_similar(query.split(), among=["dog", "mat", "sat"])[0] for query in ("cat", "rug on")]
    assert result.stdout == "cat\t{}\t{:.4f}\nrug on\t{}\t{:.4f}\n".format(*best[0], *best[1])
    assert result.exit_code == 1 and result.stderr.count("\n") == 1 and "zebra" in result.stderr
    assert run_json_command(command, input="cat") == {"query": "cat", "results": [list(best[0])]}


def test_events_are_trained_on_and_recommended_from():
    rows = [f"{n % 3},{n % 5},2024-01-01 {n // 2:02}:00" for n in range(40)]
    Path("log.csv").write_text("\n".join(["user,item,at", *rows]))
    run_command("train log.csv -o a.npz --by user --item item --time at --gap 1h --dim 8 --epochs 3")
    corpus = fastcbow.Corpus.from_events("log.csv", by="user", item="item", time="at", gap=timedelta(hours=1))
    assert (model := load("a.npz")) == fastcbow.fit(corpus, dim=8, epochs=3)
    assert run_json_command("recommend a.npz 1 99 2") == list(map(list, model.recommend([[1, 2]])[0]))
    (result,) = run_json_command("evaluate a.npz log.csv --by user --item item --time at --gap 1h --topn 1")
    assert result["score"] == fastcbow.evaluate_sessions(model, corpus, 1).score
    Path("some.csv").write_text("item\n1\n")
    assert "some.csv must have one candidate" in run_failing_command("recommend a.npz 1 --among some.csv")
    assert "most popular" in run_command("recommend a.npz 99").stderr
    assert "--by and --item, --graph" in run_failing_command("train log.csv -o b.npz")
    assert run_command("recommend a.npz --no-exclude-seen", input="1 2\n3\n").stdout.count("\n") == 10


def test_features_exclusions_weights_and_logs_reach_the_recommender():
    Path("log.csv").write_text("user,item\nann,1\nann,2\nbob,2\nbob,3\nbob,4\n")
    Path("items.csv").write_text("item,brand\n1,a\n2,a\n5,a\n")
    Path("new.csv").write_text("item,brand\n6,a\n")
    Path("sold-out.txt").write_text("3\n5\n")
    columns = "--by user --item item"
    run_command(f"train log.csv -o a.npz {columns} --features items.csv --dim 8 --epochs 3")
    model = load("a.npz")
    results = run_json_command("recommend a.npz 1 2 --weights 9,1 --features new.csv --exclude sold-out.txt")
    (expected,) = model.with_words("new.csv").recommend([[(1, 9), 2]], exclude=[[3, 5]])
    assert sorted(dict(results)) == [4, 6] and dict(results) == pytest.approx(dict(expected))
    lines = run_command(f"recommend a.npz --events log.csv {columns}").stdout.splitlines()
    pairs = sorted(" ".join(line.split()[:2]) for line in lines)
    assert pairs == ["ann 3", "ann 4", "ann 5", "bob 1", "bob 5"]
    (result,) = run_json_command(f"evaluate a.npz log.csv {columns} --last 2 --no-exclude-seen")
    assert (result["covered"], result["catalog_coverage"]) == (3, 1)
    assert "NDCG" in run_command(f"evaluate a.npz log.csv {columns}").stdout
    assert "--weights" in run_failing_command("recommend a.npz 1 --weights 1,2")
    assert "--events" in run_failing_command(f"recommend a.npz 1 {columns}")
    assert "same file" in run_failing_command(
        f"train log.csv -o new.csv --format npz {columns} --features new.csv"
    )


def test_an_edge_list_is_walked():
    run_command(
        "train - -o a.npz --graph --walks 3 --length 5 -p 0.5 --q 2 --seed 4 --dim 8", input="a b\nb c\n"
    )
    corpus = fastcbow.Corpus.from_graph([("a", "b"), ("b", "c")], walks=3, length=5, p=0.5, q=2, seed=4)
    assert load("a.npz") == fastcbow.fit(corpus, dim=8, seed=4)
    flags = "--graph --walks 3 --length 5 -p 0.5 --q 2 --seed 4 --dim 8 --source y --target z --no-weight"
    run_command(f"train - -o b.npz {flags}", input="x y z weight\n1 a b -1\n2 b c 5\n")
    assert load("b.npz") == load("a.npz")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--by user", "--item"),
        ("--walks 3", "--graph"),
        ("--graph --lowercase", "is for text, but"),
        ("--by a --item b --gap soon", "30m"),
        ("--column body", "no column 'body'"),
        ("--phrases --scheduler nowhere", "--scheduler"),
    ],
)
def test_conflicting_flags_are_rejected(flags, message):
    assert message in run_failing_command(f"train text.txt -o a.npz {flags}")


@pytest.mark.parametrize("flag", ["--among", "--exclude"])
def test_a_file_of_items_that_matches_none_gives_a_warning(flag):
    Path("items.csv").write_text("item,brand\ncat,a\n")
    assert "no line of items.csv" in run_command(f"recommend m.npz dog {flag} items.csv").stderr
    Path("items.csv").write_text("cat\nzebra\n")
    assert not run_command(f"recommend m.npz dog {flag} items.csv").stderr


def test_a_log_that_gap_splits_into_single_events_gives_a_warning_about_gap():
    rows = [f"ann,{index % 5},{index * 10}\n" for index in range(200)]
    Path("log.csv").write_text("".join(["user,item,at\n", *rows, "ann,3,1\n"]))
    result = run_command("train log.csv -o a.npz --by user --item item --time at --gap 5 --dim 8 --epochs 1")
    assert "--gap" in result.stderr and "from_events" not in result.stderr
