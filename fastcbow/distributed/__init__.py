"""Training on a Dask cluster that the caller owns. This package needs the `dask` extra."""

from fastcbow._support.extras import require_extra

with require_extra("dask"):
    from fastcbow.distributed.fitting import fit

__all__ = ["fit"]
