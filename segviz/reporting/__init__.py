"""Export of tables, charts, figures, the HTML report and labeled point clouds.

These modules depend on the kinds of results, never on a metric's name.
"""
