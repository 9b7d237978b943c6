"""Options, loaders and output helpers that several commands use."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from itertools import pairwise
from typing import Any

import click

import fastcbow
from fastcbow import formats
from fastcbow.cli.paths import INPUT, ensure_seekable
from fastcbow.cli.program import Command, print_message
from fastcbow.language.rules import TokenizerConfig
from fastcbow.vectors import Vectors
from fastcbow.words import describe_vocabulary_limits, escape_control_characters

FORMAT_LIST = ", ".join(formats.FORMAT_NAMES)
MISSING_EVENT_COLUMNS = "a file of events needs both --by and --item, which are two of its columns"
_TIME_UNITS = {"s": "seconds", "m": "minutes", "min": "minutes", "h": "hours", "d": "days"}
_BARE_FLAG_VALUES = {"--subwords": "3,6", "--phrases": "1"}  # for a flag without a value

model_argument = click.argument("model", type=INPUT)
topn_option = click.option(
    "--topn", type=click.IntRange(0), default=10, metavar="N", help="The number of results. [10]"
)
exclude_seen_option = click.option(
    "--exclude-seen/--no-exclude-seen", default=True, help="Exclude the history's items. [yes]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def combine_options(*options: Callable[..., Any]) -> Callable[..., Any]:
    def apply_options(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


class TrainCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Insert the values of bare flags. Click would otherwise consume a following file name."""
        expanded_args = [
            f"{arg}={_BARE_FLAG_VALUES[arg]}"
            if arg in _BARE_FLAG_VALUES and not re.fullmatch(r"[\d,]+", following)
            else arg
            for arg, following in pairwise([*args, ""])
        ]
        return super().parse_args(ctx, expanded_args)


def parse_integers(text: str) -> int | tuple[int, ...]:
    try:
        numbers = tuple(map(int, text.split(",")))
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is neither a number nor two, as in LEFT,RIGHT or MIN,MAX."
        ) from None
    return numbers[0] if len(numbers) == 1 else numbers


def _parse_gap(text: str) -> float | timedelta:
    if not (match := re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(_TIME_UNITS)})?", text)):
        raise click.BadParameter(
            f"{text!r} is neither a number, such as 1800, nor a time, such as 30m or 2h."
        )
    return timedelta(**{_TIME_UNITS[match[2]]: float(match[1])}) if match[2] else float(match[1])


def create_column_option(flag: str, help: str) -> Callable[..., Any]:
    """Return the option for a column: digits are a position from 0, and anything else is a name."""
    return click.option(
        flag, type=lambda text: int(text) if text.isdecimal() else text, metavar="COLUMN", help=help
    )


table_options = combine_options(
    click.option(
        "--header/--no-header", default=None, help="Whether a table has a header. [if columns are named]"
    ),
    click.option(
        "--delimiter",
        type=lambda text: text.replace(r"\t", "\t"),
        metavar="TEXT",
        help="The column delimiter, such as '::'. [auto]",
    ),
)
text_column_option = create_column_option(
    "--column", "The column of texts in CSV, JSON Lines or Parquet files."
)
decoding_options = combine_options(
    click.option("--encoding", default="utf-8", metavar="NAME", help="Of the text files read. [utf-8]"),
    click.option(
        "--errors", default="strict", metavar="HOW", help="'replace' accepts invalid bytes. [strict]"
    ),
)
training_options = combine_options(
    click.option("--epochs", type=int, help="Passes over the corpus. [auto]"),
    click.option("--lr", type=float, help="The initial learning rate. [auto]"),
    click.option(
        "--subwords", type=parse_integers, metavar="[MIN,MAX]", help="Learn character n-grams. [alone: 3,6]"
    ),
    click.option("--seed", type=int, help="With --threads 1, a seed makes training deterministic. [0]"),
    click.option("--threads", type=int, help="The number of threads. [all available cores]"),
    click.option("--progress/--no-progress", default=None, help="Show a progress bar. [on a terminal]"),
)
event_options = combine_options(
    create_column_option("--by", "For a file of events, the column of users or sessions."),
    create_column_option("--item", "With --by, the column of items."),
    create_column_option("--time", "With --by, the column of times. [the rows' order]"),
    click.option("--time-format", metavar="FORMAT", help="A strptime pattern, or s, ms, us or ns. [auto]"),
    click.option(
        "--gap", type=_parse_gap, metavar="TIME", help="Split at longer pauses: 30m, 2h, or a number. [never]"
    ),
)


def create_load_options(format_flag: str = "--format") -> Callable[..., Any]:
    return combine_options(
        click.option("--limit", type=click.IntRange(0), metavar="N", help="Use only the first N words."),
        click.option(format_flag, "format", metavar="NAME", help=f"Read as one of {FORMAT_LIST}, fasttext."),
        decoding_options,
    )


def load_vectors(name: str, **load_options: Any) -> Vectors:
    """Load a file's vectors, without a model's other layers."""
    from fastcbow.model import restore_vectors

    saved = formats.read_vectors(ensure_seekable(name), **load_options, extras=False)
    vectors = restore_vectors(name, saved, as_model=False)
    match saved[3]:
        case {"config": {"min_count": int(min_count), "max_vocab": int() | None as max_vocab}}:
            vectors.oov_hint = describe_vocabulary_limits(len(vectors), min_count, max_vocab)
    return vectors


def load_model(model: str) -> "fastcbow.Model":
    if not isinstance(loaded := fastcbow.load(ensure_seekable(model)), fastcbow.Model):
        command = click.get_current_context().info_name
        raise ValueError(f"{model} holds vectors only; {command} needs a model that was trained into an .npz")
    return loaded


def warn_about_format_loss(vectors: Vectors, output: str, format: str | None) -> None:
    if formats.get_save_format(output, format) != "npz":
        if vectors.subwords:
            print_message("only .npz stores subwords, so this file has no out-of-vocabulary vectors")
        if vectors.tokenizer_config != TokenizerConfig():
            print_message("only .npz stores the tokenizer, so with this file embed splits at whitespace")


def parse_words(words: Iterable[str], vectors: Vectors) -> list[Any]:
    """Convert `words` to the vocabulary's type."""
    has_integer_words = bool(vectors) and isinstance(vectors.words[0], int)
    return [int(word) if has_integer_words and word.removeprefix("-").isdecimal() else word for word in words]


def format_cell(word: Any) -> str:
    """Return a word as a TSV cell that CSV parsers read as one field, and spreadsheets never as a formula."""
    text = escape_control_characters(word)
    if text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-?[\d.]+|[-+=@]", text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def print_json(value: Any) -> None:
    click.echo(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))  # NaN becomes null
