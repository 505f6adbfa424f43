"""A synthetic aerial scan of a town in DALES classes, with three simulated models."""

from itertools import pairwise, product

import numpy as np

from segviz.core.scene import Scene
from segviz.spatial.neighbors.neighbor_index import NeighbourIndex
from segviz.utils.arrays import Array, as_read_only

GROUND, VEGETATION, CAR, TRUCK, WIRE, FENCE, POLE, BUILDING = range(1, 9)  # DALES ids

type Color = tuple[float, float, float]

_PULSE_SPACING_METERS = 0.3
# Each district's (x, y) position, in multiples of the district size.
DISTRICT_OFFSETS = {"centre": (0, 0), "east": (1, 0), "north": (0, 1), "west": (-1, 0)}
_DISTRICT_SIZE_METERS = 150.0
_BLOCK_SIZE_METERS = 75.0  # the spacing of the streets
_ROOF_COLORS = ((168, 82, 60), (96, 98, 106), (140, 104, 84), (186, 110, 72))
_VEHICLE_COLORS = ((200, 40, 40), (235, 235, 240), (40, 70, 140), (30, 30, 34), (150, 155, 160))
_ASPHALT_COLOR = 92, 94, 98


class AerialScanSimulator:
    """Simulates one LiDAR pulse per cell of a jittered grid, returned by the highest surface."""

    def __init__(self, district_size: float, rng: np.random.Generator) -> None:
        self.size = district_size
        self.rng = rng
        grid_coordinates = np.arange(0, district_size, _PULSE_SPACING_METERS)
        self.x, self.y = (
            axis_coordinates + rng.normal(0, 0.07, axis_coordinates.shape)
            for axis_coordinates in np.meshgrid(grid_coordinates, grid_coordinates)
        )
        self.z = self.compute_terrain_height(self.x, self.y)
        self.label_ids = np.full(self.x.shape, GROUND, np.uint8)
        self.instance_ids = np.zeros(self.x.shape, np.int32)
        color_variation = np.sin(self.x / 7) * np.cos(self.y / 9)
        self.color = np.array([126, 140, 84]) + color_variation[..., None] * (10, 6, 4)
        self._extra_point_chunks: list[tuple[Array, Array, Array, Array]] = []
        self._instance_count = 0

    def compute_terrain_height(self, x: Array | float, y: Array | float) -> Array:
        return 2.0 * np.sin(x / 55) + 1.6 * np.cos(y / 42) + 0.015 * np.asarray(x)

    def color_ground_rectangle(
        self, x: float, y: float, half_width: float, half_length: float, color: Color
    ) -> None:
        grid_window, dx, dy = self._get_grid_window(x, y, max(half_width, half_length))
        self.color[grid_window][(np.abs(dx) < half_width) & (np.abs(dy) < half_length)] = color

    def add_box(
        self,
        label_id: int,
        x: float,
        y: float,
        half_extents: tuple[float, ...],
        wall_height: float,
        color: Color,
        roof_slope: float = 0,
    ) -> None:
        """Add a box with sparse wall points, and a flat roof or a gable of `roof_slope`."""
        self._instance_count += 1
        grid_window, dx, dy = self._get_grid_window(x, y, max(half_extents))
        ridge_distance = np.abs(dy if half_extents[0] > half_extents[1] else dx)
        base_height = float(self.compute_terrain_height(x, y))
        is_inside = (np.abs(dx) < half_extents[0]) & (np.abs(dy) < half_extents[1])
        self._update_surface(
            grid_window,
            is_inside,
            base_height + wall_height + roof_slope * (min(half_extents) - ridge_distance),
            label_id,
            color,
        )
        wall_point_count = int(6 * sum(half_extents) * wall_height)
        wall_offsets = self.rng.uniform(-1, 1, (wall_point_count, 2))
        wall_offsets /= np.abs(wall_offsets).max(axis=1, keepdims=True)
        wall_points = np.column_stack(
            [
                wall_offsets * half_extents + (x, y),
                base_height + self.rng.uniform(0.2, wall_height, wall_point_count),
            ]
        )
        self._add_points(wall_points, label_id, (214, 205, 190) if label_id == BUILDING else color)

    def add_tree(self, x: float, y: float, crown_radius: float, tree_height: float) -> None:
        grid_window, dx, dy = self._get_grid_window(x, y, 1.2 * crown_radius)
        radius_scale = (
            1
            + 0.12 * np.sin(5 * np.arctan2(dy, dx) + x)
            + 0.08 * np.sin(3 * np.arctan2(dy, dx) + y)
        )
        crown_profile = np.sqrt(
            np.maximum(0, 1 - (dx**2 + dy**2) / (crown_radius * radius_scale) ** 2)
        )
        crown_height = min(1.2 * crown_radius, 0.6 * tree_height)
        surface_height = (
            self.compute_terrain_height(x, y)
            + tree_height
            - crown_height * (1 - crown_profile)
            - self.rng.exponential(0.12 * crown_height, dx.shape)
        )
        self._instance_count += 1
        is_hit = (crown_profile > 0) & (self.rng.random(dx.shape) < 0.82)
        self._update_surface(
            grid_window, is_hit, surface_height, VEGETATION, (58, self.rng.uniform(88, 116), 48)
        )

    def add_line_segment(
        self,
        label_id: int,
        start_point: Array,
        end_point: Array,
        point_count: int,
        color: Color,
        sag_meters: float = 0,
        max_drop_meters: float = 0,
    ) -> None:
        """Add points along a thin object such as a wire, a pole or a fence.

        The line's midpoint is lowered by `sag_meters`, and each point by a random amount up to
        `max_drop_meters`.
        """
        self._instance_count += 1
        line_parameter = self.rng.random(point_count)
        points = (
            start_point
            + line_parameter[:, None] * (end_point - start_point)
            + self.rng.normal(0, 0.03, (point_count, 3))
        )
        points[:, 2] -= (
            4 * sag_meters * line_parameter * (1 - line_parameter)
            + max_drop_meters * self.rng.random(point_count) ** 2
        )
        self._add_points(points, label_id, color)

    def get_point_above_terrain(self, x: float, y: float, height_meters: float) -> Array:
        return np.array([x, y, self.compute_terrain_height(x, y) + height_meters])

    def build_point_cloud(self) -> tuple[Array, Array, Array, Array]:
        """Return the points, rounded to centimeters, with label ids, instance ids and colors."""
        grid_points = np.stack([self.x, self.y, self.z], axis=-1).reshape(-1, 3)
        point_chunks = [
            (
                grid_points,
                self.label_ids.ravel(),
                self.instance_ids.ravel(),
                self.color.reshape(-1, 3),
            ),
            *self._extra_point_chunks,
        ]
        points, label_ids, instance_ids, colors = (
            np.concatenate(column_chunks) for column_chunks in zip(*point_chunks, strict=True)
        )
        points[:, 2] += self.rng.normal(0, 0.015, len(points))
        colors = (colors + self.rng.normal(0, 5, (len(points), 1))).clip(0, 255).astype(np.uint8)
        is_inside = ((points[:, :2] > 0) & (points[:, :2] < self.size)).all(axis=1)
        return (
            points[is_inside].round(2),
            label_ids[is_inside],
            instance_ids[is_inside],
            colors[is_inside],
        )

    def _get_grid_window(
        self, x: float, y: float, radius_meters: float
    ) -> tuple[tuple[slice, slice], Array, Array]:
        """Return the grid slices within `radius_meters` of (`x`, `y`), and the pulses' offsets."""
        row_slice, column_slice = (
            slice(
                max(0, int((coordinate - radius_meters) / _PULSE_SPACING_METERS) - 1),
                max(0, int((coordinate + radius_meters) / _PULSE_SPACING_METERS) + 2),
            )
            for coordinate in (y, x)
        )
        return (
            (row_slice, column_slice),
            self.x[row_slice, column_slice] - x,
            self.y[row_slice, column_slice] - y,
        )

    def _update_surface(
        self,
        grid_window: tuple[slice, slice],
        pulse_mask: Array,
        surface_height: Array,
        label_id: int,
        color: Color,
    ) -> None:
        """Assign the masked pulses to the current object where `surface_height` is higher."""
        is_hit = pulse_mask & (surface_height > self.z[grid_window])
        self.z[grid_window][is_hit] = surface_height[is_hit]
        self.label_ids[grid_window][is_hit] = label_id
        self.instance_ids[grid_window][is_hit] = self._instance_count
        self.color[grid_window][is_hit] = color

    def _add_points(self, points: Array, label_id: int, color: Color) -> None:
        point_count = len(points)
        self._extra_point_chunks.append(
            (
                points,
                np.full(point_count, label_id, np.uint8),
                np.full(point_count, self._instance_count),
                np.tile(color, (point_count, 1)),
            )
        )


