"""Numba intrinsics that implement the inner loops of neighbor search as vector operations.

Numba would unroll loops this short into scalar code. LLVM splits the vectors to fit any processor.
Arrays consist of rows of LANES float64 values. Points occupy three rows, and boxes six: minima,
then maxima.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANE_COUNT = 16
# A query packet has two more rows after x, y and z.
BEST_DISTANCE_ROW = 3  # the minimum squared distance so far
BEST_INDEX_ROW = 4  # the index of the point at that distance

type Box = tuple[float, float, float, float, float, float]  # minima, then maxima

_INDEX_TYPE = ir.IntType(64)
_VECTOR_TYPE = ir.VectorType(ir.DoubleType(), LANE_COUNT)


class _VectorBuilder:
    """Emits LLVM instructions for vectors of LANES float64 values."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder

    def get_data_pointer(self, array_type: Any, array: Any) -> Any:
        return self.context.make_array(array_type)(self.context, self.builder, array).data

    def get_row_pointer(
        self, array_type: Any, array: Any, first_row: Any, row_offset: int = 0
    ) -> Any:
        """Return a pointer to row `first_row + offset` of a C array with LANES columns."""
        vector_pointer = self.builder.bitcast(
            self.get_data_pointer(array_type, array), _VECTOR_TYPE.as_pointer()
        )
        return self.builder.gep(
            vector_pointer, [self.builder.add(first_row, first_row.type(row_offset))]
        )

    def load_row(self, *row_address: Any) -> Any:
        return self.builder.load(self.get_row_pointer(*row_address), align=8)

    def store_row(self, vector: Any, *row_address: Any) -> None:
        self.builder.store(vector, self.get_row_pointer(*row_address), align=8)

    def broadcast_scalar(self, scalar: Any) -> Any:
        first_lane_vector = self.builder.insert_element(
            _VECTOR_TYPE(None), scalar, ir.IntType(32)(0)
        )
        return self.builder.shuffle_vector(
            first_lane_vector, first_lane_vector, ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
        )

    def select_max(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", a, b), a, b)

    def select_min(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered("<", a, b), a, b)

    def compute_squared_length(self, components: list[Any]) -> Any:
        x, y, z = (self.builder.fmul(component, component) for component in components)
        return self.builder.fadd(self.builder.fadd(x, y), z)

    def compute_squared_distances(self, array_type: Any, array: Any, row: Any, point: Any) -> Any:
        """Return the squared distances from `point` to the points in three rows at `row`."""
        return self.compute_squared_length([
            self.builder.fsub(
                self.load_row(array_type, array, row, axis), self.broadcast_scalar(coordinate)
            )
            for axis, coordinate in enumerate(point)
        ])  # fmt: skip

    def compute_squared_box_distances(
        self, array_type: Any, array: Any, min_row: Any, max_row: Any, box: Any
    ) -> Any:
        """Return the squared distances from `box` to LANES boxes.

        Their minima are in the three rows at `min_row`, and their maxima in those at `max_row`.
        """
        box_limits = [
            self.broadcast_scalar(box_limit)
            for box_limit in cgutils.unpack_tuple(self.builder, box)
        ]
        axis_distances = []
        for axis in range(3):
            distance_below = self.builder.fsub(
                self.load_row(array_type, array, min_row, axis), box_limits[axis + 3]
            )
            distance_above = self.builder.fsub(
                box_limits[axis], self.load_row(array_type, array, max_row, axis)
            )
            axis_distances.append(
                self.select_max(self.select_max(distance_below, distance_above), _VECTOR_TYPE(None))
            )
        return self.compute_squared_length(axis_distances)

    def reduce_lanes(self, operation: str, vector: Any) -> Any:
        """Reduce `vector` to a scalar with the LLVM `operation` "fmin" or "fmax"."""
        signature = ir.FunctionType(ir.DoubleType(), [_VECTOR_TYPE])
        intrinsic_name = f"llvm.vector.reduce.{operation}.v{LANE_COUNT}f64"
        reduce_function = cgutils.get_or_insert_function(
            self.builder.module, signature, intrinsic_name
        )
        return self.builder.call(reduce_function, [vector], fastmath=("nnan", "nsz"))

    def compare_less_than(self, values: Any, limits: Any) -> Any:
        """Return the bit mask of the lanes in which `values` is less than `limits`."""
        is_less = self.builder.fcmp_ordered("<", values, limits)
        return self.builder.zext(self.builder.bitcast(is_less, ir.IntType(LANE_COUNT)), _INDEX_TYPE)

    def load_leaf_points(
        self, points: Any, point_order: Any, first_position: Any, last_position: Any
    ) -> list[tuple[Any, list[Any]]]:
        """Load the index and coordinates of each point of a leaf, padding with its last."""
        builder = self.builder
        leaf_points = []
        for lane in range(LANE_COUNT):
            position = builder.add(first_position, _INDEX_TYPE(lane))
            position = builder.select(
                builder.icmp_signed("<", position, last_position), position, last_position
            )
            point_index = builder.zext(
                builder.load(builder.gep(point_order, [position])), _INDEX_TYPE
            )
            point_pointer = builder.gep(points, [builder.mul(point_index, _INDEX_TYPE(3))])
            leaf_points.append(
                (
                    point_index,
                    [
                        builder.load(builder.gep(point_pointer, [_INDEX_TYPE(axis)]))
                        for axis in range(3)
                    ],
                )
            )
        return leaf_points


@intrinsic  # type: ignore[untyped-decorator]
def update_nearest_points(
    typing_context: Any,
    query_packet: Any,
    points: Any,
    point_order: Any,
    first_position: Any,
    last_position: Any,
    min_squared_distance: Any,
) -> Any:
    """Update each query of `query_packet` for which a point of the leaf is a new nearest neighbor.

    Only squared distances above `min_squared_distance` count.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_builder = _VectorBuilder(context, builder)
        packet_address = query_packet, arguments[0], _INDEX_TYPE(0)
        data_pointers = (
            vector_builder.get_data_pointer(points, arguments[1]),
            vector_builder.get_data_pointer(point_order, arguments[2]),
        )
        best_distances = vector_builder.load_row(*packet_address, BEST_DISTANCE_ROW)
        best_indices = vector_builder.load_row(*packet_address, BEST_INDEX_ROW)
        for point_index, point in vector_builder.load_leaf_points(*data_pointers, *arguments[3:5]):
            squared_distances = vector_builder.compute_squared_distances(*packet_address, point)
            exceeds_minimum = builder.fcmp_ordered(
                ">", squared_distances, vector_builder.broadcast_scalar(arguments[5])
            )
            is_nearer = builder.and_(
                exceeds_minimum, builder.fcmp_ordered("<", squared_distances, best_distances)
            )
            best_distances = builder.select(is_nearer, squared_distances, best_distances)
            index_vector = vector_builder.broadcast_scalar(
                builder.sitofp(point_index, ir.DoubleType())
            )
            best_indices = builder.select(is_nearer, index_vector, best_indices)
        vector_builder.store_row(best_distances, *packet_address, BEST_DISTANCE_ROW)
        vector_builder.store_row(best_indices, *packet_address, BEST_INDEX_ROW)

    return types.void(
        query_packet, points, point_order, types.int64, types.int64, types.float64
    ), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def store_box_distances(
    typing_context: Any, query_packet: Any, box: Any, box_distances: Any, row: Any, min_row: Any
) -> Any:
    """Store the queries' squared distances to `box` in `box_distances[row]`.

    `box_distances[min_row]` is updated to the running minimum.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_builder = _VectorBuilder(context, builder)
        queries, box_limits, output_array, row_index, min_row_index = arguments
        squared_distances = vector_builder.compute_squared_box_distances(
            query_packet, queries, _INDEX_TYPE(0), _INDEX_TYPE(0), box_limits
        )
        vector_builder.store_row(squared_distances, box_distances, output_array, row_index)
        vector_builder.store_row(
            vector_builder.select_min(
                squared_distances,
                vector_builder.load_row(box_distances, output_array, min_row_index),
            ),
            box_distances,
            output_array,
            min_row_index,
        )

    return types.void(query_packet, box, box_distances, types.int64, types.int64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def compare_less_than(
    typing_context: Any, lane_array: Any, row: Any, other_lane_array: Any, other_row: Any
) -> Any:
    """Return the bit mask of the lanes in which `lane_array[row] < other_rows[other_row]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_builder = _VectorBuilder(context, builder)
        lane_values = vector_builder.load_row(lane_array, *arguments[:2])
        return vector_builder.compare_less_than(
            lane_values, vector_builder.load_row(other_lane_array, *arguments[2:])
        )

    return types.int64(lane_array, types.int64, other_lane_array, types.int64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def compute_row_max(typing_context: Any, lane_array: Any, row: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_builder = _VectorBuilder(context, builder)
        return vector_builder.reduce_lanes("fmax", vector_builder.load_row(lane_array, *arguments))

    return types.float64(lane_array, types.int64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def find_points_in_radius(
    typing_context: Any, point_array: Any, first_row: Any, point: Any, squared_distance_limit: Any
) -> Any:
    """Return the bit mask of points whose squared distance to `point` is below the limit.

    The points are in the three rows at `first_row`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_builder = _VectorBuilder(context, builder)
        array_value, row_index, xyz, limit_value = arguments
        squared_distances = vector_builder.compute_squared_distances(
            point_array, array_value, row_index, cgutils.unpack_tuple(builder, xyz)
        )
        return vector_builder.compare_less_than(
            squared_distances, vector_builder.broadcast_scalar(limit_value)
        )

    return types.int64(point_array, types.int64, point, types.float64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def find_boxes_in_radius(
    typing_context: Any,
    box_array: Any,
    first_row: Any,
    max_row_offset: Any,
    box: Any,
    squared_distance_limit: Any,
) -> Any:
    """Return the bit mask of boxes whose squared distance to `box` is below the limit.

    Their minima start at `first_row`, and their maxima `max_row_offset` rows later: 3 for boxes, or
    0 for points.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_builder = _VectorBuilder(context, builder)
        array_value, row_index, row_offset, box_limits, limit_value = arguments
        squared_distances = vector_builder.compute_squared_box_distances(
            box_array, array_value, row_index, builder.add(row_index, row_offset), box_limits
        )
        return vector_builder.compare_less_than(
            squared_distances, vector_builder.broadcast_scalar(limit_value)
        )

    return types.int64(box_array, types.int64, types.int64, box, types.float64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def compute_enclosing_box(
    typing_context: Any, box_array: Any, first_row: Any, max_row_offset: Any
) -> Any:
    """Return the bounding box of LANES boxes or points, stored as for `find_boxes_in_radius`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_builder = _VectorBuilder(context, builder)
        array_value, row_index, row_offset = arguments
        box_limits = [
            vector_builder.reduce_lanes(
                operation, vector_builder.load_row(box_array, array_value, start_row, axis)
            )
            for operation, start_row in (
                ("fmin", row_index),
                ("fmax", builder.add(row_index, row_offset)),
            )
            for axis in range(3)
        ]
        return context.make_tuple(builder, signature.return_type, box_limits)

    return types.UniTuple(types.float64, 6)(box_array, types.int64, types.int64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_element(typing_context: Any, array: Any, flat_index: Any) -> Any:
    """Prefetch `array.flat[position]` into the CPU cache. `flat_index` may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data_pointer = _VectorBuilder(context, builder).get_data_pointer(array, arguments[0])
        address = builder.bitcast(builder.gep(data_pointer, [arguments[1]]), cgutils.voidptr_t)
        flag_type = ir.IntType(32)
        function_type = ir.FunctionType(
            ir.VoidType(), [address.type, flag_type, flag_type, flag_type]
        )
        prefetch_function = cgutils.get_or_insert_function(
            builder.module, function_type, "llvm.prefetch.p0"
        )
        # The flags select a read access, maximum temporal locality and the data cache.
        builder.call(prefetch_function, [address, flag_type(0), flag_type(3), flag_type(1)])

    return types.void(array, types.int64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def compute_leaf_box(
    typing_context: Any, points: Any, point_order: Any, first_position: Any, last_position: Any
) -> Any:
    """Return the bounding box of the leaf at `first_position` in `point_order`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_builder = _VectorBuilder(context, builder)
        data_pointers = (
            vector_builder.get_data_pointer(points, arguments[0]),
            vector_builder.get_data_pointer(point_order, arguments[1]),
        )
        point_vectors = []
        for _, point in vector_builder.load_leaf_points(*data_pointers, *arguments[2:]):
            point_vector = ir.VectorType(ir.DoubleType(), 3)(None)
            for axis, coordinate in enumerate(point):
                point_vector = builder.insert_element(point_vector, coordinate, _INDEX_TYPE(axis))
            point_vectors.append(point_vector)
        corners = (
            reduce(vector_builder.select_min, point_vectors),
            reduce(vector_builder.select_max, point_vectors),
        )
        box_limits = [
            builder.extract_element(corner, _INDEX_TYPE(axis))
            for corner in corners
            for axis in range(3)
        ]
        return context.make_tuple(builder, signature.return_type, box_limits)

    return types.UniTuple(types.float64, 6)(
        points, point_order, types.int64, types.int64
    ), generate_code
