"""The viewer's dialogs. Opening one returns immediately, except for Qt's standard dialogs."""
