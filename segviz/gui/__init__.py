"""The desktop viewer: widgets that edit a Project and a View. No other package imports Qt."""
