"""Content-addressed disk cache for arrays that are slow to decode or compute."""

from segviz.cache.content_keys import compute_code_key, compute_content_key
from segviz.cache.store import Cache, EntryStore, open_cache

__all__ = ["Cache", "EntryStore", "compute_code_key", "compute_content_key", "open_cache"]
