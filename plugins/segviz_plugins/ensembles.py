"""Derived models that combine the predictions of the compared models."""

import numpy as np

from segviz import Array, Case, Ensemble, hookimpl


def predict_majority_class(case: Case) -> Array:
    """Return the class that most models predict for each point. The first model wins a tie."""
    predictions = [case.of(model_name).prediction for model_name in case.models]
    majority_classes = predictions[0].copy()
    has_disagreement = np.zeros(len(majority_classes), bool)
    for prediction in predictions[1:]:
        has_disagreement |= prediction != majority_classes
    disputed_predictions = np.array([prediction[has_disagreement] for prediction in predictions])
    vote_counts = np.zeros(
        disputed_predictions.shape, np.min_scalar_type(len(disputed_predictions))
    )
    for disputed_prediction in disputed_predictions:
        vote_counts += disputed_predictions == disputed_prediction
    vote_counts *= disputed_predictions < len(case.labels)
    majority_classes[has_disagreement] = np.take_along_axis(
        disputed_predictions, vote_counts.argmax(axis=0)[None], 0
    )[0]
    return majority_classes


def predict_oracle_class(case: Case) -> Array:
    """Return the true class where any model is correct, and the majority class elsewhere."""
    oracle_classes = predict_majority_class(case)
    is_labeled = case.truth < len(case.labels)  # unlike `mask`, it includes a tile's halo
    for model_name in case.models:
        is_correct = is_labeled & (case.of(model_name).prediction == case.truth)
        np.copyto(oracle_classes, case.truth, where=is_correct)
    return oracle_classes


@hookimpl
def segviz_ensembles() -> list[Ensemble]:
    return [
        Ensemble(
            "vote",
            predict_majority_class,
            help="The class that most models predict. The first model wins a tie.",
            min_models=2,
            labels_only=True,
        ),
        Ensemble(
            "ceiling",
            predict_oracle_class,
            help="The true class where any model is correct, and the vote elsewhere.",
            min_models=2,
            labels_only=True,
        ),
    ]
