"""Polygon rings as RFC 7946 requires them: counterclockwise, and split at the antimeridian."""

import numpy as np

from segviz.utils.arrays import Array


def split_at_antimeridian(ring: Array) -> list[Array]:
    """Return the parts of a convex ring, each with longitudes from -180 to 180."""
    closed_ring = np.vstack([ring, ring[:1]])
    closed_ring[:, 0] = np.unwrap(closed_ring[:, 0], period=360)
    if abs(closed_ring[-1, 0] - closed_ring[0, 0]) > 180:  # the ring encloses a pole
        pole_latitude = np.copysign(90, closed_ring[0, 1])
        ring = np.vstack(
            [closed_ring, (closed_ring[-1, 0], pole_latitude), (closed_ring[0, 0], pole_latitude)]
        )
    else:
        ring = closed_ring[:-1]
    if np.abs(ring[:, 0]).max() <= 180:
        return [ring]
    shifted_rings = (np.add(ring, (longitude_shift, 0)) for longitude_shift in (-360, 0, 360))
    clipped_rings = [
        _clip_ring(_clip_ring(shifted_ring, -180), 180) for shifted_ring in shifted_rings
    ]
    return [clipped_ring for clipped_ring in clipped_rings if len(clipped_ring) >= 3]


def _clip_ring(ring: Array, longitude_limit: float) -> Array:
    """Clip a ring to the side of the longitude `longitude_limit` that contains longitude 0."""
    signed_distances = (ring[:, 0] - longitude_limit) * np.sign(longitude_limit)
    clipped_vertices = []
    for end_index in range(len(ring)):
        start_index = end_index - 1
        if signed_distances[start_index] * signed_distances[end_index] < 0:
            crossing_fraction = signed_distances[start_index] / (
                signed_distances[start_index] - signed_distances[end_index]
            )
            clipped_vertices.append(
                (
                    longitude_limit,
                    ring[start_index, 1]
                    + crossing_fraction * (ring[end_index, 1] - ring[start_index, 1]),
                )
            )
        if signed_distances[end_index] <= 0:
            clipped_vertices.append(ring[end_index])
    return np.array(clipped_vertices, float).reshape(-1, 2)


def to_closed_counterclockwise_ring(ring: Array) -> list[list[float]]:
    """Return `ring` closed and in counterclockwise order.

    A CRS with mirrored axes, such as Krovak, reverses the winding order.
    """
    x, y = (ring - ring[0]).T
    if x @ np.roll(y, -1) < y @ np.roll(x, -1):
        ring = ring[::-1]
    return [*ring.tolist(), ring[0].tolist()]
