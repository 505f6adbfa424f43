"""Statistical comparison of models: confidence intervals, significance and ranking inversions."""
