"""The `train` command."""

import os
from pathlib import Path
from typing import Any

import click

import fastcbow
from fastcbow import formats
from fastcbow._support.extras import require_extra
from fastcbow.cli.options import (
    FORMAT_LIST,
    MISSING_EVENT_COLUMNS,
    TrainCommand,
    create_column_option,
    decoding_options,
    event_options,
    parse_integers,
    table_options,
    text_column_option,
    training_options,
    warn_about_format_loss,
)
from fastcbow.cli.paths import (
    INPUT,
    OUTPUT,
    STDIN,
    InputFileSet,
    Paths,
    ensure_seekable,
    get_text_source,
    is_same_file,
    validate_paths,
)
from fastcbow.cli.program import describe_error, print_message
from fastcbow.io.atomic_write import is_stream
from fastcbow.language.rules import TokenizerConfig
from fastcbow.vectors import Vectors

_FLAGS_BY_SOURCE_TYPE = {
    "text": ("tokenizer", "lowercase", "column", "phrases"),
    "events": ("by", "item", "time", "time_format", "gap"),
    "graph": ("graph", "walks", "length", "p", "q", "directed", "source", "target", "weight", "bipartite"),
}
_SOURCE_DESCRIPTIONS = {"text": "text", "events": "a file of events", "graph": "an edge list"}


