"""Infers what a field holds from its name. Patterns match whole names, never substrings."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from segviz.core.input_manifest import ResolutionBasis
from segviz.plugin.io_types import RGB
from segviz.plugin.layout_types import InputRole
from segviz.utils.delimited_tables import normalize_column_header
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import ScoreKind
from segviz.utils.text_formatting import format_list

PALETTE_NAMES = ("colors", "hsv", "grey")  # pseudo-fields that select how colors are decoded
_NAME_CACHE_SIZE = 1024  # all files of a source have the same field names


class FieldNameRule(NamedTuple):
    """A pattern for normalized field names, and the Manifest's reason for a match."""

    pattern: re.Pattern[str]
    reason: str


_LABEL_WORDS_PATTERN = r"(sem(antic)?|seg(ment(ation)?)?)?(class(es|ification)?|labels?)?(ids?)?"
_PREDICTION_RULE = FieldNameRule(
    re.compile(rf"y?{_LABEL_WORDS_PATTERN}pred(s|ictions?|icted)?{_LABEL_WORDS_PATTERN}"),
    "the name indicates a prediction",
)
_SCORES_RULE = FieldNameRule(
    re.compile(r"(pred|seg)?(logits|probs|probas?|probabilities)|argmax"),
    "the field holds class scores",
)
_TRUTH_RULE = FieldNameRule(
    re.compile(
        rf"{_LABEL_WORDS_PATTERN}(gt|(ground)?truth){_LABEL_WORDS_PATTERN}|ytrue|true(labels?|class)"
    ),
    "the name indicates ground truth",
)
_LABEL_RULE = FieldNameRule(
    re.compile(
        r"classification|labels?|class|semclass|semantic(labels?)?|segment\d*|ptssemanticmask"
    ),
    "the name indicates labels",
)
_INSTANCE_RULE = FieldNameRule(
    re.compile(r"instances?\d*|instanceid|insclass|ptsinstancemask"),
    "the name indicates instance ids",
)
_RULES_BY_ROLE: dict[InputRole, tuple[FieldNameRule, ...]] = {  # highest priority first
    "truth": (_TRUTH_RULE, _LABEL_RULE),
    "prediction": (_PREDICTION_RULE, _SCORES_RULE, _LABEL_RULE),
    "instances": (_INSTANCE_RULE, _PREDICTION_RULE, _LABEL_RULE),
    "points": (),
}
# Sensor measurements and diagnostics of a prediction, which are never labels.
_NON_LABEL_PATTERN = re.compile(
    r"rgb|alpha|n[xyz]|normal.*|curvature|intensity|reflectance|ring|nir|.*time.*|id|index|"
    r"unnamed.*|.*return.*|scan.*|pointsourceid|edgeofflightline|synthetic|keypoint|withheld|"
    r"overlap|wave.*|[xyz]t|.*(correct|error|wrong|conf|score|entropy|inst|offset).*"
)
_VECTOR_ATTRIBUTE_PATTERN = re.compile(
    r"(vertex|point)?(rgba?|colou?rs?|normals?|xyz|coords?|points|positions?|offsets?|uvs?)"
)
_SCORE_KIND_BY_WORD: dict[str, ScoreKind] = {
    **dict.fromkeys(("logit", "logits"), "logits"),
    **dict.fromkeys(
        ("prob", "probs", "proba", "probas", "probability", "probabilities", "softmax"),
        "probabilities",
    ),
    **dict.fromkeys(("votes", "counts", "sigmoid"), "weights"),
}


class NoLabelsError(SegvizError):
    """Raised if a file has no labels. The viewer can still display such a file."""


class RankedField(NamedTuple):
    """A file's best label field. The one with the lowest `rank` is used for the whole source."""

    rank: int
    name: str
    basis: ResolutionBasis
    reason: str


@lru_cache(maxsize=_NAME_CACHE_SIZE)
def normalize_field_name(field_name: str) -> str:
    """Return `field_name` in the form that patterns match, without a `scalar_` or `face_` prefix.

    Of a nested name such as `scan/label`, only the last component is kept.
    """
    return normalize_column_header(re.sub(r"(?i)^(.*/)?(scalar_|face_)*", "", field_name))


