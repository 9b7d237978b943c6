"""The query commands: `similar`, `predict`, `recommend` and `embed`."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import click
import numpy as np

import fastcbow
from fastcbow import formats
from fastcbow.cli import options
from fastcbow.cli.options import combine_options, format_cell, load_vectors, parse_words, print_json
from fastcbow.cli.paths import INPUT, OUTPUT, STDIN, STDOUT, get_text_source, validate_paths
from fastcbow.cli.program import Command, describe_error, print_message
from fastcbow.formats.rows import MAX_ROW_LENGTH
from fastcbow.io import parse_read_options
from fastcbow.io.files import BLOCK_BYTES, get_format_suffix, open_for_writing
from fastcbow.io.lines import LINE_ENDS, open_text, read_chunks
from fastcbow.vectors import Neighbors, Vectors, embedding
from fastcbow.words import parse_integer_id

_among_option = click.option(
    "--among", type=INPUT, metavar="FILE", help="The candidates, one on each line. [all]"
)


@click.command(cls=Command)
@options.model_argument
@click.argument("words", nargs=-1, metavar="[WORD]...")
@click.option("--negative", multiple=True, metavar="WORD", help="A word to subtract. May be repeated.")
@click.option("--method", default="add", metavar="NAME", help="add, or mul for 3CosMul. [add]")
@combine_options(_among_option, options.topn_option, options.json_option, options.create_load_options())
def similar(model: str, words: tuple[str, ...], among: str | None, as_json: bool, **flags: Any) -> None:
    """Show the words nearest to a word, or to a sum of words.

    With no WORD, each line of standard input is a query, and each result starts with its query.

    \b
      fastcbow similar model.npz king
      fastcbow similar model.npz king woman --negative man
      fastcbow similar model.npz < queries.txt
    """
    negative, method, topn = (flags.pop(name) for name in ("negative", "method", "topn"))
    validate_paths([*formats.list_input_files(model), *_list_query_inputs(words, among)])
    vectors = load_vectors(model, **flags)
    candidates = _read_candidates(among, vectors)
    negative = parse_words(negative, vectors)

    def run_batch(queries: list[list[Any]]) -> list[Neighbors]:
        results: list[Neighbors] = [[]] * len(queries)
        if len(queries) > 1 and not negative and method == "add":
            results = vectors.most_similar_batch(queries, topn, among=candidates)
        return [  # the single query raises the error for which a batch gives an empty list
            result or vectors.most_similar(query, negative, topn, among=candidates, method=method)
            for query, result in zip(queries, results, strict=True)
        ]

    _run_queries(run_batch, words, vectors, as_json)


@click.command(cls=Command)
@options.model_argument
@click.argument("words", nargs=-1, required=True, metavar="WORD...")
@combine_options(options.topn_option, options.json_option)
def predict(model: str, words: list[str], topn: int, as_json: bool) -> None:
    """Show the most probable words in the middle of a context.

    Give the context in reading order, without the missing word. An empty argument, "", is a gap.

    \b
      fastcbow predict model.npz the cat on the
    """
    validate_paths(formats.list_input_files(model))
    loaded = options.load_model(model)
    _print_neighbors(
        loaded.predict([None if word == "" else word for word in parse_words(words, loaded)], topn), as_json
    )


def _parse_weights(text: str) -> list[float]:
    try:
        return list(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 1,3.") from None


@click.command(cls=Command, short_help="Show the most likely next items after a history.")
@options.model_argument
@click.argument("items", nargs=-1, metavar="[ITEM]...")
@options.exclude_seen_option
@click.option("--exclude", type=INPUT, metavar="FILE", help="Items to exclude, one on each line.")
@click.option(
    "--weights", type=_parse_weights, metavar="W,W,...", help="A weight for each ITEM. [1 for each]"
)
@click.option("--features", type=INPUT, metavar="FILE", help="A table of new items, then their features.")
@click.option("--events", type=INPUT, metavar="FILE", help="Recommend for each user of this log.")
@combine_options(options.event_options, options.table_options)
@combine_options(_among_option, options.topn_option, options.json_option)
def recommend(
    model: str, items: tuple[str, ...], among: str | None, exclude: str | None, weights: list[float] | None,
    features: str | None, events: str | None, topn: int, exclude_seen: bool, as_json: bool, **columns: Any,
) -> None:  # fmt: skip
    """Show the items that are most likely to come next after a history, whose latest item is last.

    With no ITEM, each line of standard input is a history, and each result starts with its history.
    With --events, each result starts with its value of --by.

    \b
      fastcbow recommend shop.npz 85123A 71053
      fastcbow recommend shop.npz --among in-stock.txt < histories.txt
      fastcbow recommend shop.npz --events orders.csv --by user --item product --time at
    """
    if weights and (len(weights) != len(items) or items == ("-",)):
        raise ValueError(f"--weights has {len(weights)} numbers, but needs one for each ITEM argument")
    if bool(events) != any(value is not None for value in columns.values()) or (events and items):
        raise ValueError("--events takes a log in place of ITEM arguments, with its columns --by and --item")
    if events and None in (columns["by"], columns["item"]):
        raise ValueError(options.MISSING_EVENT_COLUMNS)
    files = [*([events] if events else _list_query_inputs(items, None)), among, exclude, features]
    validate_paths([*formats.list_input_files(model), *filter(None, files)])
    loaded = options.load_model(model)
    if features:
        loaded = loaded.with_words(get_text_source(features))
    candidates: Any = _read_candidates(among, loaded)
    if exclude:
        rows = np.arange(len(loaded)) if candidates is None else loaded.get_candidate_rows(candidates)
        rows = np.setdiff1d(rows, loaded.get_candidate_rows(_read_candidates(exclude, loaded) or []))
        candidates = [loaded.words[row] for row in rows.tolist()]
    run_histories = partial(loaded.recommend, topn=topn, among=candidates, exclude_seen=exclude_seen)
    if events:
        corpus = fastcbow.Corpus.from_events(get_text_source(events), **columns)
        for key, result in zip(corpus.keys or [], run_histories(corpus), strict=True):
            _print_result(key if isinstance(key, int) else str(key), result, as_json)
        return

    def run_batch(histories: list[list[Any]]) -> list[Neighbors]:
        results = run_histories([list(zip(histories[0], weights, strict=True))] if weights else histories)
        for history in histories:
            if not any(item in loaded for item in loaded.normalize_spellings(history)):
                print_message(f"no item of {history!s:.80} is known, so these are the most popular items")
        return results

    _run_queries(run_batch, items, loaded, as_json)


@click.command(cls=Command, short_help="Give each text the mean of its words' vectors.")
@options.model_argument
@click.argument("files", nargs=-1, type=INPUT, metavar="[FILE]...")
@click.option(
    "-o", "--output", type=OUTPUT, default="-", metavar="FILE", help="An .npy, .npz, or text in a .tsv. [-]"
)
@options.text_column_option
@click.option("--weighting", default="mean", metavar="NAME", help="mean, or sif to favor rare words. [mean]")
@combine_options(options.table_options, options.json_option, options.create_load_options())
def embed(model: str, files: tuple[str, ...], output: str, column: str, weighting: str, **flags: Any) -> None:
    """Give each line of text, or each row of a table, the mean of its words' vectors.

    The text is tokenized like the training corpus. With no FILE, it comes from standard input.
    Each vector is a line of numbers between tabs, or a row of an .npy file. In an .npz, the rows'
    numbers from 0 up are the words, so that "similar" finds the texts that are most alike.

    \b
      fastcbow embed model.npz sentences.txt
      fastcbow embed model.npz tickets.csv --column text -o tickets.npy
      fastcbow embed model.npz sentences.txt -o rows.npz && fastcbow similar rows.npz 0
    """
    from fastcbow.corpus import sources
    from fastcbow.formats import text

    read_options = parse_read_options(
        flags["encoding"], flags["errors"], flags.pop("header"), flags.pop("delimiter")
    )
    files = files or (STDIN,)
    as_json = flags.pop("as_json")
    validate_paths([*formats.list_input_files(model), *files], [output])
    embedding.validate_weighting(weighting)
    suffixes = ["", ".txt", ".tsv", ".json", ".jsonl"] + [".npy", ".npz"] * (not as_json)
    if get_format_suffix(output) not in suffixes:
        raise ValueError(
            f"{output}: the file name must end in .npy, .npz, .tsv or .txt, or with --json in .jsonl"
        )
    vectors = load_vectors(model, **flags | {"encoding": "utf-8"})  # the flag is for the texts
    items = sources.read_texts(list(map(get_text_source, files)), column, read_options)
    if vectors and isinstance(vectors.words[0], int):
        items = (map(parse_integer_id, item.split()) if isinstance(item, str) else item for item in items)
    blocks = embedding.embed_batches(vectors, items, weighting)
    if get_format_suffix(output) == ".npz":
        rows = np.concatenate(list(blocks))
        Vectors.from_validated(list(range(len(rows))), rows).save(output)
        return
    output_context: Any = click.open_file("-", "wb") if output == STDOUT else open_for_writing(output)
    with output_context as file:
        if get_format_suffix(output) == ".npy":
            np.lib.format.write_array(file, np.concatenate(list(blocks)))
            return
        for block in blocks:
            if as_json:
                file.writelines(f"{row}\n".encode() for row in block.tolist())
            else:
                text.write_rows(file, [b""] * len(block), block, "\t")


def _list_query_inputs(words: tuple[str, ...], among: str | None) -> list[str]:
    return [STDIN] * (not words) + [among] * (among is not None)  # type: ignore[list-item]


def _read_candidates(path: str | None, vectors: Vectors) -> list[Any] | None:
    if path is None:
        return None
    with click.open_file("-" if path == STDIN else path, "rb") as file:
        candidates = parse_words(
            (line for batch in _iter_available_lines(file) for line in batch if line), vectors
        )
    try:
        rows = vectors.get_candidate_rows(candidates)
    except TypeError as error:
        raise ValueError(f"{path} must have one candidate on each line, and no header: {error}") from None
    if candidates and not len(rows):
        print_message(
            f"warning: no line of {path}, such as {candidates[0]!r:.80}, is in the vocabulary: "
            "the file must have one word or item on each line"
        )
    return candidates


def _run_queries(
    run_batch: Callable[[list[list[Any]]], list[Neighbors]],
    words: Any,
    vectors: Vectors,
    as_json: bool,
) -> None:
    """Run `words` as a query, or else each line of standard input. A failed line does not stop the others."""
    is_piped = not words or (words == ("-",) and "-" not in vectors)
    if not is_piped:
        _print_neighbors(run_batch([parse_words(words, vectors)])[0], as_json)
        return
    has_failed = False
    for lines in _iter_available_lines(sys.stdin.buffer):
        lines = list(filter(None, lines))
        queries = [
            parse_words([word] if word in vectors else line.split("\t" if "\t" in line else None), vectors)
            for line, word in zip(lines, vectors.normalize_spellings(lines), strict=True)
        ]
        for line, result in zip(lines, _collect_results(run_batch, queries), strict=True):
            if isinstance(result, Exception):
                print_message(f"{line!r:.80}: {describe_error(result)}")
                has_failed = True
            else:
                _print_result(line, result, as_json)
    if has_failed:
        click.get_current_context().exit(1)


def _collect_results(run_batch: Callable[[list[Any]], list[Any]], queries: list[Any]) -> list[Any]:
    """Return each query's result or error. Bisection isolates the failures and keeps the rest batched."""
    try:
        return run_batch(queries)
    except (KeyError, ValueError) as error:
        half = len(queries) // 2
        return (
            _collect_results(run_batch, queries[:half]) + _collect_results(run_batch, queries[half:])
            if half
            else [error] * len(queries)
        )


def _iter_available_lines(file: Any) -> Iterator[list[str]]:
    """Yield the lines that have arrived so far, without blocking for more, so that interactive use works."""
    source = SimpleNamespace(read=lambda _: file.read1(BLOCK_BYTES // 16))  # which bounds a batch's results
    try:
        for chunk in read_chunks(
            open_text(source, parse_read_options("utf-8", "strict")), max_bytes=MAX_ROW_LENGTH
        ):
            if not chunk.data.endswith(LINE_ENDS):
                raise ValueError(f"a line is over the limit of {MAX_ROW_LENGTH:,} bytes")
            yield [line.strip() for line in chunk.split_lines()]
    except UnicodeError:
        raise ValueError("the queries and the candidates must be UTF-8 text") from None


def _print_result(query: Any, pairs: Neighbors, as_json: bool) -> None:
    if as_json:
        print_json({"query": query, "results": pairs})
    else:
        _print_neighbors(pairs, False, f"{format_cell(query)}\t")


def _print_neighbors(pairs: Neighbors, as_json: bool, prefix: str = "") -> None:
    if as_json:
        print_json(pairs)
    else:
        click.echo("".join(f"{prefix}{format_cell(word)}\t{score:.4f}\n" for word, score in pairs), nl=False)