def demo_town(seed: int = 0, size: float = _DISTRICT_SIZE_METERS) -> Scene:
    """Return a synthetic aerial scan of a town district with three simulated models.

    `blurry` displaces class boundaries, so it has many errors and all are near. `patchy` is exact
    except for a few patches of distant errors. `myopic` predicts small objects as the classes of
    larger ones.

    Args:
        seed: The seed of the district's layout and of the simulated errors.
        size: The side of the square district, in meters.

    Returns:
        A point cloud with DALES classes, at about 12 points per square meter.
    """
    rng = np.random.default_rng(seed)
    simulator = AerialScanSimulator(size, rng)
    block_origins = np.arange(-_BLOCK_SIZE_METERS / 2, size, _BLOCK_SIZE_METERS)
    for street_position in block_origins[1:]:
        _add_streets(simulator, street_position)
    for x, y in product(block_origins, block_origins):
        _add_city_block(simulator, x, y)
    points, truth_ids, instance_ids, colors = simulator.build_point_cloud()
    predictions = {
        "blurry": _simulate_boundary_errors(points, truth_ids, rng),
        "patchy": _simulate_patch_errors(points, truth_ids, rng),
        "myopic": _simulate_small_object_errors(points, truth_ids, instance_ids, rng),
    }
    fields = {"rgb": colors}
    for model_name, predicted_ids in predictions.items():
        confidence = np.where(
            predicted_ids == truth_ids,
            rng.beta(14, 1, len(truth_ids)),
            rng.beta(5, 4, len(truth_ids)),
        )
        fields[f"{model_name}.confidence"] = confidence.astype(np.float32)
    district_name = (
        list(DISTRICT_OFFSETS)[seed] if seed < len(DISTRICT_OFFSETS) else f"district-{seed}"
    )
    return Scene(
        points, truth_ids, predictions, "dales", name=f"synthetic-{district_name}", fields=fields
    )


