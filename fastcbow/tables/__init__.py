"""Tables become Arrow columns (`reader`, `delimited`), which become integer codes (`ids`) and `times`."""

from fastcbow._support.extras import require_extra

with require_extra("tables"):
    import pyarrow  # noqa: F401
