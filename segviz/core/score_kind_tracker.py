"""Keeps the kind of each model's class scores constant over scenes that are built in memory."""

from dataclasses import replace

from segviz.core.scene import Scene, format_score_kind_warning
from segviz.core.source_details import SourceDetails
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.shared_constants import ScoreKind


class ScoreKindTracker:
    """Records each model's score kind from the first scene in which it predicts anything."""

    def __init__(self) -> None:
        self._kind_by_model: dict[str, ScoreKind] = {}

    def apply_score_kinds(self, scene: Scene) -> Scene:
        """Return `scene` with the recorded kinds, or raise if its class scores contradict them."""
        for model_name, details in scene.details.items():
            with prefix_errors(scene.name):
                updated_details = self._apply_score_kind(model_name, details)
            if updated_details is not details:
                scene = scene.replace(details={**scene.details, model_name: updated_details})
            if details.softmax_probabilities and updated_details.probabilities:
                obsolete_warning = format_score_kind_warning(model_name)
                scene = scene.replace(
                    warnings=tuple(
                        warning for warning in scene.warnings if warning != obsolete_warning
                    )
                )
        return scene

    def merge_kinds(self, other: ScoreKindTracker) -> None:
        """Add the kinds that `other` recorded, or raise an error if they are incompatible."""
        for model_name, score_kind in other._kind_by_model.items():
            _validate_kind_compatibility(
                model_name, self._kind_by_model.get(model_name, score_kind), score_kind
            )
        self._kind_by_model = other._kind_by_model | self._kind_by_model

    def _apply_score_kind(self, model_name: str, details: SourceDetails) -> SourceDetails:
        """Return `details` under the model's recorded kind, recording it if it is the first."""
        score_kind = details.score_kind
        expected_kind = (
            self._kind_by_model.setdefault(model_name, score_kind)
            if score_kind
            else self._kind_by_model.get(model_name)
        )
        if expected_kind == "none":
            return replace(details, probabilities=None, softmax_probabilities=None)
        if expected_kind == "logits" and details.softmax_probabilities:
            probabilities = details.softmax_probabilities
            return SourceDetails(
                details.ranked_classes, details.masks, probabilities, expected_kind
            )
        if expected_kind and score_kind:
            _validate_kind_compatibility(model_name, expected_kind, score_kind)
        return details


def _validate_kind_compatibility(
    model_name: str, expected_kind: ScoreKind, score_kind: ScoreKind
) -> None:
    """Raise an error if the two kinds are normalized differently.

    Probabilities and weights are compatible, because both are divided by the row sum.
    """
    if score_kind != expected_kind and {score_kind, expected_kind} != {"probabilities", "weights"}:
        display_name_by_kind = {"none": "of an unknown kind"}
        raise SegvizError(
            f"the class scores of {model_name} are "
            f"{display_name_by_kind.get(score_kind, score_kind)}, but are "
            f"{display_name_by_kind.get(expected_kind, expected_kind)} in earlier scenes; pass "
            f"the same "
            "kind to every Scene, and declare it with class_scores="
        )
