"""Loads plugins and indexes their extensions. A plugin that fails does not affect the others."""

import ast
import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pluggy

from segviz.config.scoring_settings import OptionValue
from segviz.plugin import hooks
from segviz.plugin.extension_types import (
    Assessment,
    Benchmark,
    Ensemble,
    Extension,
    Layer,
    Layout,
    Option,
    Quantity,
    Reader,
    Subset,
    Writer,
)
from segviz.utils.errors import (
    PluginError,
    SegvizError,
    format_error_location,
    format_exception_message,
    prefix_errors,
)
from segviz.utils.filesystem import PathLike, read_text
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.source_code_hashing import hash_source_files
from segviz.utils.text_formatting import format_list

BUILTIN_ORIGIN = "built in"
_BUILTIN_MODULE_NAMES = (
    "segviz_plugins.layers",
    "segviz_plugins.accuracy",
    "segviz_plugins.iou",
    "segviz_plugins.distance",
    "segviz_plugins.hard_points",
    "segviz_plugins.confusion",
    "segviz_plugins.calibration",
    "segviz_plugins.instances",
    "segviz_plugins.panoptic",
    "segviz_plugins.average_precision",
    "segviz_plugins.top_k",
    "segviz_plugins.shape_parts",
    "segviz_plugins.missed_distance",
    "segviz_plugins.tau_sensitivity",
    "segviz_plugins.boundary",
    "segviz_plugins.error_kinds",
    "segviz_plugins.quantities",
    "segviz_plugins.ensembles",
    "segviz_plugins.benchmarks",
    "segviz.io",
    "segviz.datasets.layouts",
)
_EXTENSION_TYPE_BY_HOOK: dict[str, type[Extension]] = {
    "segviz_assessments": Assessment,
    "segviz_subsets": Subset,
    "segviz_layers": Layer,
    "segviz_quantities": Quantity,
    "segviz_ensembles": Ensemble,
    "segviz_benchmarks": Benchmark,
    "segviz_readers": Reader,
    "segviz_writers": Writer,
    "segviz_layouts": Layout,
}


class PluginFile(NamedTuple):
    """A plugin's path and source code, so that a worker on another machine can load it."""

    path: str
    source_code: str

    def load_module(self) -> ModuleType:
        module = ModuleType(f"segviz_plugin_{_hash_text(repr(self))}")
        module.__file__ = self.path
        sys.modules[module.__name__] = module  # dataclasses look up their module in sys.modules
        exec(compile(self.source_code, self.path, "exec"), vars(module))
        return module


class LoadedPlugin(NamedTuple):
    """The extensions and load errors of one plugin."""

    name: str
    origin: str
    extensions: list[Extension]
    load_errors: list[str]
    is_requested: bool  # the user specified it, so a load error is a failure of the run
    source: object


