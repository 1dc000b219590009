"""Audit."""

import copy
import html
import io
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from .. import unpickle_estimator
from .._estimate.inputs import check_class_model
from .._inputs.labels import positions_in
from .._inputs.parameters import check_flag, check_number
from .._inputs.verified import AuditAnswers
from .._stored.audit_folder import read_first_folder
from .._transition.hoc import HOCTransitionEstimator
from .._transition.multilabel import MultiLabelTransitionEstimator
from .._utils.devices import check_device
from .._utils.execution import execution_context, status_line
from .._utils.messages import warn_caller
from .._utils.status import SLOW_SECONDS
from .._utils.typing import ArrayLike, RandomState
from ..exceptions import UnreliableEstimateWarning
from . import storage
from .analysis import Analysis, analyse, prepare
from .answer_files import with_file_answers
from .answers import describe_overruled, overruled
from .arguments import (
    as_answer_files,
    as_list,
    as_name,
    as_path,
    as_seed,
    check_embeddings_file,
    check_max_error,
    check_tag_separator,
    explaining_flags,
    is_path,
    origin_of_files,
    origin_of_labels,
    read_data,
    read_told,
)
from .batches import next_batch, with_first_batch
from .categories import label_key, missing_marks
from .dataset import DEFAULT_HOST, RECORD, REVIEW_SIZE, Request, shorten
from .findings import Findings
from .folder import continue_record, default_folder, recorded_classes, write_folder
from .live.server import listen, serve
from .outlook import why_no_certificate
from .progress import Progress
from .readers.answers import read_answers
from .readers.table import as_text
from .record import Record, read_record
from .review import Review
from .storage import Settings
from .tag_findings import TagFindings
from .values import as_frame, as_tag_table, as_values
from .writers import spreadsheets
from .writers.outputs import Destination, check_destination
from .writers.report import render_report
from .writers.wording import describe


