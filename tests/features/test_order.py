import numpy as np
from numpy.testing import assert_array_equal

from sklearn_noisyT._features.duplicates import merge_groups
from sklearn_noisyT._features.order import order_samples


def test_merging_joins_only_the_groups_that_overlap():
    """SciPy before 1.11.3 put all rows into one group."""
    merged = merge_groups(np.array([0, 0, 1, 2, 3, 3]), np.array([0, 1, 1, 2, 3, 4]))
    assert_array_equal(np.unique(merged, return_inverse=True)[1], [0, 0, 0, 1, 2, 2])


def test_each_group_has_one_labelled_representative_which_its_rows_leave_out():
    groups = np.array([0, 0, 1, 1, 2, 3, 4, 4])
    labels = np.array([0, 0, -1, 1, 1, 0, -1, -1])
    order = order_samples(
        labels, 2, np.arange(8), np.zeros(8, bool), groups, None, np.random.default_rng(0)
    )
    representatives = order.indices[: order.n_representatives]
    assert sorted(groups[representatives]) == [0, 1, 2, 3]
    assert (labels[representatives] >= 0).all()
    left_out = order.restore(order.left_out)
    assert_array_equal(groups[representatives[left_out[:6]]], groups[:6])
    assert_array_equal(left_out[6:], -1)