def generate_demo_districts() -> list[Scene]:
    """Return four adjacent districts, which form the tiles of one survey."""
    districts = []
    for seed, (x, y) in enumerate(DISTRICT_OFFSETS.values()):
        district = demo_town(seed)
        shifted_points = district.require_points() + np.array([x, y, 0]) * _DISTRICT_SIZE_METERS
        districts.append(district.replace(points=as_read_only(shifted_points.round(2))))
    return districts


def _add_streets(simulator: AerialScanSimulator, street_position: float) -> None:
    """Add a street along x with a power line, and a street along y, both with vehicles."""
    rng = simulator.rng
    district_size = simulator.size
    simulator.color_ground_rectangle(
        district_size / 2, street_position, district_size / 2, 4.5, _ASPHALT_COLOR
    )
    simulator.color_ground_rectangle(
        street_position, district_size / 2, 4.5, district_size / 2, _ASPHALT_COLOR
    )
    for vehicle_position, axis_step in product(np.arange(6, district_size, 11.0), (1, -1)):
        if (
            rng.random() < 0.5
            and abs(
                (vehicle_position + _BLOCK_SIZE_METERS) % _BLOCK_SIZE_METERS
                - _BLOCK_SIZE_METERS / 2
            )
            > 9
        ):
            label_id, half_extents, vehicle_height = (
                (TRUCK, (4.0, 1.25), 3.2) if rng.random() < 0.2 else (CAR, (2.2, 0.9), 1.2)
            )
            x, y = (vehicle_position, street_position + rng.choice([-2.7, 2.7]))[::axis_step]
            simulator.add_box(
                label_id,
                x,
                y,
                half_extents[::axis_step],
                vehicle_height,
                _VEHICLE_COLORS[rng.integers(len(_VEHICLE_COLORS))],
                0.3 * (label_id == CAR),
            )
    pole_positions = np.arange(-10, district_size + 30, 30.0)
    for x in pole_positions:
        simulator.add_line_segment(
            POLE,
            simulator.get_point_above_terrain(x, street_position + 5.4, 0.2),
            simulator.get_point_above_terrain(x, street_position + 5.4, 11),
            70,
            (110, 84, 60),
        )
        simulator.add_line_segment(
            POLE,
            simulator.get_point_above_terrain(x, street_position + 4.2, 10.5),
            simulator.get_point_above_terrain(x, street_position + 6.6, 10.5),
            20,
            (110, 84, 60),
        )
    for (x0, x1), wire_offset in product(pairwise(pole_positions), (4.3, 5.4, 6.5)):
        simulator.add_line_segment(
            WIRE,
            simulator.get_point_above_terrain(x0, street_position + wire_offset, 10.7),
            simulator.get_point_above_terrain(x1, street_position + wire_offset, 10.7),
            130,
            (50, 50, 50),
            sag_meters=0.8,
        )


