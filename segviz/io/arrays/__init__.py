"""Array formats that training code saves: .npy, .npz, a directory of .npy files, and JSON."""

from segviz.io.arrays import json_arrays, npy, npz
from segviz.io.reader_declaration import list_path_as_cache_input
from segviz.plugin.extension_types import Reader, Writer

_PICKLE_SUFFIXES = (".pth", ".pt", ".pkl")

EXTENSIONS = [
    Reader("npy", (".npy",), npy.read_npy, open_stream=npy.NpyStream),
    Reader(
        "npz",
        (".npz",),
        npz.read_npz,
        has_independent_arrays=True,
        list_cache_inputs=npz.list_cache_inputs,
    ),
    Reader("pickle", _PICKLE_SUFFIXES, npy.reject_pickle, generic_suffixes=_PICKLE_SUFFIXES),
    Reader(
        "json",
        (".json",),
        json_arrays.read_json,
        generic_suffixes=(".json",),
        has_independent_arrays=True,
        list_cache_inputs=list_path_as_cache_input,
    ),
    Reader(
        "arrays",
        (),
        npy.read_npy_directory,
        recognise=lambda path: any(path.glob("coord.npy")),
        is_folder=True,
        has_independent_arrays=True,
        list_sidecar_patterns=lambda path: ["*.npy"],
    ),
    Writer("npy", npy.write_npy_correction, suffixes=(".npy",), write_labels=npy.write_labels),
    Writer("npz", npz.write_correction),
    Writer("arrays", npy.write_directory_correction),
]
