"""`Case`, a plugin's view of one scene, model and subset, and the protocol that backs it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.labels.label_set import LabelSet
from segviz.core.masks_and_objects import Masks, Objects
from segviz.core.probability_summary import Probabilities
from segviz.core.scene import Scene
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH


class Misclassifications(NamedTuple):
    """One model's misclassified points, in point order."""

    indices: Array  # (E,) point indices
    truth: Array  # (E,) true class indices
    prediction: Array  # (E,) predicted class indices


class EvaluationContext(Protocol):
    """The memoized per-scene values that all plugins share.

    `SceneEvaluation` implements this protocol and documents each method.
    """

    scene: Scene
    models: tuple[str, ...]
    search_radius: float
    batch_shape: tuple[int, ...]

    @property
    def points(self) -> Array: ...

    def get_or_compute[R](
        self, key: Hashable, compute: Callable[[], R], dependent_models: Iterable[str] = ()
    ) -> R: ...

    def get_subset_mask(self, subset: str, model: str) -> Array: ...

    def count_bins(
        self, bin_indices: Array, bin_count: int, weights: Array | None, point_indices: Array | None
    ) -> Array: ...

    def get_misclassifications(self, model: str, subset: str) -> Misclassifications: ...

    def get_subset_error_selector(self, model: str, subset: str) -> Array | slice: ...

    def get_confusion_matrix(self, model: str, subset: str) -> Array: ...

    def get_failure_counts(self) -> Array: ...

    def resolve_distance_limits(self, distance_limit: ArrayLike | None) -> Array: ...

    def get_error_distances(self, model: str, distance_limit: ArrayLike | None) -> Array: ...

    def compute_distance_to_class(
        self, point_indices: Array, target_classes: Array, class_limits: Array, source_name: str
    ) -> Array: ...

    def compute_boundary_mask(self, radius: float) -> Array: ...

    def get_instance_ids(self, source_name: str) -> Array | None: ...

    def find_objects(self, source_name: str, model: str, cell_size: float) -> Objects: ...


class _WeightedCounter:
    """Counting methods that apply the point weights and exclude unscored points."""

    labels: LabelSet
    truth: Array
    prediction: Array
    weights: Array | None
    evaluation: EvaluationContext

    def count(self, values: ArrayLike | None = None) -> float:
        """Return the weighted number of scored points, or the weighted sum of `values`.

        Args:
            values: A boolean mask of the points to count, or one number per point to sum. By
                default, every scored point is counted.

        Returns:
            The total. For a batch of scenes, an array with one total per scene.
        """
        weighted_total: Any = self.count_by_truth(values).sum(axis=-1)  # in a batch, one per scene
        return weighted_total if self.evaluation.batch_shape else float(weighted_total)

    def count_by_truth(self, values: ArrayLike | None = None) -> Array:
        """Return the weighted count or sum for each true class.

        Args:
            values: As in `count`.

        Returns:
            (classes,) totals, with a leading scene axis for a batch.
        """
        return self.count_by(self.truth, len(self.labels) + 1, values)[..., :-1]

    def count_by_prediction(self, values: ArrayLike | None = None) -> Array:
        """Return the weighted count or sum for each predicted class.

        Args:
            values: As in `count`.

        Returns:
            (classes,) totals, with a leading scene axis for a batch. Points that have no predicted
                class are excluded.
        """
        return self.count_by(self.prediction, len(self.labels) + 1, values)[..., :-1]

    def count_by(self, bins: ArrayLike, length: int, values: ArrayLike | None = None) -> Array:
        """Return the weighted count or sum for each bin.

        Args:
            bins: The bin index of each point.
            length: The number of bins.
            values: As in `count`.

        Returns:
            (length,) totals, with a leading scene axis for a batch.

        Raises:
            ValueError: `values` and `bins` differ in shape, or the bin index of a counted point is
                not in `range(length)`.
        """
        bin_indices = np.asarray(bins)
        weights = self.weights
        selection_mask = self._get_count_mask()
        point_indices = self._get_point_indices()
        if values is not None:
            value_array = np.asarray(values)
            if value_array.shape != bin_indices.shape:
                raise ValueError(
                    f"values has shape {value_array.shape}, expected {bin_indices.shape}"
                )
            if value_array.dtype == bool:
                selection_mask = (
                    value_array if selection_mask is None else selection_mask & value_array
                )
            else:
                weights = value_array if weights is None else value_array * weights
        if selection_mask is not None:
            selected_indices = np.flatnonzero(selection_mask)
            bin_indices = bin_indices[selected_indices]
            point_indices = (
                selected_indices if point_indices is None else point_indices[selected_indices]
            )
            weights = None if weights is None else weights[selected_indices]
        if len(bin_indices) and not 0 <= bin_indices.min() <= bin_indices.max() < length:
            raise ValueError(
                f"bins range from {bin_indices.min()} to {bin_indices.max()}, "
                f"expected 0 to {length - 1}"
            )
        return self.evaluation.count_bins(bin_indices, length, weights, point_indices)

    def _get_count_mask(self) -> Array | None:
        """Return the mask of the elements to count, or None to count all of them."""
        return None

    def _get_point_indices(self) -> Array | None:
        """Return each element's point index, or None if there is one element per point."""
        return None


