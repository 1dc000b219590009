"""What the classifier asks of a transition estimator. doc/extending.rst is the users' version.

The hooks are named as scikit-learn's developer hooks are, so that they can't clash with a method
that an estimator already has. This package's own estimators use them too.
"""

from typing import NotRequired, Protocol, Self, TypedDict

from .._utils.typing import ArrayLike, FloatArray, HostMatrix, IntArray, RowFunction


class TransitionEstimator(Protocol):
    """A scikit-learn estimator. It may also have ``classes_``, the order of the matrix."""

    transition_matrix_: FloatArray  # (K, K)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Also gets ``groups=``, ``label_groups=``, ``sources=`` and ``class_proba=``, if given.

        It gets ``verified=`` and ``review_proba=`` too, but only if its signature names them.
        """


class TrainingRows(TypedDict):
    """What a fit knows of its own rows. Classes are in sorted order, and arrays may be sparse."""

    class_proba: HostMatrix  # (n, K): P(true class | x), without the row's own label
    posterior: HostMatrix  # (n, K): P(true class | x, label)
    # If T depends on the row: from indices of rows to their matrices, made without their labels.
    matrices: NotRequired[RowFunction]
    # (n, K): (T(x_i) - T)[:, label_i]. It saves making whole matrices.
    column_offsets: NotRequired[HostMatrix]
    # (n,): from 0, a number that copies and near-copies share. They are then held out together.
    label_groups: NotRequired[IntArray]
    # Whether right labels of an uncertain outcome would look the same. The default then backs off.
    may_be_chance: NotRequired[bool]


class ExtendedTransitionEstimator(TransitionEstimator, Protocol):
    """The methods that an estimator may add. Each is optional by itself."""

    def predict_transition(self, X: ArrayLike) -> FloatArray:
        """Return an (n, K, K) matrix for each row."""

    def __noisyt_is_local__(self) -> bool:
        """Say whether those matrices depend on the row. Without this hook, they do."""

    def __noisyt_fit__(self, X: ArrayLike, y: ArrayLike) -> TrainingRows:
        """Fit in place of ``fit``, with the same arguments, and describe the training rows.

        An estimator with this hook gets tensors where they are, and the classifier's ``n_jobs``
        and ``device`` wherever it leaves them at None and "auto".
        """

    def __noisyt_check_fit__(
        self, n_samples: int, n_features: int, n_classes: int, device: str
    ) -> None:
        """Raise if a fit on features of this shape, lying on ``device``, is bound to fail.

        It is called before a network's warm-up, which may take hours.
        """