def select_label_field(field_names: Sequence[str], role: InputRole) -> RankedField:
    """Return the field that holds the label ids, or `rgb` if only colors can encode them."""
    name_rules = _RULES_BY_ROLE[role]
    for rank, rule in enumerate(name_rules):
        matching_fields = [
            field_name
            for field_name in field_names
            if rule.pattern.fullmatch(normalize_field_name(field_name))
        ]
        if len(matching_fields) > 1:
            raise SegvizError(
                f"has several possible label fields ({format_list(matching_fields)}); "
                f"select one with PATH:FIELD. Its fields are {format_list(field_names, 60)}"
            )
        if matching_fields:
            return RankedField(rank, matching_fields[0], ResolutionBasis.NAME, rule.reason)
    if RGB in field_names:
        return RankedField(
            len(name_rules), RGB, ResolutionBasis.CONTENT, "only the colors can encode the classes"
        )
    raise build_no_labels_error(field_names)


def build_no_labels_error(field_names: Sequence[str], cause: str = "") -> NoLabelsError:
    """Return the error for a file with no label field. `cause` is an optional extra clause."""
    return NoLabelsError(
        t"has no label field{cause}; select one with PATH:FIELD. Its fields are "
        t"{format_list(field_names, 60)}"
    )


def find_matching_fields(field_names: Sequence[str], requested_name: str) -> list[str]:
    """Return the fields that `requested_name` can refer to. An exact match takes precedence."""
    if requested_name in field_names:
        return [requested_name]
    if requested_name in PALETTE_NAMES and RGB in field_names:
        return [RGB]
    return [
        field_name
        for field_name in field_names
        if normalize_field_name(field_name)
        in (normalize_field_name(requested_name), f"column{requested_name}")
    ]


def resolve_field_name(field_names: Sequence[str], requested_name: str) -> str:
    """Return the field that `requested_name` refers to. Raise unless there is exactly one."""
    matching_fields = find_matching_fields(field_names, requested_name)
    if len(matching_fields) != 1:
        raise SegvizError(
            f"has no field {requested_name!r}; its fields are {format_list(field_names, 60)}"
        )
    return matching_fields[0]


def find_instance_fields(field_names: Sequence[str]) -> list[str]:
    return [
        field_name
        for field_name in field_names
        if _INSTANCE_RULE.pattern.fullmatch(normalize_field_name(field_name))
    ]


def is_prediction_field(field_name: str) -> bool:
    return any(
        rule.pattern.fullmatch(normalize_field_name(field_name))
        for rule in (_PREDICTION_RULE, _SCORES_RULE)
    )


def is_score_field(field_name: str) -> bool:
    return bool(_SCORES_RULE.pattern.fullmatch(normalize_field_name(field_name)))


def parse_score_kind_from_name(field_name: str) -> ScoreKind | None:
    """Return the kind of class scores that a field's name declares, as `seg_logits` does."""
    if normalize_field_name(field_name) in ("logprobs", "logprobabilities", "logsoftmax"):
        return "logits"
    name_words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", field_name.rpartition("/")[2])
    normalized_words = [re.sub("^(pred|seg)", "", word.lower()) for word in name_words]
    score_kinds = {
        _SCORE_KIND_BY_WORD[normalized_word]
        for normalized_word in normalized_words
        if normalized_word in _SCORE_KIND_BY_WORD
    }
    return score_kinds.pop() if len(score_kinds) == 1 else None


def is_vector_attribute(field_name: str) -> bool:
    """Return whether a field with several values per point is named as colors or geometry."""
    return bool(_VECTOR_ATTRIBUTE_PATTERN.fullmatch(normalize_field_name(field_name)))


def find_class_fields(field_names: Sequence[str], class_name: str) -> list[str]:
    """Return the fields that are named after a class, as `ground` and `prob_ground` are."""
    pattern = rf"(prob(a|ability)?|logit)?{re.escape(normalize_column_header(class_name))}"
    return [
        field_name
        for field_name in field_names
        if re.fullmatch(pattern, normalize_field_name(field_name))
    ]


def find_instance_score_fields(field_names: Sequence[str]) -> list[str]:
    return [
        field_name
        for field_name in field_names
        if re.fullmatch(r"inst(ance)?(scores?|conf(idence)?)", normalize_field_name(field_name))
    ]


def may_be_prediction_field(field_name: str) -> bool:
    """Return whether `field_name` indicates neither ground truth nor a non-label attribute."""
    normalized_name = normalize_field_name(field_name)
    return not (
        _NON_LABEL_PATTERN.fullmatch(normalized_name)
        or _TRUTH_RULE.pattern.fullmatch(normalized_name)
    )
