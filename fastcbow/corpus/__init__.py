"""Text, sessions and walks, read once and encoded as integer token ids.

`sources` dispatches on the type of the source. `text` (with the `whitespace` kernels and `text_checks`) and
`objects` convert it to batches of tokens, to which `encoding` assigns ids through `hashtable`. `phrases`,
`fastcbow.events` and `fastcbow.graphs` supply integer codes instead.
"""

from fastcbow.corpus.corpus import Corpus, EmptyCorpusError
from fastcbow.corpus.encoding import SENTENCE_END
from fastcbow.io.paths import FileRange, split_files

__all__ = ["SENTENCE_END", "Corpus", "EmptyCorpusError", "FileRange", "split_files"]