@click.command(cls=TrainCommand, short_help="Train on text, or on a table of texts, events or edges.")
@click.argument("names", nargs=-1, metavar="CORPUS...", required=True)
@click.option("-o", "--output", type=OUTPUT, required=True, metavar="MODEL", help="An .npz stores it all.")
@click.option("--format", metavar="NAME", help=f"Save as one of {FORMAT_LIST}. [by suffix]")
@click.option("--tokenizer", metavar="NAME", help="whitespace, words (no punctuation) or jieba. [whitespace]")
@click.option("--lowercase", is_flag=True, default=None, help="Lowercase every word.")
@text_column_option
@click.option(
    "--phrases", type=click.IntRange(0, 9), metavar="[N]", help="Join new_york and the like, N times."
)
@table_options
@event_options
@click.option("--graph", is_flag=True, default=None, help="Train on random walks along a list of edges.")
@click.option("--walks", type=int, help="With --graph, the walks from each node. [10]")
@click.option("--length", type=int, help="With --graph, the nodes in a walk. [40]")
@click.option("-p", "--p", type=float, help="With --graph, below 1 favors returning. [1]")
@click.option("-q", "--q", type=float, help="With --graph, below 1 favors moving outward. [1]")
@click.option("--directed", is_flag=True, default=None, help="With --graph, edges are directed.")
@create_column_option("--source", "With --graph, the column of the edges' first nodes. [auto]")
@create_column_option("--target", "With --graph, the column of their second nodes. [auto]")
@create_column_option("--weight", "With --graph, the column of their weights. [auto]")
@click.option("--no-weight", is_flag=True, help="With --graph, ignore the weights.")
@click.option("--bipartite/--no-bipartite", default=None, help="With --graph, the columns are two node sets")
@decoding_options
@click.option("--window", type=parse_integers, metavar="N|LEFT,RIGHT", help="Context words on each side. [2]")
@click.option("--dim", type=int, help="The dimensionality of the vectors. [300]")
@click.option("--architecture", metavar="NAME", help="cbow or skipgram. [cbow]")
@click.option("--loss", metavar="NAME", help="softmax, negative or hierarchical. [auto]")
@click.option("--combine", metavar="HOW", help="Join the context by mean, sum, concat or positional. [mean]")
@click.option("--hidden", type=int, help="The width of a ReLU layer before the output. [none]")
@click.option("--optimizer", metavar="NAME", help="sgd or adam. [sgd]")
@training_options
@click.option("--weight-decay", type=float, help="L2 weight decay; 0 disables it. [auto]")
@click.option("--min-count", type=int, help="The minimum count of a vocabulary word. [auto]")
@click.option("--sample", type=float, help="The subsampling threshold; 0 disables it. [auto]")
@click.option("--negative", type=int, help="Negative samples per prediction. [auto]")
@click.option("--shrink-window/--no-shrink-window", default=None, help="Sample the window size. [auto]")
@click.option("--noise-exponent", type=float, help="The negative sampling exponent. [0.75]")
@click.option("--max-vocab", type=int, help="Keep only this many of the most frequent words. [all]")
@click.option("--no-subwords", is_flag=True, help="With --init, drop its subwords.")
@click.option("--features", type=INPUT, metavar="FILE", help="A table of items, then their features.")
@click.option("--init", type=INPUT, metavar="MODEL", help="Warm start from this model or these vectors.")
@click.option("--freeze", is_flag=True, default=None, help="With --init, train only the new words.")
@click.option("--device", metavar="NAME", help="cpu, cuda or auto. [cpu]")
@click.option("--precision", metavar="NAME", help="auto (int16 where it is safe) or float32. [auto]")
@click.option("--checkpoint", type=OUTPUT, help="Written after each epoch; the same command resumes from it.")
@click.option("--scheduler", metavar="ADDRESS", help="Train on this Dask cluster, whose workers read CORPUS.")
def train(names: Paths, output: str, format: str | None, scheduler: str | None, **flags: Any) -> None:
    """Train on text with a sentence on each line, or on a table of texts, events or edges.

    CORPUS is a file (also .gz, .bz2 or .xz), a directory, or - for standard input. Options marked
    [auto] are chosen from the text; "fastcbow info" shows what was chosen.

    \b
      fastcbow train book.txt -o book.npz --tokenizer words --lowercase
      fastcbow train news/ -o news.npz --tokenizer jieba --window 5 --dim 100
      fastcbow train tickets.csv -o tickets.npz --column text --tokenizer words --subwords
      fastcbow train clicks.csv -o shop.npz --by user --item product --time at --gap 30m
      fastcbow train clicks.csv -o shop.npz --by user --item product --features products.csv
      fastcbow train edges.txt -o nodes.npz --graph -p 0.5 -q 2
    """
    from fastcbow.engines import resolve_machine_options
    from fastcbow.training.options import parse_options

    corpus = tuple(INPUT.convert(name, None, None) for name in names)
    flags |= {name: False for name in ("subwords", "weight") if flags.pop(f"no_{name}")}
    options = {name: value for name, value in flags.items() if value is not None}
    source_type, read_flags = _pop_read_flags(options)
    _validate_paths(corpus, output, format, options.get("init"), options.get("checkpoint"), flags["features"])
    if "features" in options:
        options["features"] = get_text_source(options["features"])
    if "init" in options:
        options["init"] = _load_init(options["init"])
    config, init, _ = parse_options(options)
    if config.subwords or (init and init.subwords):
        formats.check_keeps_subwords(output, format)
    if scheduler:
        if source_type != "text" or read_flags.keys() & {"column", "phrases", "header", "delimiter"}:
            raise ValueError("a cluster reads plain text: for tables, graphs or phrases, omit --scheduler")
        if STDIN in corpus or any(map(is_stream, corpus)):
            raise ValueError("a cluster's workers cannot read standard input or a pipe: give them files")
        with require_extra("dask"):
            from dask.distributed import Client
        with Client(scheduler) as client:
            # The workers expand "~", so pass the paths as typed.
            model = fastcbow.distributed.fit(client, list(names), **read_flags, **options)
            _save_or_rescue(model, output, format, corpus)  # before the client closes, which can fail
        print_message(f"the first words are {' '.join(map(str, model.words[:10]))}")
    else:
        resolve_machine_options(config)  # a missing GPU is reported before the text is read
        init_tokenizer_config = init.tokenizer_config if init else TokenizerConfig()
        model = fastcbow.fit(
            _read_corpus(corpus, source_type, read_flags, init_tokenizer_config, options.get("threads")),
            **options,
        )
        _save_or_rescue(model, output, format, corpus)
    warn_about_format_loss(model, output, format)
    print_message(f"saved {len(model):,} words of dim {model.config.dim} in {output}")


