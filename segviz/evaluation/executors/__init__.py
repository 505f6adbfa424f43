"""How a run is carried out: workers, kept tallies and tile edges."""
