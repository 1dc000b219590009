"""What the embedders have in common: the loop over batches."""

import os
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.exceptions import NotFittedError
from tqdm import tqdm

from .._inputs.parameters import check_number, check_runtime
from .._stored.estimator import StoredEstimator
from .._utils.devices import training_device
from .._utils.memory import require_memory
from ._storage import EmbeddingFile, sole_writer

_PROBE_ROWS = 2


class Embedder(TransformerMixin, StoredEstimator, metaclass=ABCMeta):
    """A transformer that learns nothing, and passes its rows through a model."""

    _stored_kind = "embedder"

    batch_size: int
    device: Any
    verbose: int
    _batches_a_step = 1

    @staticmethod
    @abstractmethod
    def _rows(X: Any) -> Any:
        """Validate X, and return something that has a length and gives a row by its position."""

    @staticmethod
    @abstractmethod
    def _digest(item: Any, row: int) -> bytes:
        """Return a hash of a row's content."""

    @abstractmethod
    def _model(self, device: str) -> Any:
        """Return what ``_embed`` needs, on the device."""

    @abstractmethod
    def _embed(self, model: Any, items: dict[int, Any]) -> np.ndarray:
        """Embed rows, given by their positions in X."""

    def _epsilon(self, model: Any) -> float:
        """Return the machine epsilon of the numbers that the model computes with."""
        return float(np.finfo(np.float32).eps)

    def _model_for_file(self, model: Any, file: EmbeddingFile) -> Any:
        """Return the model with the settings that the file's record names."""
        return model

    def _check_parameters(self) -> None:
        check_number(self.batch_size, "batch_size", 1, integer=True)
        check_runtime(None, self.verbose)

    def _start(self, X: Any) -> tuple[Any, Any]:
        self._check_parameters()
        rows = self._rows(X)
        if not len(rows):
            raise ValueError("X has no rows.")
        return rows, self._model(training_device(self.device))

    def _steps(
        self, rows: Any, model: Any, digests: list[bytes], output: Callable[[int], np.ndarray]
    ) -> Iterator[None]:
        """Fill ``output(width)`` from row ``len(digests)`` on, and add each step's digests.

        Equal rows are embedded once. Rounding differs from batch to batch, and would otherwise
        hide from the estimators that they are copies.
        """
        first = {key: row for row, key in reversed(list(enumerate(digests)))}
        size, n_rows = self.batch_size * self._batches_a_step, len(rows)
        out = None
        with tqdm(
            desc="Embedding", total=n_rows, initial=len(digests), disable=not self.verbose
        ) as bar:
            for start in range(len(digests), n_rows, size):
                items = {row: rows[row] for row in range(start, min(start + size, n_rows))}
                keys = [self._digest(item, row) for row, item in items.items()]
                origins = [first.setdefault(key, row) for row, key in enumerate(keys, start)]
                new = {row: items[row] for row in origins if row >= start}
                if new or out is None:
                    vectors = self._embed(model, new or items)
                    out = output(vectors.shape[1]) if out is None else out
                    out[list(new)] = vectors[: len(new)]
                out[list(items)] = out[origins]
                digests.extend(keys)
                bar.update(len(items))
                yield

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters, and find the length of an embedding. Nothing is learnt.

        Parameters
        ----------
        X : sequence of length n_samples
            The rows to embed.
        y : None
            Ignored.

        Returns
        -------
        self
            The transformer.
        """
        with self._fitting():
            rows, model = self._start(X)
            self.n_features_out_ = self._embed(model, {0: rows[0]}).shape[1]
        return self

    def transform(self, X: Any) -> Any:
        """Return the embeddings. This needs no call to :meth:`fit`.

        Parameters
        ----------
        X : sequence of length n_samples
            The rows to embed.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The embeddings, as float32. Equal rows get exactly equal embeddings.
        """
        rows, model = self._start(X)
        out = np.empty(0)

        def allocate(width: int) -> np.ndarray:
            nonlocal out
            what = f"Embedding {len(rows):,} rows"
            require_memory(4 * len(rows) * width, what, "Use transform_to_file.")
            out = np.empty((len(rows), width), dtype=np.float32)
            return out

        for _ in self._steps(rows, model, [], allocate):
            pass
        return out

    def transform_to_file(self, X: Any, path: str | os.PathLike[str]) -> np.ndarray:
        """Write the embeddings to a .npy file, resuming where an earlier call stopped.

        Rows collect in ``<path>.part``, which becomes ``path`` once it is complete, and
        ``<path>.json`` records the progress. Rows that were not reached may be changed, added or
        removed between calls. A complete file is returned as it is.

        Parameters
        ----------
        X : sequence of length n_samples
            The rows to embed.
        path : str or path
            The file to write.

        Returns
        -------
        numpy.memmap of shape (n_samples, n_features_out)
            The embeddings, read-only.

        Raises
        ------
        FileExistsError
            If the files hold anything but this model's embeddings of these rows, or another call
            is writing them.
        """
        with sole_writer(Path(path)):
            return self._write(X, EmbeddingFile(Path(path)))

    def _write(self, X: Any, file: EmbeddingFile) -> np.ndarray:
        rows, model = self._start(X)
        model = self._model_for_file(model, file)
        digests = [self._digest(rows[row], row) for row in range(min(file.n_done, len(rows)))]
        if file.n_done:
            file.check_rows(digests, len(rows))
            # A name would not reveal that a model has been retrained; its output does.
            probed = range(min(_PROBE_ROWS, file.n_done))
            first_rows = self._embed(model, {row: rows[row] for row in probed})
            file.check_model(first_rows, self._epsilon(model))
        try:
            for _ in self._steps(rows, model, digests, lambda width: file.open(len(rows), width)):
                file.save_progress(digests, if_due=True)
        finally:
            file.save_progress(digests)
        return file.finish()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of :meth:`transform`, as in ``textembedder0``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored.

        Returns
        -------
        ndarray of str
            The names.
        """
        name = type(self).__name__
        if not hasattr(self, "n_features_out_"):
            raise NotFittedError(f"This {name} knows its columns only after fit.")
        return np.array([f"{name.lower()}{i}" for i in range(self.n_features_out_)], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class PretrainedEmbedder(Embedder):
    """An embedder that loads its model on first use, and pickles only the model's name."""

    def __init__(self, model: Any, *, batch_size: int, device: Any, verbose: int) -> None:
        self.model = model
        self.batch_size = batch_size
        self.device = device
        self.verbose = verbose

    @staticmethod
    @abstractmethod
    def _load(name: str, device: str, verbose: bool) -> Any:
        """Load a model by its name or folder."""

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not (isinstance(self.model, str | os.PathLike) and os.fspath(self.model)):
            raise ValueError(
                f"model must be a name or a folder; got {self.model!r:.60}. "
                "For a torch module, use ModuleEmbedder."
            )

    def _model(self, device: str) -> Any:
        key = os.path.expanduser(self.model), device
        if key not in getattr(self, "_loaded", {}):
            self._loaded = {key: self._load(*key, bool(self.verbose))}
        return self._loaded[key]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_loaded"}
