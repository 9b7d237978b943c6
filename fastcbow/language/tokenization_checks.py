"""Detect untokenized input: tokens that are whole texts, clauses, table cells or markup.

The checks run on a sample. A token is *splittable* if it contains a long run of a script without spaces or of
DNA letters, a table's delimiters, or spaces. Names and ids can be splittable too, but they recur next to
other tokens. So a sample is rejected only if a large fraction of it is splittable, and

- its tokens are isolated (each is a whole item or line), and most are splittable; or
- the splittable tokens are mostly unique; or
- they cannot be names or ids, and the user did not tokenize them: they are isolated, or are running text.

Tags are counted separately. A few per paragraph indicate a dump if the text opens with one, unlike tweets.
"""

import re
import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

_DOMINANT_FRACTION = 0.9  # a shop's baskets may hold one product six times in seven
# Smaller samples are inconclusive.
_MIN_CHARACTERS = 16
_MIN_TOKENS = 10
_MIN_CELLS = 30
_MAX_INSPECTED_CHARS = 300  # of each token
_TAG = r"""(?:<|&lt;)/[A-Za-z][\w:.-]*(?:>|&gt;)|=["'][^<>"']{0,200}["'] ?/?>"""
_MARKERS = r"(?<!\S)</?\w+>(?!\S)|<doc [^<>]*>"  # tags put among words on purpose: <s>, WikiExtractor's <doc>
_PROLOGUE = r"(?i)<(\?xml|!doctype|html |[\w:]+ xmlns)"
_DELIMITERS = ",;|\t，、；\u200b\u1361"  # the last two separate words in Khmer and in Ethiopic
_SEPARATOR = f"[{_DELIMITERS}]"
_JOINED = rf"[^\s{_DELIMITERS}]{_SEPARATOR}+[^\s{_DELIMITERS}]"
_LISTED = r"""\[?["']?[\w-]+["']?[,;|]"""  # a field of "p3, p9" or of "['p3', 'p9']"

_HAN = "\u3400-\u9fff"
_KANA = "\u3005\u3041-\u30fa\u30fc\uff66-\uff9f"
_ALPHABETS = {
    "Thai": "\u0e01-\u0e4e",
    "Lao": "\u0e81-\u0ece",
    "Khmer": "\u1780-\u17d3",
    "Burmese": "\u1000-\u103f",
    "Tibetan": "\u0f0b\u0f40-\u0fbc",
}
_MIN_SEQUENCE_LENGTH = 50  # Latin letters, which no word has in a row
_RUN = f"[{_HAN}{_KANA}]{{%d,}}|[{''.join(_ALPHABETS.values())}]{{%d,}}|[A-Za-z]{{{_MIN_SEQUENCE_LENGTH},}}"
# Few words are as long as the first run, and almost none as the second.
_LONG_RUN = _RUN % (5, 14)
_DEFINITE_RUN = _RUN % (8, 20)
_SUGGESTED_TOKENIZERS = {
    "Chinese": '"jieba"',
    "Japanese": "janome.tokenizer.Tokenizer(wakati=True).tokenize",
    "Thai": "pythainlp.word_tokenize",
    "a sequence": 'lambda text: re.findall("(?=(.{6}))", text)',
}


class Evidence(NamedTuple):
    """The splittable tokens that one detector found in a sample."""

    sizes: dict[str, int]  # the number of unsplit characters in each splittable token
    definite: Collection[str]  # the splittable tokens that cannot be names or ids
    cause: str  # completes the message "the tokens ..."
    tokenizer: str  # what to pass as `tokenizer`
    min_fraction: float = 1 / 2  # of the sample's characters
    builtin_tokenizer: str = ""  # for the command line, if `tokenizer` is a function


