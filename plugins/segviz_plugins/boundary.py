"""Boundary points are within a radius of a point of another true class."""

from segviz import Array, Case, Option, Subset, hookimpl

RADIUS_OPTION = Option(
    "radius",
    0.5,
    "The maximum distance to a point of another class, in meters",
    minimum=0,
    owner="boundary",
)


def select_boundary_points(case: Case) -> Array:
    return case.near_another_class(case.options["radius"])


@hookimpl
def segviz_subsets() -> list[Subset]:
    subset = Subset(
        "boundary",
        select_boundary_points,
        title="Boundary points",
        help=__doc__,
        needs=["points"],
        default=False,
        options=[RADIUS_OPTION],
        reach=lambda options: options["radius"],
    )
    return [subset]
