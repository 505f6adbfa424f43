"""The Scores dock: tabs of tables, charts and error regions."""
