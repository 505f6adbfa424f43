"""SceneEvaluation, the lazily computed and memoized values of a scene that all plugins share."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from segviz.config.scoring_settings import Settings
from segviz.core.masks_and_objects import Objects
from segviz.core.points_and_meshes import has_finite_coordinates
from segviz.core.scene import Scene
from segviz.evaluation.distance_queries import DistanceQueries
from segviz.evaluation.scene_objects import SpanningObjects, find_objects
from segviz.plugin.case import EvaluationContext, Misclassifications
from segviz.utils.arrays import (
    Array,
    as_read_only,
    count_values,
    find_nonzero_indices,
    iter_chunk_slices,
    sample_strided,
)
from segviz.utils.concurrency import map_in_threads
from segviz.utils.errors import AmbiguousUnitsError
from segviz.utils.memoization import MemoCache
from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH

if TYPE_CHECKING:
    from segviz.datasets.neighbor_tiles import NeighborTiles
    from segviz.evaluation.quantity_slices import QuantitySlice
    from segviz.spatial.neighbors.neighbor_index import NeighbourIndex


SLACK = 1e-6  # meters; keeps a distance of exactly tau within tau despite rounding errors
_POINTS_PER_CHUNK = 1 << 19  # so that no pass allocates a temporary of the scene's size
_QUERIES_PER_CHUNK = 1 << 18  # each query takes about 80 bytes of temporary memory


class SceneEvaluation(EvaluationContext):
    """A scene, its compared models, and the memoized values that are derived from them.

    Args:
        models: The compared models. The default is all of the scene's models.
        mask_functions: The function that computes each subset's mask, by subset name.
        search_radius: For a tile with halos, the radius within which all neighbors of the scored
            points are present.
        neighbor_tiles: The survey's other tiles, if the scene has no halos from them.
        slices: The subsets that are slices, by name.
        spanning_objects: The objects that continue in other tiles, by cell size, if the scene has
            halos instead of `neighbor_tiles`.
    """

    batch_shape: tuple[int, ...] = ()  # the leading axis of every count, for a batch of scenes

    def __init__(
        self,
        scene: Scene,
        models: Sequence[str] | None = None,
        settings: Settings = Settings(),  # noqa: B008 (immutable)
        mask_functions: Mapping[str, Callable[[SceneEvaluation], Array]] | None = None,
        search_radius: float = np.inf,
        neighbor_tiles: NeighborTiles | None = None,
        slices: Mapping[str, QuantitySlice] | None = None,
        spanning_objects: Mapping[float, SpanningObjects] | None = None,
    ) -> None:
        self._spanning_objects = spanning_objects
        self.slices = slices or {}
        self.neighbor_tiles = neighbor_tiles
        self.scene = scene
        self.settings = settings
        self.search_radius = search_radius
        self.models = scene.models if models is None else tuple(models)
        self.mask_functions = mask_functions or {}
        self.class_count = len(scene.labels)
        self._cache = MemoCache()
        self._truth_cache = MemoCache()

    def get_or_compute[R](
        self, key: Hashable, compute: Callable[[], R], dependent_models: Iterable[str] = ()
    ) -> R:
        """Return the memoized value of `key`, calling `compute` on a miss.

        `dependent_models` names the models whose labels the value depends on.
        """
        return self._cache.get_or_compute(key, compute, dependent_models)

    def reuse_truth_cache(self, previous_evaluation: SceneEvaluation) -> None:
        """Share the neighbor index of `previous_evaluation`, if its ground truth is equal."""
        scene = self.scene
        previous_scene = previous_evaluation.scene
        has_same_points_and_classes = (
            scene.points is previous_scene.points and scene.labels.ids == previous_scene.labels.ids
        )
        if has_same_points_and_classes and np.array_equal(scene.truth, previous_scene.truth):
            self._truth_cache = previous_evaluation._truth_cache

    def copy_invalidating_model(self, model: str) -> SceneEvaluation:
        """Return a copy without the values that depend on `model`, after its labels change."""
        evaluation_copy = copy.copy(self)
        evaluation_copy._cache = self._cache.copy_without_tags(model)
        return evaluation_copy

    @property
    def points(self) -> Array:
        """(N, 3) coordinates. Raises SegvizError if they are missing or have ambiguous units."""
        self._validate_units()
        return self.scene.require_points()

    def get_subset_mask(self, subset: str = ALL_POINTS_SUBSET, model: str = TRUTH) -> Array:
        """Return the (N,) mask of the subset's scored points. Only slices use `model`."""

        def compute_labeled_mask() -> Array:
            has_class = self.scene.truth < self.class_count
            return as_read_only(
                has_class if self.scene.scored is None else has_class & self.scene.scored
            )

        if subset == ALL_POINTS_SUBSET:
            return self.get_or_compute(("labeled",), compute_labeled_mask)
        if subset in self.slices:  # not memoized, because there may be a hundred slices
            return as_read_only(self.slices[subset].compute_mask(self, model))
        return self.get_or_compute(
            ("mask", subset),
            lambda: as_read_only(self.mask_functions[subset](self) & self.get_subset_mask()),
        )

    def count_bins(
        self,
        bin_indices: Array,
        bin_count: int,
        weights: Array | None = None,
        point_indices: Array | None = None,
    ) -> Array:
        """Return the weighted histogram of `bin_indices`, whose values are below `bin_count`.

        `bin_indices` has one element for each of `point_indices`, or by default for each point.
        """
        return count_values(bin_indices, bin_count, weights)

    def compute_search_groups(
        self, class_indices: Array, point_indices: Array | None = None
    ) -> tuple[Array, int]:
        """Return the neighbor index's group for each of `class_indices`, and the group count."""
        return class_indices, self.class_count

    def get_truth_counts(self, subset: str, model: str = TRUTH) -> Array:
        """Return the weighted number of the subset's points in each true class."""
        if subset in self.slices:
            return self.slices[subset].get_truth_counts(self, model)

        def count_true_classes() -> Array:
            if self._should_count_all_points(subset):
                return as_read_only(
                    self.get_confusion_matrix(self.models[0], ALL_POINTS_SUBSET).sum(axis=-1)
                )
            truth = self.scene.truth
            weights = self.scene.weights
            point_indices = None
            if subset != ALL_POINTS_SUBSET or self.scene.scored is not None:
                point_indices = find_nonzero_indices(self.get_subset_mask(subset))
                truth = truth[point_indices]
                weights = None if weights is None else weights[point_indices]
            return as_read_only(
                self.count_bins(truth, self.class_count + 1, weights, point_indices)[..., :-1]
            )

        return self.get_or_compute(("truth counts", subset), count_true_classes)

    def get_misclassifications(
        self, model: str, subset: str = ALL_POINTS_SUBSET
    ) -> Misclassifications:
        """Return the scored points of `subset` that `model` misclassifies."""

        def find_misclassifications() -> Misclassifications:
            if subset != ALL_POINTS_SUBSET:
                return Misclassifications(
                    *(
                        as_read_only(error_array[self.get_subset_error_selector(model, subset)])
                        for error_array in self.get_misclassifications(model)
                    )
                )
            truth = self.scene.truth
            prediction = self.scene.classes(model)
            is_scored = self.get_subset_mask()
            point_slices = iter_chunk_slices(len(truth), chunk_size=_POINTS_PER_CHUNK)
            indices_by_chunk = [
                np.flatnonzero(
                    (truth[point_slice] != prediction[point_slice]) & is_scored[point_slice]
                )
                + point_slice.start
                for point_slice in point_slices
            ]
            point_indices = np.concatenate([np.zeros(0, np.intp), *indices_by_chunk])
            return Misclassifications(
                as_read_only(point_indices),
                as_read_only(truth[point_indices]),
                as_read_only(prediction[point_indices]),
            )

        return self.get_or_compute(
            ("misclassifications", model, subset), find_misclassifications, [model]
        )

    def get_subset_error_selector(self, model: str, subset: str) -> Array | slice:
        """Return the index that selects a model's misclassifications that are in `subset`."""

        def compute_selector() -> Array | slice:
            is_in_subset = self.get_subset_mask(subset)[self.get_misclassifications(model).indices]
            return slice(None) if is_in_subset.all() else is_in_subset

        if subset == ALL_POINTS_SUBSET:
            return slice(None)
        if subset in self.slices:
            return self.slices[subset].select_error_indices(self, model)
        return self.get_or_compute(("error selector", model, subset), compute_selector, [model])

    def get_confusion_matrix(self, model: str, subset: str) -> Array:
        """Return the (classes, classes + 1) matrix whose last column is for no class."""
        class_count = self.class_count

        def count_class_pairs(
            truth: Array, prediction: Array, point_indices: Array | None
        ) -> Array:
            weights = None if self.scene.weights is None else self.scene.weights[point_indices]
            pair_codes = truth.astype(np.min_scalar_type((class_count + 1) ** 2))
            pair_codes *= class_count + 1
            pair_codes += prediction
            cell_counts = self.count_bins(
                pair_codes, (class_count + 1) ** 2, weights, point_indices
            )
            return cell_counts.reshape(*self.batch_shape, class_count + 1, class_count + 1)[
                ..., :class_count, :
            ]

        def compute_confusion_matrix() -> Array:
            if self._should_count_all_points(subset) and model in self.models:
                return as_read_only(
                    count_class_pairs(self.scene.truth, self.scene.classes(model), None)
                )
            point_indices, truth, prediction = self.get_misclassifications(model, subset)
            confusion_matrix = count_class_pairs(truth, prediction, point_indices)
            truth_counts = self.get_truth_counts(subset, model)
            true_positives = truth_counts - confusion_matrix.sum(axis=-1)
            # Subtracting float weights can leave a rounding error instead of 0.
            confusion_matrix[..., range(class_count), range(class_count)] = np.where(
                true_positives > 1e-12 * truth_counts, true_positives, 0
            )
            return as_read_only(confusion_matrix)

        return self.get_or_compute(("confusion", model, subset), compute_confusion_matrix, [model])

    def get_failure_counts(self) -> Array:
        """Return (N,) counts of the compared models that misclassify each point."""

        def count_misclassifying_models() -> Array:
            failure_counts = np.zeros(len(self.scene), np.min_scalar_type(len(self.models)))
            for point_slice in iter_chunk_slices(len(failure_counts), chunk_size=_POINTS_PER_CHUNK):
                for model in self.models:
                    failure_counts[point_slice] += (
                        self.scene.classes(model)[point_slice] != self.scene.truth[point_slice]
                    )
                failure_counts[point_slice] *= self.get_subset_mask()[point_slice]
            return as_read_only(failure_counts)

        return self.get_or_compute(("failures",), count_misclassifying_models)

    def get_neighbor_index(self, source_name: str = TRUTH) -> NeighbourIndex:
        """Return the nearest-neighbor index of the points, grouped by the classes of `source_name`.

        Only the ground truth's index is memoized; a model's is rebuilt on every call.
        """

        def build_neighbor_index() -> NeighbourIndex:
            from segviz.spatial.neighbors.neighbor_index import NeighbourIndex

            report_progress("Indexing points")
            class_indices = self.scene.classes(source_name)
            if source_name != TRUTH:
                class_indices = np.where(
                    self.scene.truth < self.class_count, class_indices, self.class_count
                )
            return NeighbourIndex(
                self.scene.require_points(), *self.compute_search_groups(class_indices)
            )

        return (
            self._truth_cache.get_or_compute("index", build_neighbor_index)
            if source_name == TRUTH
            else build_neighbor_index()
        )

    def resolve_distance_limits(self, distance_limit: ArrayLike | None) -> Array:
        """Return `distance_limit` as one search radius per class, by default each class's tau."""
        class_limits = (
            self.scene.labels.tau
            if distance_limit is None
            else np.asarray(distance_limit, np.float64)
        )
        if class_limits.max(initial=0) > self.search_radius:
            raise ValueError(
                Message(
                    t"limit is {class_limits.max():g} m, but under {OptionRef(contiguous=True)} "
                    t"tiles overlap by {self.search_radius:g} m; declare a larger `reach`"
                )
            )
        return np.broadcast_to(class_limits, self.class_count)

    def compute_distance_to_class(
        self,
        point_indices: Array,
        target_classes: Array,
        class_limits: Array,
        source_name: str = TRUTH,
    ) -> Array:
        """Return the distance from each query point to the nearest point of its target class.

        `target_classes` has one target class per query, and the labels of `source_name` are
        searched. A distance beyond the class's entry in `class_limits` is infinite.
        """
        points = self.points
        if not len(point_indices):
            return np.zeros(0)
        neighbor_index = self.get_neighbor_index(source_name)
        report_progress("Measuring distances")
        distances = np.empty(len(point_indices))
        padded_limits = np.append(class_limits, np.inf)

        def compute_chunk_distances(query_slice: slice) -> None:
            group_indices, group_count = self.compute_search_groups(
                target_classes[query_slice], point_indices[query_slice]
            )
            query_points = points.take(point_indices[query_slice], axis=0)
            nearest_neighbors = neighbor_index.nearest(
                query_points, group_indices, np.resize(class_limits, group_count) + SLACK
            )
            distances[query_slice] = _clamp_finite_distances(
                nearest_neighbors.distance, padded_limits.take(target_classes[query_slice])
            )

        map_in_threads(
            compute_chunk_distances,
            iter_chunk_slices(len(point_indices), chunk_size=_QUERIES_PER_CHUNK),
        )
        if self.neighbor_tiles is None:
            return distances
        exclusive_limits = np.nextafter(padded_limits + SLACK, np.inf)[target_classes]
        query_points = points.take(point_indices, axis=0)
        cross_tile_distances = self.neighbor_tiles.compute_cross_tile_distances(
            query_points, target_classes, np.minimum(distances, exclusive_limits), source_name
        )
        return _clamp_finite_distances(
            np.where(cross_tile_distances < exclusive_limits, cross_tile_distances, np.inf),
            padded_limits[target_classes],
        )

    def compute_boundary_mask(self, radius: float) -> Array:
        """Return the (N,) mask of the points within `radius` of another true class."""
        self._validate_units()
        return self.get_neighbor_index().find_boundary_points(radius + SLACK)

    def get_error_distances(self, model: str, distance_limit: ArrayLike | None = None) -> Array:
        """Return the (E,) error distances of the model's misclassifications.

        An earlier search with larger limits is reused.
        """
        class_limits = self.resolve_distance_limits(distance_limit)
        model_names = self.models if model in self.models else (model,)
        searched_limits: list[Array] = self.get_or_compute(
            ("limits searched", model_names), list, model_names
        )
        covering_limits = next(
            (
                candidate_limits
                for candidate_limits in searched_limits
                if (candidate_limits >= class_limits).all()
            ),
            class_limits,
        )
        if covering_limits is class_limits:
            searched_limits.append(class_limits)
        cache_key = "distances", model_names, covering_limits.tobytes()
        distances = self.get_or_compute(
            cache_key,
            lambda: self._compute_error_distances(model_names, covering_limits),
            model_names,
        )[model]
        if np.array_equal(covering_limits, class_limits):
            return distances

        def apply_distance_limits() -> Array:
            error_limits = np.append(class_limits, np.inf)[
                self.get_misclassifications(model).prediction
            ]
            return as_read_only(
                np.where(
                    distances <= error_limits + SLACK, np.minimum(distances, error_limits), np.inf
                )
            )

        return self.get_or_compute(
            ("narrowed", model, class_limits.tobytes()), apply_distance_limits, [model]
        )

    def get_point_spacing(self) -> float:
        """Return the typical distance between neighboring points of the same class."""

        def measure_spacing() -> float:
            points = self.scene.require_points()
            truth = self.scene.truth
            return (
                self.get_neighbor_index().estimate_spacing(
                    sample_strided(points, 2000), sample_strided(truth, 2000)
                )
                or 1.0
            )

        return self._truth_cache.get_or_compute("spacing", measure_spacing)

    def get_instance_ids(self, source_name: str) -> Array | None:
        """Return the (N,) instance ids of `source_name`, or None if it has none.

        With `cluster_instances`, a model that has none gets them by clustering.
        """
        if source_name in self.scene.instances:
            return self.scene.instances[source_name]
        if source_name == TRUTH or not self.settings.cluster_instances:
            return None
        return self.get_or_compute(
            ("instances", source_name), lambda: self._cluster_instances(source_name), [source_name]
        )

    def find_objects(self, source_name: str, model: str, cell_size: float) -> Objects:
        """Return the objects of `source_name`, with the errors of `model`."""
        self.points  # noqa: B018 (it raises unless distances can be measured)
        return self.get_or_compute(
            ("objects", source_name, model, cell_size),
            lambda: find_objects(
                self, source_name, model, cell_size, self.get_spanning_objects(cell_size)
            ),
            [source_name, model],
        )

    def get_spanning_objects(self, cell_size: float) -> SpanningObjects | None:
        """Return the objects that continue in other tiles, or None if this is not a tile."""
        if self.neighbor_tiles is not None:
            from segviz.evaluation.spanning_objects import find_spanning_objects

            survey, tile_name = self.neighbor_tiles.survey, self.neighbor_tiles.tile_name
            return find_spanning_objects(survey, cell_size, self.settings, self.models)[tile_name]
        if self._spanning_objects is None:
            return None
        if cell_size not in self._spanning_objects:
            raise ValueError(
                Message(
                    t"cell_size {cell_size:g} is not declared, but under "
                    t"{OptionRef(contiguous=True)} objects are joined across tiles only for a "
                    t"declared `object_cell_size`"
                )
            )
        return self._spanning_objects[cell_size]

    def has_instances(self, model: str) -> bool:
        """Return whether both the ground truth and `model` have instance ids."""
        instance_ids_by_source = self.scene.instances
        return TRUTH in instance_ids_by_source and (
            model in instance_ids_by_source or self.settings.cluster_instances > 0
        )

    def _should_count_all_points(self, subset: str) -> bool:
        """Return whether to count the confusion matrix over all points, not just the errors.

        Extracting the errors is faster only if other models or distances can reuse that work.
        """
        is_full_unweighted_scene = (
            subset == ALL_POINTS_SUBSET and self.scene.scored is None and self.scene.weights is None
        )
        return is_full_unweighted_scene and len(self.models) == 1 and self.scene.points is None

    def _validate_units(self) -> None:
        if self.scene.origin.unit_error:
            raise AmbiguousUnitsError(self.scene.origin.unit_error)

    def _cluster_instances(self, model: str) -> Array:
        from segviz.spatial.single_linkage_clustering import cluster_points

        report_progress("Clustering instances")
        predicted_classes = self.scene.classes(model)
        class_count = self.class_count
        if not has_finite_coordinates(self.points):
            predicted_classes = np.where(
                np.isfinite(self.points).all(axis=1), predicted_classes, class_count
            )
        return as_read_only(
            cluster_points(
                self.points, predicted_classes, self.settings.cluster_instances, class_count
            )
        )

    def _compute_error_distances(
        self, model_names: Sequence[str], class_limits: Array
    ) -> dict[str, Array]:
        """Return each model's error distances, with one query per distinct error."""
        misclassifications = [self.get_misclassifications(model_name) for model_name in model_names]
        distance_queries = DistanceQueries(misclassifications, len(self.scene))
        query_distances = self.compute_distance_to_class(
            distance_queries.point_indices, distance_queries.predicted_classes, class_limits
        )
        return dict(zip(model_names, distance_queries.split_by_model(query_distances), strict=True))


def _clamp_finite_distances(distances: Array, max_distances: Array) -> Array:
    return np.where(distances < np.inf, np.minimum(distances, max_distances), distances)