class _Sample:
    def __init__(self, sentences: Iterable[Iterable[Any]]) -> None:
        truncated = [
            [token[:_MAX_INSPECTED_CHARS] for token in tokens if isinstance(token, str) and token.strip()]
            for tokens in sentences
        ]
        self.tokens = [token for tokens in truncated for token in tokens]
        self.counts = Counter(self.tokens)
        self.size = sum(map(len, self.tokens))
        in_context = {token for tokens in truncated if len(tokens) > 1 for token in tokens}
        is_isolated = [tokens[0] not in in_context for tokens in truncated if tokens]
        self.are_isolated = sum(is_isolated) > _DOMINANT_FRACTION * len(is_isolated)
        self.candidates = [
            token
            for token in self.counts
            if len(token) >= _MIN_SEQUENCE_LENGTH or not (token.isascii() and token.isalnum())
        ]
        rows = list(filter(None, truncated))
        columns = zip(*rows, strict=True) if len(set(map(len, rows))) == 1 else ()
        self.has_labels = any(" " not in "".join(column) for column in columns)

    def are_mostly_unique(self, tokens: Iterable[str]) -> bool:
        counts = [self.counts[token] for token in tokens]
        return counts.count(1) > max(_DOMINANT_FRACTION * sum(counts), _MIN_TOKENS)

    def is_markup(self, name: str) -> bool:
        text = " ".join(self.tokens)
        if not re.search(r"(?i)\.(xml|x?html?|sgml?)\b", name):
            text = re.sub(_MARKERS, "", text)
        chars_per_tag = 600 if self.tokens and self.tokens[0].startswith("<") else 30
        return bool(re.match(_PROLOGUE, text)) or len(re.findall(_TAG, text)) >= max(
            3, self.size / chars_per_tag
        )

    def find_evidence(self, detectors: Iterable["Detector"], text_name: str = "") -> Evidence | None:
        """Return the first conclusive evidence. `text_name` is empty unless the source is running text."""
        if self.is_markup(text_name):
            untagged = 'lambda text: re.sub("<[^>]*>", " ", text).split()'
            return Evidence({}, (), "hold XML or HTML tags", untagged)
        for evidence in filter(None, (detect(self) for detect in detectors)):
            is_majority = 2 * sum(self.counts[token] for token in evidence.sizes) > len(self.tokens)
            if self.are_isolated and is_majority and (self.size >= _MIN_CHARACTERS or not text_name):
                return evidence
            definite = evidence.definite if self.are_isolated or text_name else ()
            tokens = evidence.sizes if self.are_mostly_unique(evidence.sizes) else definite
            size = sum(evidence.sizes[token] * self.counts[token] for token in tokens)
            if size >= _MIN_CHARACTERS and size > evidence.min_fraction * self.size:
                return evidence
        return None


Detector = Callable[[_Sample], Evidence | None]


def detect_unsegmented_script(sample: _Sample) -> Evidence | None:
    """Find long runs of a script without spaces. Next to punctuation, a shorter run is definite too."""
    runs = {token: "".join(re.findall(_LONG_RUN, token)) for token in sample.candidates}
    if not (sizes := {token: len(run) for token, run in runs.items() if 3 * len(run) > len(token)}):
        return None
    strip_annotations = re.compile(r"^[▁#]+|@@$|[/_|][A-Za-z]+$").sub  # subword markers, POS tags
    definite = [
        token
        for token, size in sizes.items()
        if size < len(strip_annotations("", token)) or re.search(_DEFINITE_RUN, token)
    ]
    language = _detect_language("".join(runs.values()))
    cause = f"are {language} that is not split into words, such as {_format_example(sizes)}"
    return Evidence(
        sizes,
        definite,
        cause,
        _SUGGESTED_TOKENIZERS.get(language, f"your_{language.lower()}_tokenizer"),
        1 / 3,
    )


