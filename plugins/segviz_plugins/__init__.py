"""The built-in plugins. They use only the public API, as a third-party plugin would."""
