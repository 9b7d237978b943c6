"""A checkpoint is a saved model, plus the optimizer state and a digest that identifies the run."""

import hashlib
import os
import warnings
from dataclasses import asdict

import numpy as np

from fastcbow._support.arrays import split_row_blocks
from fastcbow.formats import npz
from fastcbow.io.files import FilePath
from fastcbow.model import Model
from fastcbow.training.run import Run

_MACHINE_OPTIONS = ("threads", "device")  # may change when a run resumes


class Checkpoint:
    def __init__(self, path: FilePath, run: Run, corpus_fingerprint: np.ndarray) -> None:
        """`run` must be untrained. `corpus_fingerprint` is any array that differs between corpora."""
        self._path = path
        self._run = run
        digest = hashlib.sha256(ascii(run.words).encode())
        arrays = [run.plan.counts, corpus_fingerprint, run.engine.weights.matrices["input"]]
        if run.features:
            digest.update(ascii(run.features.names).encode())
            arrays += [run.features.indptr, run.features.indices]
        for array in arrays:
            for rows in split_row_blocks(array):
                digest.update(np.ascontiguousarray(array[rows]).data)
        self._digest = digest.hexdigest()

    def save_state(self) -> None:
        """Write the checkpoint. An `OSError` becomes a warning, so that training continues."""
        model = self._run.build_model(copy=False)
        arrays, metadata = model.get_saved_state()
        arrays = arrays | self._run.engine.moments
        try:
            npz.write_npz(self._path, model.words, model.vectors, arrays, metadata | {"job": self._digest})
        except OSError as error:
            warnings.warn(f"training continues without this epoch's checkpoint: {error}", stacklevel=2)

    def restore_if_exists(self) -> None:
        """Load the weights, the optimizer state and the losses from the file, if it exists."""
        if not os.path.exists(self._path):
            return
        try:
            self._restore_state(*npz.read_npz(self._path))
        except ValueError as error:
            raise ValueError(
                f"cannot resume from checkpoint={os.fspath(self._path)!r}: {error}. "
                "Choose another path, or delete the file to restart training"
            ) from None

    def _restore_state(
        self, words: list, matrix: np.ndarray, arrays: dict[str, np.ndarray], metadata: dict
    ) -> None:
        run = self._run
        if "job" not in metadata:
            raise ValueError("the file is not a checkpoint")
        if "weight_decay" not in metadata.get("config", {}):
            raise ValueError(
                "it was written by release 0.1, which had no weight decay and other learning rates. "
                f"To warm start from its model, pass init=fastcbow.load({self._path!r})"
            )
        saved = Model.from_saved(words, matrix, arrays, metadata)
        changed_options = [
            f"{name}={value!r}"
            for name, value in asdict(saved.config).items()
            if value != getattr(run.plan.config, name) and name not in _MACHINE_OPTIONS
        ]
        if changed_options or metadata["job"] != self._digest:
            detail = f" or with other options ({', '.join(changed_options)})" if changed_options else ""
            detail += ", or with other features" * bool(run.features or saved.features)
            raise ValueError(f"it was trained from another corpus or init{detail}")
        for name, view in run.engine.moments.items():
            if name not in arrays or arrays[name].shape != view.shape:
                raise ValueError(f"array {name!r} is missing or corrupt, expected shape {view.shape}")
            view[:] = arrays[name]
        run.load_arrays(saved.arrays | {"vectors": matrix})
        run.losses[:] = saved.losses
