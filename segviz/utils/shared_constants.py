"""Reserved names and other constants that several packages share."""

from typing import Literal, get_args

TRUTH = "truth"  # identifies the ground truth wherever a model name is accepted
ALL_POINTS_SUBSET = "all"  # the subset of all labeled points
SURVEY_SCENE_NAME = "*"  # identifies all tiles wherever a scene name is accepted
TILING_RECORD_NAME = ".cut.json"  # `segviz cut` writes it next to its tile directories

# The kinds of a model's (N, C) class scores.
# probabilities: each row sums to 1. logits: softmax applies, which covers log-probabilities.
# weights: non-negative, and divided by the row sum. none: only the argmax is used.
ScoreKind = Literal["probabilities", "logits", "weights", "none"]
SCORE_KINDS: tuple[ScoreKind, ...] = get_args(ScoreKind)
