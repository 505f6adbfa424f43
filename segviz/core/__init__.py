"""The core data types (Scene, LabelSet, Manifest and Results), and input validation."""
