"""The viewer's models and controllers, which hold its state and run its background jobs."""