class Registry:
    """The extensions of the built-in and installed plugins, and of `extra_plugins`.

    Each of `extra_plugins` is a PluginFile, a module or a single extension.
    """

    def __init__(self, extra_plugins: Iterable[object] = ()) -> None:
        self._extra_plugins = tuple(extra_plugins)
        self.plugins: list[LoadedPlugin] = []
        self._extensions_by_type: dict[type[Extension], dict[str, Any]] = {
            extension_type: {} for extension_type in _EXTENSION_TYPE_BY_HOOK.values()
        }
        for module_name in _BUILTIN_MODULE_NAMES:
            self._register_plugin(
                module_name.rpartition(".")[2], BUILTIN_ORIGIN, partial(import_module, module_name)
            )
        for entry_point in metadata.entry_points(group=hooks.PROJECT_NAME):
            package_description = (
                f"{entry_point.dist.name} {entry_point.dist.version}"
                if entry_point.dist
                else entry_point.value
            )
            self._register_plugin(entry_point.name, package_description, entry_point.load)
        for extra_plugin in self._extra_plugins:
            if isinstance(extra_plugin, PluginFile):
                self._register_plugin(
                    Path(extra_plugin.path).name,
                    extra_plugin.path,
                    extra_plugin.load_module,
                    is_requested=True,
                )
            # An installed plugin, or one that is listed twice, is already registered.
            elif all(extra_plugin is not plugin.source for plugin in self.plugins):
                plugin_name = getattr(
                    extra_plugin,
                    "__name__",
                    getattr(extra_plugin, "name", type(extra_plugin).__name__),
                )
                self._register_plugin(
                    plugin_name,
                    "passed in",
                    lambda: extra_plugin,  # noqa: B023 (called at once)
                    is_requested=True,
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_registry, (self._extra_plugins,)

    def get_extensions[T: Extension](self, extension_type: type[T]) -> dict[str, T]:
        """Return the extensions of one type by name, in registration order."""
        return self._extensions_by_type[extension_type]

    def find_extension[T: Extension](self, extension_type: type[T], extension_name: str) -> T:
        """Return an extension by name, ignoring case and `_` for `-`, or raise SegvizError."""
        extensions_by_name = self.get_extensions(extension_type)
        for candidate_name in (extension_name, extension_name.lower().replace("_", "-")):
            if candidate_name in extensions_by_name:
                return extensions_by_name[candidate_name]
        load_error_text = "".join(f"; {load_error}" for load_error in self.list_load_errors())
        raise SegvizError(
            f"there is no {extension_type.kind} {extension_name!r}; choose from "
            f"{format_list(extensions_by_name)}{load_error_text}"
        )

    def is_builtin(self, extension: Extension) -> bool:
        return self._find_origin(extension) == BUILTIN_ORIGIN

    def is_third_party(self, extension: object) -> bool:
        """Return whether `extension` comes from a plugin that is not built in.

        One that segviz creates from a project's settings is neither built in nor third-party.
        """
        return self._find_origin(extension) not in (None, BUILTIN_ORIGIN)

    def list_load_errors(self, is_requested: bool | None = None) -> list[str]:
        """Return the load errors of all plugins, or of those that match `is_requested`."""
        return [
            f"plugin {plugin.name}: {load_error}"
            for plugin in self.plugins
            for load_error in plugin.load_errors
            if is_requested in (None, plugin.is_requested)
        ]

    def get_options(self) -> dict[tuple[str, str], Option]:
        """Return every declared option, keyed by its owner's name and its own name."""
        extensions = (extension for plugin in self.plugins for extension in plugin.extensions)
        return {
            (extension.get_option_owner(option), option.name): option
            for extension in extensions
            for option in extension.options
        }

    def validate_options(self, user_options: Mapping[str, Mapping[str, OptionValue]]) -> None:
        """Raise SegvizError for an undeclared option, or a value that is not allowed."""
        declared_options = self.get_options()
        for owner_name, option_values in user_options.items():
            for option_name, option_value in option_values.items():
                if (owner_name, option_name) not in declared_options:
                    option_names_text = format_list(
                        ".".join(option_key) for option_key in declared_options
                    )
                    raise SegvizError(
                        f"there is no option {owner_name}.{option_name}; the options are "
                        f"{option_names_text}"
                    )
                with prefix_errors(owner_name):
                    declared_options[owner_name, option_name].parse(option_value)

    def hash_third_party_code(self) -> str:
        """Return a digest that changes with the code of any plugin that is not built in."""
        plugin_sources = [
            plugin.source for plugin in self.plugins if plugin.origin != BUILTIN_ORIGIN
        ]
        return _hash_text("".join(map(_hash_plugin_code, plugin_sources)))

    def _find_origin(self, extension: object) -> str | None:
        """Return the origin of the plugin that registered `extension`, or None if none did."""
        for plugin in self.plugins:
            if any(extension is registered_extension for registered_extension in plugin.extensions):
                return plugin.origin
        return None

    def _register_plugin(
        self,
        plugin_name: str,
        origin: str,
        load_source: Callable[[], object],
        is_requested: bool = False,
    ) -> None:
        """Load a plugin and index its extensions. Errors are recorded, not raised."""
        extensions: list[Extension] = []
        load_errors: list[str] = []
        plugin_source = None
        try:
            plugin_source = load_source()
            for extension in _collect_extensions(plugin_source, load_errors):
                extensions_by_name = next(
                    self._extensions_by_type[extension_type]
                    for extension_type in self._extensions_by_type
                    if isinstance(extension, extension_type)
                )
                if extension.name in extensions_by_name or (
                    isinstance(extension, Subset) and extension.name == ALL_POINTS_SUBSET
                ):
                    owner_names = (
                        plugin.name
                        for plugin in self.plugins
                        if extensions_by_name.get(extension.name) in plugin.extensions
                    )
                    load_errors.append(
                        f"{extension} reuses a name from {next(owner_names, plugin_name)}; skipped"
                    )
                else:
                    extensions_by_name[extension.name] = extension
                    extensions.append(extension)
        except (Exception, SystemExit) as error:
            error_location = format_error_location(error) if is_requested else ""
            load_errors.append(
                f"could not be loaded: {format_exception_message(error)}{error_location}"
            )
        if not extensions and not load_errors:
            load_errors.append("has no extensions; mark its hooks with @hookimpl")
        self.plugins.append(
            LoadedPlugin(plugin_name, origin, extensions, load_errors, is_requested, plugin_source)
        )


def load_registry(plugins: Iterable[PathLike | object] = ()) -> Registry:
    """Return the registry that also has `plugins`: paths, modules or single extensions."""
    extra_plugins = [
        PluginFile(str(Path(plugin).absolute()), read_text(Path(plugin)))
        if isinstance(plugin, str | Path)
        else plugin
        for plugin in plugins
    ]
    # A file that is named twice is loaded once. The Registry itself skips a repeated object.
    unique_plugins = (
        plugin
        for i, plugin in enumerate(extra_plugins)
        if _is_in_memory_plugin(plugin) or plugin not in extra_plugins[:i]
    )
    return _get_registry(tuple(unique_plugins))


def _is_in_memory_plugin(plugin: object) -> bool:
    return not isinstance(plugin, PluginFile)


def _get_registry(extra_plugins: tuple[object, ...]) -> Registry:
    """Return the registry of `extra_plugins`, which is cached if they are all files."""
    return (
        Registry(extra_plugins)
        if any(map(_is_in_memory_plugin, extra_plugins))
        else _get_cached_registry(extra_plugins)
    )


@lru_cache(maxsize=8)
def _get_cached_registry(plugin_files: tuple[object, ...]) -> Registry:
    return Registry(plugin_files)


def _collect_extensions(plugin_source: object, load_errors: list[str]) -> Iterator[Extension]:
    """Yield a plugin's extensions, and append its hooks' errors to `load_errors`.

    Each plugin has its own manager, because pluggy discards all results of a call if one
    implementation raises.
    """
    if isinstance(plugin_source, Extension):
        yield plugin_source
        return
    plugin_manager = pluggy.PluginManager(hooks.PROJECT_NAME)
    plugin_manager.add_hookspecs(hooks)
    plugin_manager.register(plugin_source)
    try:
        plugin_manager.check_pending()
    except pluggy.PluginValidationError as error:
        load_errors.append(
            f"{str(error).partition(' in plugin')[0]}; the hooks are "
            f"{format_list(_EXTENSION_TYPE_BY_HOOK)}"
        )
    for hook_name, extension_type in _EXTENSION_TYPE_BY_HOOK.items():
        try:
            for hook_result in getattr(plugin_manager.hook, hook_name)():
                extensions = (
                    [hook_result] if isinstance(hook_result, Extension) else list(hook_result)
                )
                if not all(isinstance(extension, extension_type) for extension in extensions):
                    raise PluginError(f"it must return a list of {extension_type.__name__}")
                yield from extensions
        except Exception as error:
            load_errors.append(f"{hook_name} failed: {format_exception_message(error)}")


def _hash_plugin_code(plugin_source: object) -> str:
    """Return a digest of a plugin's source files, or of its pickle if it is not a module."""
    if getattr(plugin_source, "__file__", None) is None:
        from loky.backend.reduction import dumps

        return _hash_text(bytes(dumps(plugin_source)).hex())
    return hash_source_files(sorted(_find_plugin_source_files(plugin_source)))


def _find_plugin_source_files(plugin: object) -> set[Path]:
    """Return a module's or package's files, and those of the user's modules that they import."""
    source_files = set[Path]()
    pending_modules = [plugin]
    visited_package_names = {hooks.PROJECT_NAME}
    while pending_modules:
        module = pending_modules.pop()
        module_file = Path(getattr(module, "__file__", ""))
        module_files = (
            set(module_file.parent.rglob("*.py"))
            if getattr(module, "__package__", "")
            else {module_file}
        )
        source_files |= module_files
        imported_package_names = {
            package_name
            for source_path in module_files
            for package_name in _iter_imported_package_names(source_path)
        }
        for package_name in imported_package_names - visited_package_names:
            visited_package_names.add(package_name)
            module_path = getattr(sys.modules.get(package_name), "__file__", None)
            if module_path and not module_path.startswith((sys.prefix, sys.base_prefix)):
                pending_modules.append(sys.modules[package_name])
    return source_files


def _iter_imported_package_names(source_path: Path) -> Iterator[str]:
    try:
        syntax_tree = ast.parse(source_path.read_bytes())
    except SyntaxError, ValueError:  # an invalid file in a package, which cannot be imported
        return
    for node in ast.walk(syntax_tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
