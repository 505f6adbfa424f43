"""The confusion matrix: how often each true class is predicted as each class."""

from segviz import Array, Assessment, Case, Matrix, Outcome, Total, hookimpl

SCORE_NAMES = ("confusion",)


def compute_statistics(case: Case) -> dict[str, Array]:
    return {"matrix": case.confusion}


def select_confusion_cell(case: Case, matrix_cell: tuple[int, int]) -> Array:
    return (case.truth == matrix_cell[0]) & (case.prediction == matrix_cell[1])


def build_confusion_matrix(total: Total) -> list[Outcome]:
    matrix = Matrix(
        "confusion",
        total["matrix"],
        columns=(*total.labels.names, "No class"),
        row_title="Ground truth",
        column_title="Predicted",
        detail=True,
        select=select_confusion_cell,
    )
    return [matrix]


@hookimpl
def segviz_assessments() -> list[Assessment]:
    return [
        Assessment(
            "confusion",
            compute_statistics,
            build_confusion_matrix,
            pointwise=True,
            tallies_batches=True,
            summarizes_batches=True,
            scores=SCORE_NAMES,
            help=__doc__,
        )
    ]