class Audit:
    """Clean the labels of a data set with the fewest reviews, and prove how good they are.

    The class scores are made once, here. After that, :meth:`ask` and :meth:`tell` are quick. Each
    flag of :doc:`noisyt audit </audit>` is a keyword, and data in memory is read by the same rules
    as a file.

    Parameters
    ----------
    data : array-like, tensor, DataFrame, datasets.Dataset, list of str, or path
        Features, a pandas or polars table, a Hugging Face data set, texts, or any file or folder
        that the command takes. It may be None: labels alone are measured by a random sample.
    labels : array-like of shape (n_samples,) or path, default=None
        The labels, with None or NaN for a row without one. None means that ``data`` has them.
        :doc:`Several tags a row </tags>` are lists, or an indicator matrix.
    max_error : float, default=None
        The share of wrong labels that is acceptable, in [0, 1). :meth:`ask` then steers to a
        :ref:`certificate <certificate>` that :attr:`labels` has no more.
    random_state : int, Generator or RandomState, default=0
        This seeds the fit and the draws, as ``--seed`` does.
    label_column, text_column, image_column, id_column, source_column, group_column : str
        The columns of a table that have these roles. A list of label columns has one for each tag.
    split_column : str, default=None
        The column that says which :ref:`split <splits>` a row is in, such as train or test. Outside
        the training split, only a person changes a label.
    prediction_column : str or list of str, default=()
        The classes that :doc:`models under test </judges>` predict. They are never features.
    feature_column, ignore_column : str or list of str, default=()
        The only columns to use as features, and those not to use.
    unlabeled : list, default=()
        Further labels that mean "none", such as ``[-1]``.
    exact_labels : bool, default=False
        Whether to keep apart labels that differ only in case, in spaces or in final zeros.
    tag_separator : str, default=None
        What joins several tags in one cell of the labels, such as ``"|"``.
    sheet, encoding : str, default=None
        A workbook's sheet, and a text file's encoding.
    model : str, default=None
        The model that embeds texts or images: a name on the Hugging Face Hub, or a folder.
    device : str or torch.device, default="auto"
        Where the embedding and the fit run.
    save_embeddings : path, default=None
        A .npy file in which to keep the embeddings, and from which to resume.
    review_size : int, default=None
        The number of rows in review.csv and in the report's form. None is 200, or a quarter of
        a small set.
    verified : path or list of paths, default=()
        Files of answers, such as a filled-in review.csv. Other answers go to :meth:`tell`.
    out : path, default=None
        A folder in which to go on from any answers that it has, and to :meth:`save` the results.
    overwrite : bool, default=False
        Whether results in ``out`` are replaced even if they were edited, or are of other data.
    class_model : classifier, "auto" or None, default="auto"
        As in :class:`HOCTransitionEstimator`. Your own gets the texts, or a table's other columns
        as they are.
    class_proba : array-like of shape (n_samples, n_classes), default=None
        Probabilities that were made without each row's own label. The columns follow the sorted
        classes, or a DataFrame's names.
    sources : array-like of shape (n_samples,), default=None
        Each row's annotator, vendor or batch.
    groups : array-like of shape (n_samples,), default=None
        Rows with the same value belong together, as those of one patient or document do, and never
        vouch for one another. A row without a value is by itself.
    verbose : bool, default=None
        Whether to show progress on standard error. None shows it for whatever takes more than two
        seconds.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_noisyT import Audit, noise
    >>> X, y = load_digits(return_X_y=True)
    >>> audit = Audit(X, noise.flip_pairs(y, 0.2, random_state=0), max_error=0.02)
    >>> while len(rows := audit.ask(50)):
    ...     audit.tell(rows, y[rows])  # the true labels stand in for a person
    >>> audit.is_certified, bool((audit.labels != y).mean() <= 0.02)
    (True, True)
    """

    _verbose: bool | None = None  # which is not stored

    def __init__(
        self,
        data: ArrayLike,
        labels: ArrayLike = None,
        *,
        max_error: float | None = None,
        random_state: RandomState = 0,
        label_column: Any = None,
        text_column: str | None = None,
        image_column: str | None = None,
        id_column: str | None = None,
        source_column: str | None = None,
        group_column: str | None = None,
        split_column: str | None = None,
        prediction_column: Any = (),
        feature_column: Any = (),
        ignore_column: Any = (),
        unlabeled: Any = (),
        exact_labels: bool = False,
        tag_separator: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        model: str | None = None,
        device: Any = "auto",
        save_embeddings: Any = None,
        review_size: int | None = None,
        verified: Any = (),
        out: Any = None,
        overwrite: bool = False,
        class_model: Any = "auto",
        class_proba: ArrayLike = None,
        sources: ArrayLike = None,
        groups: ArrayLike = None,
        verbose: bool | None = None,
    ) -> None:
        check_number(review_size, "review_size or --review-size", 0, integer=True, optional=True)
        max_error = check_max_error(max_error)
        check_flag(exact_labels, "exact_labels")
        check_device(device)
        check_class_model(class_model)
        label_columns = list(dict.fromkeys(map(as_text, as_list(label_column))))
        request = Request(
            input=as_path(data) if is_path(data) else Path("data"),
            labels=None
            if labels is None
            else as_path(labels)
            if is_path(labels)
            else Path("labels"),
            label_column=label_columns[0] if label_columns else None,
            more_label_columns=label_columns[1:],
            tag_separator=check_tag_separator(tag_separator),
            text_column=as_name(text_column),
            image_column=as_name(image_column),
            id_column=as_name(id_column),
            source_column=as_name(source_column),
            group_column=as_name(group_column),
            split_column=as_name(split_column),
            prediction_column=list(dict.fromkeys(map(as_text, as_list(prediction_column)))),
            feature_column=list(map(as_text, as_list(feature_column))),
            ignore_column=list(map(as_text, as_list(ignore_column))),
            unlabeled=list(map(as_text, as_list(unlabeled))),
            exact_labels=bool(exact_labels),
            sheet=sheet,
            encoding=encoding,
            model=model,
            device=device,
            save_embeddings=check_embeddings_file(save_embeddings),
            seed=as_seed(random_state),
            verbose=verbose is None or bool(verbose),
            class_model=class_model,
        )
        answer_files = as_answer_files(verified)
        paths = [as_path(value) for value in (data, labels) if is_path(value)]
        are_files = len(paths) == 1 + (labels is not None)
        origin = origin_of_files(request) if are_files else None
        self._inputs, self._has_answer_files = [*paths, *answer_files], bool(answer_files)
        self._folder: Path | None = None  # where it was last saved, or loaded from

        self._verbose = verbose

        with explaining_flags(), self._task("Auditing"):
            if out is not None:
                check_destination(self._destination(out, overwrite, origin))
            notes: list[str] = []
            dataset = read_data(data, labels, sources, groups, request, notes)
            declared = dataset.label_values or {}
            if len(set(map(label_key, declared))) < len(declared):  # as a ClassLabel's "a" and "A"
                request = replace(request, exact_labels=True)
            marks = missing_marks(dataset, request, notes)
            request = replace(request, unlabeled=[*request.unlabeled, *marks])
            self._settings = Settings(
                list(request.unlabeled), request.exact_labels, review_size, max_error
            )
            self._origin = origin or origin_of_labels(dataset)
            prepared = prepare(dataset, request, notes)
            has_record = answer_files and out is not None
            added = recorded_classes(as_path(out), dataset) if has_record else []
            names = [*added, *prepared.classes.names]
            found = read_answers(answer_files, prepared.data, names, request, notes)
            review = Review(analyse(prepared, request, notes, class_proba), Record())

            if out is not None:
                review = continue_record(review, self._destination(out, overwrite, self._origin))
            progress, size = Progress(review, max_error), self._batch_size(review.analysis)
            self._show(with_file_answers(progress, found, size, notes))
            if out is not None:
                self.save(out, overwrite=overwrite)
        for message in self._findings.overview["warnings"]:
            warn_caller(message, UnreliableEstimateWarning)

    @property
    def _review(self) -> Review:
        return self._findings.review

    def _task(self, title: str) -> AbstractContextManager[object]:
        if self._verbose is None:
            return status_line(title, SLOW_SECONDS)
        return status_line(title, 0) if self._verbose else nullcontext()

    def _show(self, review: Review) -> None:
        """Make this the audit's state. If it can't be computed, the earlier one stays."""
        with self._task("Updating"):
            review.state  # noqa: B018
        kind = TagFindings if review.analysis.data.tags else Findings
        self._findings = kind(Progress(review, self._settings.max_error))
        # The folder, the summary there, and the number of rows that it asks.
        self._saved: tuple[Path, dict[str, Any], int] | None = None

    def _set_target(self, max_error: float | None) -> None:
        self._settings = self._settings._replace(max_error=max_error)
        self._show(self._review)

    def _destination(self, folder: Any, overwrite: bool, origin: str | None) -> Destination:
        check_flag(overwrite, "overwrite")
        return Destination(as_path(folder), overwrite, origin, self._inputs, self._has_answer_files)

    def _batch_size(self, analysis: Analysis) -> int:
        size = self._settings.review_size
        return min(REVIEW_SIZE, len(analysis.used) // 4) if size is None else int(size)

    def _next_batch(self, size: int) -> list[int]:
        """Asking changes no result, so only the record is exchanged."""
        with self._task("Choosing rows"):
            self._findings.progress, rows = next_batch(self._findings.progress, size)
        return rows

    def ask(self, n: int) -> np.ndarray:
        """Return the rows that a person should check next.

        They are the rows whose answers are expected to remove the most errors, mixed with random
        ones, and no two are copies. Without a ``max_error``, all are random if there is a
        ``prediction_column``, or no features. Answer them in order, and show the person no
        suggestion. Until there is a new answer, the same rows are returned.

        Parameters
        ----------
        n : int
            The greatest number of rows.

        Returns
        -------
        ndarray of int
            Up to n positions in ``data``. It is empty when the work is done: once the labels are
            certified, or without a ``max_error``, once under 1% are shown to be wrong and no row is
            in doubt. It is also empty, with a warning, if so many rows could not be told that no
            certificate is possible.
        """
        check_number(n, "n", 1, integer=True)
        rows = self._next_batch(n)
        if not rows and (obstacle := why_no_certificate(self._findings.progress)):
            warn_caller(obstacle)
        return self._review.analysis.first_places[rows]

    def tell(self, rows: ArrayLike, answers: ArrayLike, *, reviewer: str | None = None) -> None:
        """Record the true classes of some rows, whether or not they were asked, and update all.

        A later answer for a row replaces all earlier ones, with a warning if another reviewer gave
        another class. Nothing is written until :meth:`save`.

        Parameters
        ----------
        rows : array-like of int
            Positions in ``data``.
        answers : array-like of the same length
            Each row's true class, also where its label is right. It may be a new class. None means
            "can't tell": such a row is not asked again, and a drawn one widens the interval. With
            tags, an answer lists all that the row truly has, or is a row of an indicator matrix.
        reviewer : str, default=None
            Who answered. It is kept in the record.
        """
        if not isinstance(reviewer, str | None):
            raise ValueError(f"reviewer must be a name or None; got {reviewer!r:.60}.")
        analysis = self._review.analysis
        if told := read_told(rows, answers, self._review, self._settings):
            size = self._batch_size(analysis)
            record = with_first_batch(self._findings.progress, told, size).review.record
            reviewer = reviewer and shorten(reviewer, 255)
            self._warn_if_overruling(told, reviewer)
            self._show(Review(analysis, record.with_answers(told, analysis.row_keys, reviewer)))

    def _warn_if_overruling(self, told: dict[int, str | None], reviewer: str | None) -> None:
        verdicts = self._review.verdicts
        others = [one for row in told for one in overruled(verdicts.get(row), told[row], reviewer)]
        # A caller without a name may well have written the files, but is no reviewer of a page.
        if others := [answer for answer in others if reviewer or answer.id]:
            warn_caller(f"This replaces {describe_overruled(others)}.")

    def review(
        self,
        folder: Any = None,
        *,
        host: str = DEFAULT_HOST,
        port: int | None = None,
        browser: bool = True,
        overwrite: bool = False,
    ) -> None:
        """Serve the :doc:`review page </review>`, until it is stopped there or interrupted.

        The audit then has the answers. This needs the ``review`` extra.

        Parameters
        ----------
        folder : str or path, default=None
            Where each answer is recorded as it is given. None is where the audit was last saved or
            loaded from, or else a folder in the current one that is named after a hash of the data.
        host : str, default="127.0.0.1"
            The interface to listen on. With "0.0.0.0", people on other machines can join.
        port : int, default=None
            None is 8642, or a free port if that is in use.
        browser : bool, default=True
            Whether to open the page. Its address is printed in any case.
        overwrite : bool, default=False
            As in :meth:`save`.
        """
        if folder is None:
            folder = self._folder or default_folder(f"data-{self._origin[:8]}")
        with explaining_flags(), listen(host, port) as listener:
            serve(self, as_path(folder), listener, host, browser=browser, overwrite=overwrite)

    def save(self, folder: Any, *, overwrite: bool = False) -> None:
        """Write the report, the result files, the state and the record.

        Answers that the folder's record has and this audit lacks are taken in first.

        Parameters
        ----------
        folder : str or path
            It is made if need be. Files that are not the audit's own are left alone.
        overwrite : bool, default=False
            Whether results are replaced even if they were edited, or are of other data.
        """
        destination = self._destination(folder, overwrite, self._origin)
        with explaining_flags(), self._task("Saving"):
            check_destination(destination)
            review = continue_record(self._review, destination)
            if review is not self._review:
                self._show(review)
            batch = self._next_batch(self._batch_size(review.analysis))
            summary = write_folder(self._findings, batch, self._settings, destination)
        self._saved = destination.out, summary, len(batch)
        self._folder = destination.out.absolute()

    @classmethod
    def load(cls, folder: Any) -> Self:
        """Go on from a folder that :meth:`save` or the command wrote, without the data or a refit.

        Parameters
        ----------
        folder : str or path
            The audit's folder. Nothing in it is unpickled or run.

        Returns
        -------
        Audit
            The audit, with all answers of the folder's record.
        """
        folder, audit = as_path(folder), cls.__new__(cls)
        first = read_first_folder(folder)
        stored = first.stored if first else storage.read_stored(folder)
        record = (
            storage.first_record(first, has_own_state=True)
            if first
            else read_record(folder / RECORD)
        )
        audit._restore(stored, record)
        audit._folder = folder.absolute()
        if first:  # whose figures stand until there is a new answer
            findings = audit._findings
            vars(findings.progress)["guesses"] = findings.progress.codes_of(first.labels)
            vars(findings).update(
                summary=findings.summary | first.summary, transition=first.transition
            )
        return audit

    def _restore(self, stored: dict[str, Any], record: Record) -> None:
        self._settings, self._origin = Settings(**stored["settings"]), stored["origin"]
        self._inputs, self._has_answer_files, self._folder = [], False, None
        self._show(Review(storage.restore_analysis(stored), record))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what a folder does, as plain data."""
        state = io.BytesIO()
        storage.write_analysis(self._review.analysis, self._settings, self._origin, state)
        plain = {"state": state.getvalue(), **self._review.record.to_plain()}
        return unpickle_estimator, ("Audit",), plain

    def __setstate__(self, plain: dict[str, Any]) -> None:
        stored = storage.unpack_analysis(io.BytesIO(plain["state"]), "This Audit")
        self._restore(stored, Record.from_plain(plain, "This Audit"))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """An analysis and a review never change, so copies may share them."""
        other = type(self).__new__(type(self))
        vars(other).update(vars(self), _findings=copy.copy(self._findings))
        return other

    @property
    def labels(self) -> np.ndarray:
        """The label to use for each row of ``data``, of the type of the given labels.

        It is the person's answer, or else the given label. Our suggestion takes that label's place
        only where :ref:`that is shown to help <relabelling>`, and where there is no label. For
        votes, each row has the consensus of its item. Tags come as lists, or as an indicator matrix
        if they were given so. Its columns follow ``summary["classes"]``.
        """
        best = np.append(self._findings.best_labels(), "")
        best, tags = best[self._review.analysis.places], self._findings.data.tags
        if tags and tags.is_indicator:
            return as_tag_table(best, self._findings.names).to_numpy()
        return as_values(best, self._findings)

    @property
    def errors_left(self) -> float:
        """The estimated share of :attr:`labels` that is wrong. For votes, it is of the items."""
        return self._findings.progress.errors_left[0]

    @property
    def errors_left_range(self) -> tuple[float, float]:
        """A 95% confidence interval for :attr:`errors_left`.

        Until the first random row of :meth:`ask` has an answer, it is only a plausible range.
        ``summary["errors_left_is_measured"]`` says which it is.
        """
        return self._findings.progress.errors_left[1:]

    @property
    def is_certified(self) -> bool:
        """Whether at most ``max_error`` of :attr:`labels` is wrong, with 95% confidence."""
        return self._findings.progress.labelling.is_certified

    @property
    def reviews_needed(self) -> int | None:
        """A forecast of the answers still to give until the certificate.

        It is None without a ``max_error``, and if no certificate is possible.
        """
        plan = self._findings.progress.labelling.plan
        return None if plan is None else plan.n_reviews

    @property
    def table(self) -> pd.DataFrame:
        """All rows with their labels and our suggestions, as in labels.csv."""
        return as_frame(spreadsheets.labels_table(self._findings), self._findings)

    @property
    def issues(self) -> pd.DataFrame:
        """The rows whose labels look wrong, worst first, as in label_issues.csv."""
        return as_frame(spreadsheets.issues_table(self._findings), self._findings)

    @property
    def outliers(self) -> pd.DataFrame:
        """The rows that may belong to no class, oddest first, as in outliers.csv."""
        return as_frame(spreadsheets.outliers_table(self._findings), self._findings)

    @property
    def duplicates(self) -> pd.DataFrame:
        """The rows that are equal or nearly equal to others, set by set, as in duplicates.csv."""
        return as_frame(spreadsheets.duplicates_table(self._findings), self._findings)

    @property
    def summary(self) -> dict[str, Any]:
        """The figures of summary.json."""
        with self._task("Measuring"):
            return copy.deepcopy(self._saved[1] if self._saved else self._findings.summary)

    @property
    def estimator(self) -> HOCTransitionEstimator | MultiLabelTransitionEstimator | None:
        """A fitted estimator with all answers so far. It is None for votes, and for labels alone.

        Its rows are those that were not left out, and its features those that were used.
        """
        analysis, state = self._review.analysis, self._review.state
        if (estimator := copy.copy(analysis.fitted.estimator)) is None:
            return None
        if isinstance(estimator, MultiLabelTransitionEstimator):
            with execution_context(None):
                estimator._set_attributes(state)
            return estimator
        values = analysis.values(state.classes.tolist())
        values = values.astype(str) if values.dtype == object else values
        if estimator._scores is not None:
            scored = positions_in(state.classes, analysis.fitted.state.classes, "the classes")
            estimator._scores = {**estimator._scores, "classes": values[scored]}
        with execution_context(None):
            estimator._set_attributes(replace(state, classes=values))
        return estimator

    def __noisyt_answers__(self) -> AuditAnswers:
        """Serve as an estimator's ``verified``."""
        findings, review = self._findings, self._review
        if review.state.votes is not None:
            raise ValueError("verified can't be an audit of votes. Use its labels as y instead.")
        answers = np.where(review.is_verified, findings.best_labels(), "")
        tags = findings.data.tags
        given, verified = (
            as_tag_table(labels, tags.names) if tags else as_values(labels, findings)
            for labels in (findings.given, answers)
        )
        return AuditAnswers(given, verified, review.reached_draws(), review.is_asked)

    def __str__(self) -> str:
        folder, _, n_next = self._saved or (None, None, 0)
        lines = describe(self.summary, len(self._findings.open_issues()), folder, n_next)
        return "\n".join(shorten(line, 600) for line in lines)

    def __repr__(self) -> str:
        summary = self._findings.overview
        return f"<Audit of {summary['n_rows']:,} rows, {summary['n_verified']:,} of them checked>"

    def _repr_html_(self) -> str:
        """A frame of its own keeps the report's style and script apart from the notebook's."""
        batch = self._next_batch(self._batch_size(self._review.analysis))
        page = render_report(self._findings, self.summary, batch, self._origin).decode()
        return (
            f'<iframe srcdoc="{html.escape(page)}" title="Label audit" width="100%" height="700" '
            'sandbox="allow-scripts allow-downloads" style="border: 0"></iframe>'
        )
