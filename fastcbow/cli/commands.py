"""The command group, and the commands `demo`, `evaluate`, `convert`, `plot` and `info`."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

import fastcbow
from fastcbow import formats
from fastcbow._support.extras import require_extra
from fastcbow.cli import options
from fastcbow.cli.options import combine_options, load_vectors, parse_words, print_json
from fastcbow.cli.paths import INPUT, OUTPUT, ensure_seekable, get_text_source, validate_paths
from fastcbow.cli.program import Program
from fastcbow.formats.quantization import DTYPE_NAMES
from fastcbow.io.files import open_for_writing
from fastcbow.words import escape_control_characters


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(fastcbow.__version__, prog_name="fastcbow")
def main() -> None:
    """Train word vectors and query them.

    \b
      fastcbow demo
      fastcbow train text.txt -o model.npz --tokenizer words --lowercase
      fastcbow similar model.npz king woman --negative man

    A MODEL is an .npz from "train", or a file of word2vec, GloVe or fastText, compressed or not.
    Only an .npz from "train" can predict or recommend.
    In place of a file, - is standard input or output.
    """


@main.command()
def demo() -> None:
    """Train on text that comes with Python, and show some neighbors."""
    from fastcbow.cli.demo import run_demo

    validate_paths([])
    for line in run_demo():
        click.echo(line)


@main.command(short_help="Score on analogies, word pairs or held-out events.")
@options.model_argument
@click.argument("files", nargs=-1, type=INPUT, required=True, metavar="FILE...")
@click.option("--last", type=click.IntRange(1), default=1, metavar="N", help="Targets per session. [1]")
@combine_options(
    options.exclude_seen_option,
    options.event_options,
    options.table_options,
    options.topn_option,
    options.json_option,
    options.create_load_options(),
)
def evaluate(model: str, files: list[str], as_json: bool, **load_options: Any) -> None:
    """Score vectors on analogies, on word pairs that people rated, or on held-out events.

    Lines such as "man king woman queen" give an accuracy, and lines such as "tiger cat 7.35" give
    Spearman's rho. Case is ignored, and lines with an out-of-vocabulary word are skipped. With --by and
    --item, the score is the fraction of sessions whose last item is recommended from the earlier ones.

    \b
      fastcbow evaluate model.npz questions-words.txt --limit 30000
    """
    from fastcbow.vectors import evaluation

    validate_paths([*formats.list_input_files(model), *files])
    columns = {
        name: load_options.pop(name) for name in "by item time time_format gap header delimiter".split()
    }
    protocol = {name: load_options.pop(name) for name in ("topn", "last", "exclude_seen")}
    results: list[tuple[str, str, Any]]
    if any(value is not None for value in columns.values()):
        if None in (columns["by"], columns["item"]):
            raise ValueError(options.MISSING_EVENT_COLUMNS)
        if load_options["limit"] is not None or load_options["format"] not in (None, "npz"):
            raise ValueError("events are scored by a complete model, so omit --limit and --format")
        loaded = options.load_model(model)
        decoding = {name: load_options[name] for name in ("encoding", "errors")}
        logs = (
            (file, fastcbow.Corpus.from_events(get_text_source(file), **columns, **decoding))
            for file in files
        )
        results = [
            (file, "sessions", fastcbow.evaluate_sessions(loaded, log, **protocol)) for file, log in logs
        ]
    else:
        evaluate_file = partial(
            evaluation.evaluate_file, load_vectors(model, **load_options), encoding=load_options["encoding"]
        )
        results = [(file, *evaluate_file(ensure_seekable(file))) for file in files]
    if as_json:
        print_json(
            [{"file": file, "kind": test_type, **asdict(result)} for file, test_type, result in results]
        )
        return
    for file, test_type, result in results:
        parts = [(f"  {name}", section) for name, section in result.sections.items() if name]
        for name, part in [(file, result), *parts]:
            metric = {"analogies": "accuracy", "pairs": "Spearman's rho", "sessions": "hit rate"}[test_type]
            score = f"{metric} " + ("undefined" if math.isnan(part.score) else f"{part.score:.4f}")
            coverage = f"{part.covered:,} of {part.total:,} {test_type}"
            if test_type == "sessions":
                coverage = coverage.replace("sessions", "targets") if protocol["last"] > 1 else coverage
                coverage += f"; MRR {part.mrr:.4f}, NDCG {part.ndcg:.4f}"
                coverage += f", catalog coverage {part.catalog_coverage:.4f}"
            click.echo(f"{escape_control_characters(name)}: {score} on {coverage}")


@main.command()
@click.argument("source", type=INPUT, metavar="IN")
@click.argument("output", type=OUTPUT, metavar="OUT")
@click.option(
    "--format", "output_format", metavar="NAME", help=f"Save as one of {options.FORMAT_LIST}. [by suffix]"
)
@click.option(
    "--dtype", type=click.Choice(DTYPE_NAMES), default="float32", help="Of an .npz's matrices. [float32]"
)
@click.option("--vectors-only", is_flag=True, help="Omit the layers that predict and recommend need.")
@options.create_load_options("--input-format")
def convert(
    source: str, output: str, output_format: str | None, dtype: str, vectors_only: bool, **load_options: Any
) -> None:
    """Save vectors in another format.

    OUT ends in .npz, .bin (word2vec binary), .txt or .vec (word2vec text), .tsv (TensorFlow
    Projector) or .parquet, and then in .gz, .bz2 or .xz to compress it.

    \b
      fastcbow convert GoogleNews.bin.gz news.npz --limit 500000
      fastcbow convert model.npz vectors.txt --format glove
      fastcbow convert model.npz small.npz --dtype int8 --vectors-only
    """
    formats.get_save_format(output, output_format, dtype)
    validate_paths(formats.list_input_files(source), formats.list_output_files(output, output_format))
    loaded = fastcbow.load(ensure_seekable(source), **load_options)
    loaded.save(output, output_format, dtype=dtype, vectors_only=vectors_only)
    options.warn_about_format_loss(loaded, output, output_format)


@main.command()
@options.model_argument
@click.argument("words", nargs=-1, metavar="[WORD]...")
@click.option("-o", "--output", type=OUTPUT, required=True, metavar="IMAGE", help="A .png, .svg or .pdf.")
@click.option("--topn", type=click.IntRange(0), default=6, metavar="N", help="Neighbors of each word. [6]")
@options.create_load_options()
def plot(model: str, words: list[str], output: str, topn: int, **load_options: Any) -> None:
    """Map words and their neighbors, or draw the loss curve.

    With no WORD, the image is the loss curve.

    \b
      fastcbow plot model.npz king apple red -o map.png
    """
    validate_paths(formats.list_input_files(model), [output])
    with require_extra("plots"):
        from matplotlib import pyplot
    pyplot.switch_backend("agg")  # headless
    loaded: Any = fastcbow.load(ensure_seekable(model), **load_options)
    plots: Any = fastcbow.plots
    ax = plots.words(loaded, parse_words(words, loaded), topn) if words else plots.losses(loaded)
    with open_for_writing(output) as file:
        pyplot.savefig(file, format=Path(output).suffix[1:].lower() or "png", dpi=150)
    pyplot.close(ax.figure)


@main.command()
@options.model_argument
@combine_options(options.json_option, options.create_load_options())
def info(model: str, as_json: bool, **load_options: Any) -> None:
    """Show a file's size in words, and a model's options and losses."""
    validate_paths(formats.list_input_files(model))
    loaded = fastcbow.load(ensure_seekable(model), **load_options)
    summary: dict[str, Any] = {"words": len(loaded), "dim": loaded.dim, "first_words": loaded.words[:10]}
    if isinstance(loaded, fastcbow.Model):
        summary |= {"tokens": int(loaded.counts.sum()), "losses": loaded.losses}
        summary["config"] = asdict(loaded.config)
    if as_json:
        print_json(summary)
        return
    summary["first_words"] = " ".join(map(escape_control_characters, loaded.words[:10]))
    if isinstance(loaded, fastcbow.Model):
        losses = [f"{loss:.3f}" for loss in loaded.losses]
        summary["losses"] = " ".join(losses if len(losses) <= 10 else [*losses[:5], "...", *losses[-5:]])
        summary |= summary.pop("config")
    click.echo("\n".join(f"{name:<16}{value}" for name, value in summary.items()))
