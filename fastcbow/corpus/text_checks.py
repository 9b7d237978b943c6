"""Sample running text as it is read, and reject it if it is untokenized or has fastText labels."""

from collections.abc import Iterable, Iterator
from typing import Any

from fastcbow.io.lines import Chunk
from fastcbow.language import tokenization_checks

_SNIPPET_COUNT = 64  # in the sample that is checked for untokenized text
_SNIPPET_BYTES = 512
_FIRST_CHECK_BYTES = 2**19

ChunkGroup = tuple[list[Chunk], bytes]  # chunks, and their bytes joined


def check_labels(sentence: Iterable[Any]) -> None:
    """Reject a sentence in fastText's supervised format."""
    if labels := [token for token in sentence if str(token).startswith("__label__")]:
        raise ValueError(
            f"the texts have fastText labels, such as {labels[0]:.80}, which would become words. "
            'Remove the labels, or pass the texts with tokenizer="whitespace" to train on them'
        )


def check_samples(groups: Iterator[ChunkGroup], tokenizer: Any, is_table: bool) -> Iterator[ChunkGroup]:
    """Check a strided sample of the text so far: early, whenever it has grown eightfold, and at its end."""
    detectors: list[tokenization_checks.Detector] = []
    if tokenizer != "jieba":
        detectors.append(tokenization_checks.detect_unsegmented_script)
    if not is_table:
        detectors.append(tokenization_checks.detect_json)
    if not is_table and not tokenizer:
        detectors += [tokenization_checks.detect_delimited_fields, tokenization_checks.detect_joined_paths]
    snippets: list[bytes] = []
    names: list[str] = []
    stride = _SNIPPET_BYTES
    size = 0
    next_check = _FIRST_CHECK_BYTES

    def check_snippets() -> None:
        name = " to ".join(dict.fromkeys(names))
        tokenization_checks.check_text(b"\n".join(snippets).decode(errors="replace"), name, detectors)

    for group, data in groups:
        if not size:
            check_labels(data.lstrip().partition(b"\n")[0].decode(errors="ignore").split())
        while size + len(data) > _SNIPPET_COUNT * stride:
            snippets = snippets[::2]
            stride *= 2
        if snippets:  # the last may have begun too near the end of its group
            snippets[-1] += data[: max(0, (len(snippets) - 1) * stride + _SNIPPET_BYTES - size)]
        snippets += [
            data[offset : offset + _SNIPPET_BYTES] for offset in range(-size % stride, len(data), stride)
        ]
        names = [names[0] if names else group[0].stream.name, group[-1].stream.name]
        size += len(data)
        if size >= next_check:
            check_snippets()
            next_check = 8 * size
        yield group, data
    check_snippets()
