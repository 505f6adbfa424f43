"""The scoring rules of public benchmarks, as their reference evaluators apply them."""

from segviz import Benchmark, hookimpl

_SCANNET_RULES = {"ap": {"smallest": 100}}

BENCHMARKS = [
    Benchmark(
        "semantickitti",
        "semantickitti",
        title="SemanticKITTI",
        metrics=("accuracy", "iou", "panoptic"),
        absent_classes="zero",
        rules={"accuracy": {"unpredicted": "left-out"}, "panoptic": {"segments": "ids"}},
    ),
    Benchmark(
        "nuscenes",
        "nuscenes",
        title="nuScenes",
        metrics=("iou", "panoptic"),
        rules={"panoptic": {"segments": "ids", "absent_as_zero": True}},
    ),
    Benchmark(
        "kitti360",
        "kitti360",
        title="KITTI-360",
        metrics=("iou",),
        rules={"iou": {"truncate": True}},
        weight_field="confidence",
    ),
    Benchmark("scannet", "scannet20", title="ScanNet", metrics=("iou", "ap"), rules=_SCANNET_RULES),
    Benchmark(
        "scannet200", "scannet200", title="ScanNet200", metrics=("iou", "ap"), rules=_SCANNET_RULES
    ),
    Benchmark("scannetpp", "scannetpp", title="ScanNet++", metrics=("top-k",)),
    Benchmark("s3dis", "s3dis", title="S3DIS", metrics=("accuracy", "iou"), absent_classes="zero"),
    Benchmark("shapenetpart", "shapenetpart", title="ShapeNetPart", metrics=("shape-parts",)),
]


@hookimpl
def segviz_benchmarks() -> list[Benchmark]:
    return BENCHMARKS
