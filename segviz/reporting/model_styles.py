"""The color and marker of each model, shared by charts and the window without Matplotlib."""

from segviz.core.labels.colors import get_default_color
from segviz.core.results import Results

_MODEL_COLOR_INDICES = (4, 1, 2, 6, 0, 5, 7, 3, 9)
_DERIVED_MODEL_COLORS = ("#555555", "#aaaaaa")
_MODEL_MARKERS = "osD^vP<>X"


def get_model_color(model_name: str, results: Results) -> str:
    """Return the color of `model_name`. A series has the color of its best checkpoint."""
    derived_models = results.grouping.derived_models
    if model_name in derived_models:
        return _DERIVED_MODEL_COLORS[derived_models.index(model_name) % len(_DERIVED_MODEL_COLORS)]
    model_index = _get_model_index(model_name, results)
    return get_default_color(
        _MODEL_COLOR_INDICES[model_index]
        if model_index < len(_MODEL_COLOR_INDICES)
        else model_index + 1
    )


def get_model_marker(model_name: str, results: Results) -> str:
    """Return a model's Matplotlib marker, which identifies its line in grayscale print."""
    return _MODEL_MARKERS[_get_model_index(model_name, results) % len(_MODEL_MARKERS)]


def _get_model_index(model: str, results: Results) -> int:
    checkpoint_models = [checkpoint.model for checkpoint in results.grouping.series.get(model, ())]
    representative_model = next(
        (model_name for model_name in checkpoint_models if model_name in results.models), model
    )
    return results.models.index(representative_model)
