"""The `segviz render` arguments of each reference image, relative to a release's directory."""

SIZE_OPTION = "--size 720x480"
RENDER_ARGUMENTS = {
    "class": "pinned.toml --scene northeast --color-by class --view top",
    "error": "pinned.toml --scene northeast --color-by error --no-shading",
    "distance": "pinned.toml --scene southwest --color-by distance --view oblique --dark",
    "survey": "pinned.toml --survey",
    "saved-view": "window.toml",
    "mesh": "{demo}/room/segviz.toml --color-by class",
}