def _add_city_block(simulator: AerialScanSimulator, min_x: float, min_y: float) -> None:
    """Add a block of nine lots, each with trees, a large building, or a house with a garden."""
    rng = simulator.rng
    lot_size = (_BLOCK_SIZE_METERS - 15) / 3
    for lot_column, lot_row in product(range(3), range(3)):
        x = min_x + 7.5 + (lot_column + 0.5) * lot_size
        y = min_y + 7.5 + (lot_row + 0.5) * lot_size
        lot_type_sample = rng.random()
        if lot_type_sample < 0.2 or lot_column == lot_row == 1:
            for dx, dy in rng.uniform(-7, 7, (rng.integers(3, 7), 2)):
                simulator.add_tree(x + dx, y + dy, rng.uniform(2.5, 4.8), rng.uniform(8, 16))
        elif lot_type_sample < 0.32:
            simulator.color_ground_rectangle(x, y, 9.5, 9.5, (150, 148, 142))
            simulator.add_box(BUILDING, x, y, (8.5, 7.5), rng.uniform(7, 13), (176, 178, 182))
        else:
            half_extents = (rng.uniform(5, 6.8), rng.uniform(3.6, 4.6))[:: rng.choice([1, -1])]
            roof_color = _ROOF_COLORS[rng.integers(len(_ROOF_COLORS))]
            wall_height = rng.uniform(3, 6)
            simulator.add_box(BUILDING, x, y, half_extents, wall_height, roof_color, roof_slope=0.7)
            simulator.add_box(
                BUILDING,
                x + 2,
                y - 2,
                (half_extents[1] * 0.8, half_extents[0] * 0.8),
                wall_height - 0.5,
                roof_color,
                roof_slope=0.7,
            )
            for dx, dy in rng.choice([-7.2, 7.2], (rng.integers(0, 3), 2)):
                simulator.add_tree(x + dx, y + dy, rng.uniform(1.4, 3), rng.uniform(3, 9))
            fence_corners = [
                simulator.get_point_above_terrain(x + dx * 9.6, y + dy * 9.6, 1.5)
                for dx, dy in ((-1, -1), (1, -1), (1, 1), (-1, 1))
            ]
            for start_point, end_point in pairwise(fence_corners if rng.random() < 0.6 else ()):
                simulator.add_line_segment(
                    FENCE, start_point, end_point, 150, (150, 120, 86), max_drop_meters=1.3
                )


def _simulate_boundary_errors(points: Array, truth_ids: Array, rng: np.random.Generator) -> Array:
    """Return labels that are sampled from the ground truth at slightly displaced positions."""
    point_displacements = 0.55 * np.sin(points[:, [1, 0, 0]] / 2.3 + points[:, [2, 2, 1]] / 1.7)
    shifted_points = points + point_displacements + rng.normal(0, 0.22, points.shape)
    return truth_ids[NeighbourIndex(points).nearest(shifted_points).where]


def _simulate_patch_errors(points: Array, truth_ids: Array, rng: np.random.Generator) -> Array:
    """Return the ground truth with a few round patches relabeled as other classes."""
    predicted_ids = truth_ids.copy()
    point_indices = np.arange(len(truth_ids))
    scene_area = np.ptp(points[:, 0]) * np.ptp(points[:, 1])
    large_patch_specs = (
        (BUILDING, GROUND, 4.5),
        (VEGETATION, BUILDING, 3.5),
        (GROUND, BUILDING, 3.5),
        (BUILDING, VEGETATION, 3),
    )
    small_patch_specs = (
        (GROUND, CAR, 1.5),
        (VEGETATION, POLE, 0.9),
        (VEGETATION, WIRE, 1.2),
        (BUILDING, TRUCK, 1.5),
        (BUILDING, FENCE, 1.5),
    )
    for true_id, predicted_id, patch_radius in (*large_patch_specs, *small_patch_specs):
        class_point_indices = point_indices[truth_ids == true_id]
        x, y, _ = points[class_point_indices].T
        if not len(class_point_indices):
            continue
        for center_index in rng.choice(len(class_point_indices), max(1, round(scene_area / 8000))):
            dx = x - x[center_index]
            dy = y - y[center_index]
            predicted_ids[
                class_point_indices[
                    np.hypot(dx, dy)
                    < patch_radius * (1 + 0.25 * np.sin(3 * np.arctan2(dy, dx) + center_index))
                ]
            ] = predicted_id
    return predicted_ids


def _simulate_small_object_errors(
    points: Array, truth_ids: Array, instance_ids: Array, rng: np.random.Generator
) -> Array:
    """Return the ground truth with random small objects relabeled as other classes."""
    predicted_ids = truth_ids.copy()
    instance_random_values = rng.random(instance_ids.max() + 1)[instance_ids]
    for true_id, predicted_id, error_rate in (
        (TRUCK, CAR, 0.55),
        (FENCE, VEGETATION, 0.4),
        (POLE, VEGETATION, 0.3),
        (CAR, GROUND, 0.12),
    ):
        predicted_ids[(truth_ids == true_id) & (instance_random_values < error_rate)] = predicted_id
    predicted_ids[(truth_ids == WIRE) & (np.sin(points[:, 0] / 4) > 0.8)] = VEGETATION
    predicted_ids[(truth_ids == VEGETATION) & (instance_random_values < 0.03)] = BUILDING
    return predicted_ids
