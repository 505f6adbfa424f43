"""Utilities that every package uses: errors, arrays, file access, threads and progress."""
