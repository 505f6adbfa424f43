"""The declaration and parsing of every option, and the project file."""