class CaseErrors(_WeightedCounter):
    """The misclassified points of a `Case`, as (E,) arrays.

    Its counting methods are faster than those of `Case`, because they skip the correct points.

    Attributes:
        index: (E,) point indices, in ascending order.
        truth: (E,) true class indices.
        prediction: (E,) predicted class indices.
        weights: (E,) point weights, or None if the points are not weighted.
    """

    def __init__(self, case: Case) -> None:
        self.evaluation = case.evaluation
        self._model_and_subset = (case.model, case.subset)
        self.labels = case.labels
        self.index, self.truth, self.prediction = case.evaluation.get_misclassifications(
            case.model, case.subset
        )
        self.weights = None if case.weights is None else case.weights[self.index]

    def __len__(self) -> int:
        return len(self.index)

    def distance(self, limit: ArrayLike | None = None) -> Array:
        """Return the (E,) error distances. `limit` is as in `Case.error_distance`."""
        error_distances = self.evaluation.get_error_distances(self._model_and_subset[0], limit)
        return error_distances[self.evaluation.get_subset_error_selector(*self._model_and_subset)]

    def spread(self, values: ArrayLike, fill: Any = 0) -> Array:
        """Scatter (E,) `values` into an (N,) array that has `fill` at the other points."""
        error_values = np.asarray(values)
        point_values = np.full(len(self.evaluation.scene), fill, error_values.dtype)
        point_values[self.index] = error_values
        return point_values

    def _get_point_indices(self) -> Array:
        return self.index