def detect_delimited_fields(sample: _Sample) -> Evidence | None:
    """Find fields with delimiters between them, or with one after each."""
    tokens = [token for token in sample.candidates if re.search(_JOINED, token) and token.count("://") != 1]
    if not sample.are_isolated:
        tokens = [token for token in tokens if not re.fullmatch(r"\W*\d{1,3}(,\d{3})+(\.\d+)?\W*", token)]
        tokens += [token for token in sample.candidates if re.fullmatch(_LISTED, token)]
    delimiter_counts = Counter(
        delimiter for token in tokens for delimiter in re.findall(_SEPARATOR, token) * sample.counts[token]
    )
    min_occurrences = min(2, len(sample.tokens)) if sample.are_isolated else _MIN_CELLS
    occurrences = sum(sample.counts[token] for token in tokens)
    if delimiter_counts.total() < 2 or occurrences < min_occurrences or _are_ids(tokens, sample):
        return None
    delimiter = delimiter_counts.most_common(1)[0][0]
    cause = f"are joined by {delimiter!r}, such as {_format_example(tokens)}"
    # "words" would also split the fields themselves, at any space or hyphen in them.
    parts = (part.strip("[]'\" ") for token in tokens for part in token.split(delimiter))
    are_simple = not any(re.search(r"[\s!-/:-@]", part) for part in parts)
    tokenizer = '"words"' if are_simple else _format_split_function(delimiter)
    min_fraction = 1 / 3 if sample.are_isolated else 1 / 2
    return Evidence(
        {token: len(token) for token in tokens}, tokens, cause, tokenizer, min_fraction, '"words"'
    )


def detect_joined_paths(sample: _Sample) -> Evidence | None:
    """Find delimiters that ids contain too, as in "a>b>c". Unlike a URL's parts, steps occur in any order."""
    delimiter_counts = Counter(
        delimiter for token in sample.candidates for delimiter in re.findall(r"[-=]?>+|[/:+~^&#]+", token)
    )
    if not (sample.are_isolated and delimiter_counts):
        return None
    delimiter = delimiter_counts.most_common(1)[0][0]
    rows = {token: token.split(delimiter) for token in sample.candidates if delimiter in token}
    first_fields = {row[0] for row in rows.values()}
    if len(set(map(len, rows.values()))) < 3 or 2 * sum(
        row[-1] in first_fields for row in rows.values()
    ) < len(rows):
        return None
    cause = f"are joined by {delimiter!r}, such as {_format_example(rows)}"
    return Evidence(
        {token: len(token) for token in rows},
        (),
        cause,
        _format_split_function(delimiter),
        builtin_tokenizer='"words"',
    )


def detect_spaces(sample: _Sample) -> Evidence | None:
    """Find tokens with spaces. Phrases are valid tokens, so only sentences and a table's texts add size."""
    spaced = [token for token in sample.candidates if re.search(r"\S\s+\S", token)]
    is_table = sample.has_labels and not sample.are_isolated
    sizes = {
        token: len(token)
        * (token.count(" ") > 2 and (is_table or token[-1] in ".!?" or len(token) == _MAX_INSPECTED_CHARS))
        for token in spaced
    }
    cause = "contain spaces" + ", in rows with labels that should be left out" * is_table
    return Evidence(sizes, sizes, cause, '"words"') if sizes else None


def detect_json(sample: _Sample) -> Evidence | None:
    """Find JSON keys in a text that starts like JSON."""
    keys = [token for token in sample.candidates if re.search(r'(^|[{,])"\w+":', token)]
    if sum(map(sample.counts.__getitem__, keys)) < 3 or not re.match(r'\[?\{("|$)|\[$', sample.tokens[0]):
        return None
    tokenizer = 'lambda line: json.loads(line)["text"].split()'
    return Evidence(
        dict.fromkeys(keys, _MAX_INSPECTED_CHARS),
        keys,
        f"hold JSON's keys, such as {_format_example(keys)}",
        tokenizer,
        0,
    )


_TOKEN_DETECTORS = detect_unsegmented_script, detect_delimited_fields, detect_spaces, detect_joined_paths