def _validate_paths(
    corpus: Paths,
    output: str,
    format: str | None,
    init: str | None,
    checkpoint: str | None,
    features: str | None,
) -> None:
    outputs = formats.list_output_files(output, format)
    if checkpoint:
        if is_stream(checkpoint):
            raise ValueError(f"--checkpoint needs a file that can be read again, not the stream {checkpoint}")
        outputs.append(checkpoint)
    inputs: list[Any] = list(corpus)
    if features:
        if source := InputFileSet(corpus).find_source(features):
            raise ValueError(f"--features {features} would also be read as a part of the corpus {source}")
        inputs.append(features)
    if init:
        if source := InputFileSet(corpus).find_source(init):
            raise ValueError(f"--init {init} would also be read as text, as a part of the corpus {source}")
        if is_stream(output) or not is_same_file(init, output):  # the output may replace the init model
            inputs += formats.list_input_files(init)
    validate_paths(inputs, outputs)


def _load_init(path: str) -> Vectors:
    try:
        return fastcbow.load(ensure_seekable(path))
    except ValueError as error:
        if "=" not in str(error):
            raise
        raise ValueError(
            f'{error}. For --init, first make an .npz that way with "fastcbow convert"'
        ) from None


def _read_corpus(
    paths: Paths,
    source_type: str,
    read_flags: dict[str, Any],
    init_tokenizer_config: TokenizerConfig,
    threads: int | None,
) -> Any:
    sources = list(map(get_text_source, paths))
    phrase_rounds = read_flags.pop("phrases", 0)
    if source_type == "text":
        corpus = fastcbow.Corpus.read_with_tokenizer_config(
            init_tokenizer_config, sources, **read_flags, threads=threads
        )
    else:
        corpus = getattr(fastcbow.Corpus, f"from_{source_type}")(sources, **read_flags)
    for _ in range(phrase_rounds):
        corpus = corpus.with_phrases()
    print_message(f"read {corpus!r}" + f", with {len(corpus.phrases):,} phrases" * bool(phrase_rounds))
    return corpus


def _pop_read_flags(flags: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Remove the flags that are not for `fit`. Return the type of source that they imply, and them."""
    flags_by_type = {
        key: {name: flags.pop(name) for name in names if name in flags}
        for key, names in _FLAGS_BY_SOURCE_TYPE.items()
    }
    source_types = [key for key in flags_by_type if flags_by_type[key]] or ["text"]
    if len(source_types) > 1:
        uses = [
            f"--{next(iter(flags_by_type[key]))} is for {_SOURCE_DESCRIPTIONS[key]}" for key in source_types
        ]
        raise ValueError(f"{uses[0]}, but {uses[1]}: omit one".replace("_", "-"))
    read_flags = flags_by_type[source_type := source_types[0]]
    if source_type == "events" and not {"by", "item"} <= read_flags.keys():
        raise ValueError(MISSING_EVENT_COLUMNS)
    if source_type == "graph":
        if not read_flags.pop("graph", False):
            raise ValueError(f"--{next(iter(read_flags))} is for an edge list, so pass --graph too")
        read_flags["seed"] = flags.get("seed")
    return source_type, read_flags | {
        name: flags.pop(name) for name in ("encoding", "errors", "header", "delimiter") if name in flags
    }


def _save_or_rescue(model: Vectors, output: str, format: str | None, corpus: Paths) -> None:
    """Save the model. On failure, save it as an .npz in the first writable fallback directory."""
    try:
        model.save(output, format)
    except Exception as error:
        from tempfile import gettempdir

        name = f"{Path(output).stem[:40]}-rescued-{os.urandom(4).hex()}.npz"
        output_directories: list[Any] = [] if is_stream(output) else [Path(output).parent.absolute]
        input_files = InputFileSet(corpus)
        for directory in [*output_directories, Path.cwd, Path.home, gettempdir]:
            try:
                if input_files.find_source(path := os.path.join(directory(), name)):
                    continue
                model.save(path)
            except (OSError, RuntimeError):
                continue
            raise RuntimeError(f"{describe_error(error)}. The model was saved to {path}") from None
        raise
