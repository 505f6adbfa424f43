"""The panels in the left and right docks."""
