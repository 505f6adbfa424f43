"""Loading of scenes from files. A file that is inconsistent with the Manifest is an error."""
