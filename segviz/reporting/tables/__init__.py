"""Tables of results: their data model, their builders and their output formats."""