def check_text(text: str, name: str, detectors: Iterable[Detector]) -> None:
    """Raise ValueError if `text` has markup, vectors, or tokens that `detectors` find splittable."""
    sample = _Sample(map(str.split, text.splitlines()))
    numbers = [token for token in sample.candidates if re.fullmatch(r"-?\d\.\d{4,}(e-\d+)?", token)]
    if len(numbers) > _MIN_CELLS and 2 * sum(map(len, numbers)) > sample.size:
        raise ValueError(
            f"{name}: most tokens are numbers such as {numbers[0]}, as in a file of vectors. Leave that file "
            'out. If they are the words, pass tokenizer="whitespace".'
        )
    if evidence := sample.find_evidence(detectors, name):
        call = f"Corpus(source, tokenizer={evidence.tokenizer})"
        if evidence.tokenizer.startswith('"'):
            hint = f"Pass tokenizer={evidence.tokenizer}"
        elif evidence.builtin_tokenizer:
            hint = f"Call {call}. To split at all punctuation instead, "
            hint += f"pass tokenizer={evidence.builtin_tokenizer}"
        else:
            hint = f"Save only the words, with spaces between them, or call {call}"
        raise ValueError(
            f"{name}: the tokens {evidence.cause}. {hint}. "
            'If they are the words, pass tokenizer="whitespace".'
        )


def are_texts(items: Sequence[Any]) -> bool:
    """Whether strings that may be either are texts rather than words."""
    sample = _Sample([item] for item in items)
    return 2 * sum(" " in token.strip() for token in sample.tokens) > len(sample.tokens) or bool(
        sample.find_evidence(_TOKEN_DETECTORS)
    )


def check_items(items: Iterable[Any], hint: str = "") -> None:
    """Raise ValueError if `items`, each of which would become one token, are texts."""
    if evidence := _Sample([item] for item in items).find_evidence(_TOKEN_DETECTORS):
        raise ValueError(
            f"most items {evidence.cause}, so they look like texts, not words. Pass a list of texts as "
            f"Corpus(texts, tokenizer={evidence.tokenizer}), or [tokens] for one run of such words.{hint}"
        )


def check_sentences(sentences: Sequence[Sequence[Any]]) -> None:
    """Raise ValueError if the tokens are not words. A single sentence of several tokens is accepted."""
    sample = _Sample(sentences)
    if sample.are_isolated:
        check_items(sample.tokens, " If only some sentences have several words, pass only those.")
    elif len(sentences) > 1 and (evidence := sample.find_evidence(_TOKEN_DETECTORS)):
        raise ValueError(
            f"the tokens {evidence.cause}. "
            f'Pass Corpus(map(" ".join, sentences), tokenizer={evidence.tokenizer}). If '
            r'they are the words, pass Corpus(map("\n".join, sentences), tokenizer=str.splitlines).'
        )


def is_chinese(token: str) -> bool:
    runs = "".join(re.findall(_LONG_RUN, token[:_MAX_INSPECTED_CHARS]))
    return bool(runs) and _detect_language(runs) == "Chinese"


def _detect_language(runs: str) -> str:
    scripts = {"Chinese": _HAN, "Japanese": _KANA, **_ALPHABETS, "a sequence": "A-Za-z"}
    letters = {language: len(re.findall(f"[{codes}]", runs)) for language, codes in scripts.items()}
    letters["Japanese"] *= 5  # it is written in Chinese characters too
    return max(letters, key=letters.__getitem__)


def _are_ids(tokens: list[str], sample: _Sample) -> bool:
    """Whether the tokens have one shape, as "duck|NOUN" and "3,4" do, where lists vary in length or order."""
    rows = [re.split(_SEPARATOR, token) for token in tokens]
    width, count = Counter(map(len, rows)).most_common(1)[0]
    first_fields = {row[0] for row in rows}
    last_fields = {row[-1] for row in rows}
    if count < _DOMINANT_FRACTION * len(rows) or last_fields == {""}:
        return False
    has_distinct_fields = sum(row[-1] not in first_fields for row in rows) > _DOMINANT_FRACTION * len(rows)
    if sample.are_isolated:
        return width == 2 and has_distinct_fields and len(last_fields) < len(first_fields)
    return width == 2 or has_distinct_fields


def _format_split_function(delimiter: str) -> str:
    return f"lambda text: map(str.strip, text.split({delimiter!r}))"


def _format_example(tokens: Iterable[str]) -> str:
    return reprlib.repr(max(tokens, key=len))