@dataclass(frozen=True, eq=False)
class Case(_WeightedCounter):
    """A plugin's view of one scene, one model and one subset.

    Arrays are read-only and cover all N points of the scene, regardless of the subset. A class is
    represented by its index in `labels.classes`, and `len(labels)` means no class.

    Attributes:
        scene: The whole `Scene`, including its `fields`.
        labels: The `LabelSet`.
        model: The model's name. It is "truth" for subsets, and for layers of the ground truth.
        subset: The subset's name, or "all" for all labeled points.
        options: The values of the extension's options, by name.
        other: The second model's name, for a layer with `shows="pair"`.
        truth: (N,) class indices of the ground truth.
        prediction: (N,) class indices that the model predicts.
        errors: The misclassified points in `mask`. It has the (E,) arrays `index`, `truth` and
            `prediction`, the counting methods, `distance(limit)`, and `spread(values, fill)`, which
            scatters (E,) values into an (N,) array.
        reach: The radius in meters within which all neighbors of the scored points are available.
            It is infinite unless the scene is a tile under `--contiguous`.
    """

    evaluation: EvaluationContext
    model: str = TRUTH
    subset: str = ALL_POINTS_SUBSET
    options: Mapping[str, Any] = field(default_factory=dict)
    other: str = ""

    @property
    def scene(self) -> Scene:
        return self.evaluation.scene

    @property
    def labels(self) -> LabelSet:  # type: ignore[override]
        return self.scene.labels

    @property
    def models(self) -> tuple[str, ...]:
        """The names of the compared models."""
        return self.evaluation.models

    @property
    def points(self) -> Array:
        """(N, 3) float64 coordinates in meters.

        Raises:
            SegvizError: The scene has no coordinates, or their unit is ambiguous.
        """
        return self.evaluation.points

    @property
    def reach(self) -> float:
        """The radius in meters within which all neighbors of the scored points exist."""
        return self.evaluation.search_radius

    @property
    def truth(self) -> Array:  # type: ignore[override]
        return self.scene.truth

    @property
    def prediction(self) -> Array:  # type: ignore[override]
        return self.scene.classes(self.model)

    @property
    def weights(self) -> Array | None:  # type: ignore[override]
        """(N,) face areas or a benchmark's point weights; None for unweighted points."""
        return self.scene.weights

    @property
    def mask(self) -> Array:
        """(N,) booleans that mark the labeled points in the subset."""
        return self.evaluation.get_subset_mask(self.subset, self.model)

    @property
    def wrong(self) -> Array:
        """(N,) booleans that mark the points in `mask` not predicted as their true class."""
        return self.cached(
            ("wrong", self.model, self.subset),
            lambda: as_read_only((self.prediction != self.truth) & self.mask),
        )

    @property
    def failures(self) -> Array:
        """(N,) counts of the compared models that misclassify each point."""
        return self.evaluation.get_failure_counts()

    @property
    def confusion(self) -> Array:
        """The (classes, classes + 1) confusion matrix, with one row per true class.

        The last column counts the points that have no predicted class.
        """
        return self.evaluation.get_confusion_matrix(self.model, self.subset)

    @cached_property
    def errors(self) -> CaseErrors:
        return CaseErrors(self)

    @property
    def instances(self) -> Array:
        """(N,) instance ids of the model, negative for points in no instance.

        `case.of("truth").instances` returns those of the ground truth.

        Raises:
            SegvizError: The model has no instance ids. Declare `needs=["instances"]`.
        """
        instance_ids = self.evaluation.get_instance_ids(self.model)
        if instance_ids is None:
            raise SegvizError(t"{self.model} has no instances; see {OptionRef('instances')}")
        return instance_ids

    @property
    def ranked(self) -> Array:
        """(N, R) class indices, most likely first. R is 1 if a point has only one label."""
        ranked_classes = self.scene.get_details(self.model).ranked_classes
        return self.prediction[:, None] if ranked_classes is None else ranked_classes

    @property
    def masks(self) -> Masks:
        """The model's instance masks, with their class indices and scores.

        Raises:
            SegvizError: The model has no masks with scores. Declare `needs=["masks"]`.
        """
        masks = self.scene.get_details(self.model).masks
        if masks is None:
            raise SegvizError(f"{self.model} has no masks with scores")
        return masks

    @property
    def probabilities(self) -> Probabilities:
        """The per-point summaries of the model's class probabilities.

        Raises:
            SegvizError: The model has no probabilities. Declare `needs=["probabilities"]`.
        """
        probabilities = self.scene.get_details(self.model).probabilities
        if probabilities is None:
            raise SegvizError(f"{self.model} has no probabilities")
        return probabilities

    def of(self, model: str) -> Case:
        """Return the case of another model, with the same scene and subset.

        Args:
            model: A model's name, or "truth" for the ground truth.
        """
        return Case(self.evaluation, model, self.subset, self.options, self.other)

    def on(self, subset: str) -> Case:
        """Return the case of another subset, with the same scene and model.

        Args:
            subset: A subset's name, or "all" for all labeled points.
        """
        return Case(self.evaluation, self.model, subset, self.options, self.other)

    def error_distance(self, limit: ArrayLike | None = None) -> Array:
        """Return each point's distance to the ground truth of its predicted class.

        Args:
            limit: The search radius in meters, as one number or one per class. The default is each
                class's tau.

        Returns:
            (N,) distances in meters to the nearest ground-truth point of the predicted class. They
                are exact up to `limit`, infinite beyond it, and 0 where `wrong` is false.

        Raises:
            ValueError: `limit` exceeds `reach`.
        """
        errors = self.errors
        return errors.spread(errors.distance(limit))

    def distance_to_class(
        self, index: ArrayLike, classes: ArrayLike, limit: ArrayLike | None = None, of: str = TRUTH
    ) -> Array:
        """Return the distance from each query point to the nearest point of a class.

        Args:
            index: (Q,) indices of the query points.
            classes: The class index to search for, as one number or one per query point.
            limit: As in `error_distance`.
            of: Whose labels are searched: "truth" or a model's name.

        Returns:
            (Q,) distances in meters. They are exact up to `limit`, and infinite beyond it.

        Raises:
            ValueError: `limit` exceeds `reach`.
        """
        point_indices = np.asarray(index)
        target_classes = np.broadcast_to(
            np.asarray(classes, self.truth.dtype), point_indices.shape
        ).copy()
        return self.evaluation.compute_distance_to_class(
            point_indices, target_classes, self.evaluation.resolve_distance_limits(limit), of
        )

    def near_another_class(self, radius: float) -> Array:
        """Return the mask of the labeled points near a point of another true class.

        Args:
            radius: The maximum distance in meters.

        Returns:
            (N,) booleans.
        """
        return self.evaluation.compute_boundary_mask(radius)

    def find_objects(self, cell_size: float, of: str = TRUTH) -> Objects:
        """Return the objects of the ground truth or a model, joined across tiles.

        Points of one class belong to one object if their voxels touch. A ground-truth instance is
        an object too. The subset has no effect.

        Args:
            cell_size: The voxel size in meters.
            of: Whose labels define the objects: "truth" or a model's name.

        Returns:
            The objects. Their `error_sizes` are those of this case's model.

        Raises:
            ValueError: The scene is a tile, and no extension declares `cell_size` as its
                `object_cell_size`.
        """
        return self.evaluation.find_objects(of, self.model, float(cell_size))

    def cached[R](self, key: Hashable, compute: Callable[[], R]) -> R:
        """Return the result of `compute()`, which is called once per scene and key.

        Args:
            key: Identifies the value. Include the model and the options if the value depends on
                them.
            compute: Computes the value on a cache miss.
        """
        return self.evaluation.get_or_compute(("plugin", key), compute, [self.model, self.other])

    def _get_count_mask(self) -> Array:
        return self.mask
