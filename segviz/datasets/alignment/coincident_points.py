"""One-to-one pairing of coincident points, which nearest-neighbor search cannot distinguish."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from segviz.utils.arrays import Array
from segviz.utils.unique_row_counting import count_rows


class PointAttributes(NamedTuple):
    """The per-row data of both clouds other than coordinates."""

    true_ids: Array
    predicted_ids: Array
    # Yields the (ground truth, prediction) values of each field that both clouds have.
    iter_shared_fields: Callable[[], Iterable[tuple[Array, Array]]]


def pair_coincident_points(
    matched_rows: Array,
    coincident_rows: Array,
    representative_rows: Array,
    point_attributes: PointAttributes,
) -> int:
    """Reassign coincident predicted points one-to-one, by shared fields or else by row order.

    Args:
        matched_rows: The predicted row of each ground-truth point; modified in place.
        coincident_rows: The ascending predicted rows that may have duplicates.
        representative_rows: For each of `coincident_rows`, a row that identifies its position, or
            -1.

    Returns:
        The number of ground-truth points that may have received another point's label.
    """
    coincident_rows = coincident_rows[representative_rows >= 0]
    representative_rows = representative_rows[representative_rows >= 0]
    truth_rows = np.flatnonzero(np.isin(matched_rows, coincident_rows))
    truth_group_ids = representative_rows[coincident_rows.searchsorted(matched_rows[truth_rows])]
    true_ids = point_attributes.true_ids[truth_rows]
    predicted_ids = point_attributes.predicted_ids[coincident_rows]
    affects_labels = _compute_mixed_id_mask(truth_group_ids, true_ids) & np.isin(
        truth_group_ids,
        representative_rows[_compute_mixed_id_mask(representative_rows, predicted_ids)],
    )
    truth_sort_keys: list[Array] = []
    predicted_sort_keys: list[Array] = []
    # Fields are slow to read, so they are used only if the pairing affects the labels.
    shared_fields = point_attributes.iter_shared_fields() if affects_labels.any() else ()
    for true_values, predicted_values in shared_fields:
        if np.array_equal(
            np.sort(true_values[truth_rows]), np.sort(predicted_values[coincident_rows])
        ):
            truth_sort_keys.append(true_values[truth_rows])
            predicted_sort_keys.append(predicted_values[coincident_rows])
    truth_order = np.lexsort([*truth_sort_keys, truth_group_ids])
    predicted_order = np.lexsort([*predicted_sort_keys, representative_rows])
    sorted_truth_group_ids = truth_group_ids[truth_order]
    sorted_predicted_group_ids = representative_rows[predicted_order]
    rank_in_group = np.arange(len(truth_rows)) - sorted_truth_group_ids.searchsorted(
        sorted_truth_group_ids
    )
    group_last_indices = (
        sorted_predicted_group_ids.searchsorted(sorted_truth_group_ids, "right") - 1
    )
    matched_rows[truth_rows[truth_order]] = coincident_rows[predicted_order][
        np.minimum(
            sorted_predicted_group_ids.searchsorted(sorted_truth_group_ids) + rank_in_group,
            group_last_indices,
        )
    ]
    if not affects_labels.any():
        return 0
    equivalence_classes = np.unique(
        np.column_stack([truth_group_ids, *truth_sort_keys]), axis=0, return_inverse=True
    )[1].ravel()
    return int(
        np.count_nonzero(affects_labels & _compute_mixed_id_mask(equivalence_classes, true_ids))
    )


def _compute_mixed_id_mask(group_ids: Array, label_ids: Array) -> Array:
    """Return, for each element, whether its group contains more than one distinct id."""
    (pair_group_ids, _), _ = count_rows([group_ids, label_ids])
    return np.isin(group_ids, pair_group_ids[1:][pair_group_ids[1:] == pair_group_ids[:-1]])
