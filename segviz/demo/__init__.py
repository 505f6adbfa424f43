"""Synthetic demo scenes with simulated models. They contain no measured data or network output."""
