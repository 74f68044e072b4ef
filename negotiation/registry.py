"""Finds plugins, checks what they bring, and answers which stacks there are."""

import contextlib
import importlib
import importlib.metadata
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, TypeVar, overload

import attrs
import pluggy

from . import hooks
from .converter import Converter
from .errors import ConversionError, PluginError
from .hello import MAGIC
from .stack import Match, Stack, match_headers

S = TypeVar("S", bound=Stack)
T = TypeVar("T")

STACK_MODULES = r"v\d+|stack"


@attrs.frozen
class _PluginSource:
    """Where a plugin comes from."""

    module: str
    package: str


class Registry:
    """Holds the stacks, converters and hooks of every plugin.

    Built-in modules, entry points and named modules all come in through `register`.
    """

    def __init__(self, disabled: Iterable[str] = ()) -> None:
        """A plugin is disabled by its own name, its module's or its package's."""
        self.refused: list[PluginError] = []
        """The errors of the plugins that were refused inside `sparing`."""
        self.left_out: list[str] = []
        """The plugins that were found, but are disabled."""
        self._disabled = {_normalized(name) for name in disabled}
        self._sources: dict[str, _PluginSource] = {}
        self._plugins = pluggy.PluginManager(hooks.PROJECT)
        self._plugins.add_hookspecs(hooks)
        self._stacks: dict[tuple[str, int], Stack] = {}
        self._converters: dict[tuple[str, int], Converter[Any]] = {}
        self._origins: dict[object, str] = {}

    def add_hookspecs(self, specs: ModuleType) -> None:
        try:
            self._plugins.add_hookspecs(specs)
        except pluggy.PluginValidationError as error:
            raise _refused(self._plugins.get_name(error.plugin), str(error)) from error

    def scan(self, package: str, modules: str = STACK_MODULES) -> None:
        """Register each module under a package whose own name matches the pattern."""
        for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
            if found.ispkg:
                self.scan(f"{package}.{found.name}", modules)
            elif re.fullmatch(modules, found.name):
                self.load(f"{package}.{found.name}")

    @contextlib.contextmanager
    def sparing(self) -> Iterator[None]:
        """Catch a plugin's refusal, record it in `refused`, and go on without that plugin."""
        try:
            yield
        except PluginError as error:
            self.refused.append(error)

    def load_entry_points(self, group: str = hooks.PROJECT) -> None:
        """Load the installed plugins in the order of their names.

        Every process then refuses the same one of two plugins that conflict.
        """
        for entry in sorted(importlib.metadata.entry_points(group=group), key=lambda e: e.name):
            source = _PluginSource(entry.module, entry.dist.name if entry.dist else entry.module)
            with self.sparing():
                self._import(entry.name, source, entry.load)

    def load(self, module: str) -> None:
        source = _PluginSource(module, module.partition(".")[0])
        self._import(module, source, lambda: importlib.import_module(module))

    def register(self, plugin: object, name: str) -> None:
        """Add all that a plugin brings, or none of it."""
        if self._plugins.is_registered(plugin):
            return
        if self._plugins.has_plugin(name):
            raise _refused(name, "another plugin has this name; rename one")
        stacks, converters = dict(self._stacks), dict(self._converters)
        try:
            self._admit(plugin, name)
        except PluginError:
            self._plugins.unregister(plugin, name)
            self._stacks, self._converters = stacks, converters
            raise

    def check_hooks(self) -> None:
        """Refuse a misspelt hook. Call it once every hook specification has been added."""
        try:
            self._plugins.check_pending()
        except pluggy.PluginValidationError as error:
            known = ", ".join(n for n, h in vars(self._plugins.hook).items() if h.has_spec())
            problem = f"{str(error).partition(' in plugin')[0]}; the hooks are {known}"
            raise _refused(self._plugins.get_name(error.plugin), problem) from error

    def collect(self, hook: str, kind: type[T], spare: bool = False) -> Iterator[tuple[str, T]]:
        """Yield each item that a hook without arguments returns, with the name of its plugin.

        With `spare`, a plugin whose hook fails is recorded in `refused` and skipped.
        """
        for implementation in getattr(self._plugins.hook, hook).get_hookimpls():
            with self.sparing() if spare else contextlib.nullcontext():
                for item in _call(implementation, hook, kind):
                    yield implementation.plugin_name, item

    def families(self) -> list[str]:
        return list(dict.fromkeys(family for family, _ in self._stacks))

    @overload
    def stacks(self, family: str) -> list[Stack]: ...
    @overload
    def stacks(self, family: str, kind: type[S]) -> list[S]: ...
    def stacks(self, family: str, kind: type[Stack] = Stack) -> list[Any]:
        """Return a family's stacks, oldest first."""
        found = (s for s in self._stacks.values() if s.family == family and isinstance(s, kind))
        return sorted(found, key=lambda stack: stack.version)

    def all_stacks(self) -> list[Stack]:
        return [stack for family in self.families() for stack in self.stacks(family)]

    def converter(self, family: str, version: int) -> Converter[Any]:
        if (family, version) not in self._converters:
            raise ConversionError(f"there is no converter for {family} {version}")
        return self._converters[family, version]

    def has_converter(self, stack: Stack) -> bool:
        return (stack.family, stack.version) in self._converters

    def origin(self, item: Stack | Converter[Any]) -> str:
        """The name of the plugin that brought a stack or converter."""
        return self._origins[item]

    def module(self, stack: Stack) -> str:
        return self._source(stack).module

    def package(self, stack: Stack) -> str:
        return self._source(stack).package

    def identify(
        self, opening: bytes, eligible: Callable[[Stack], bool] = lambda stack: True
    ) -> tuple[Match, Stack | None]:
        """Decide which foreign stack gets a connection that began with these bytes.

        The hello comes first, then fixed headers, then each `recognize` in the order of loading.
        The first that does not say no decides, so it does not matter how the bytes were split.
        The stack is given only with YES. A hello is a NO.
        """
        if (hello := match_headers((MAGIC,), opening)) is not Match.NO:
            return (Match.NO if hello is Match.YES else Match.MORE), None
        foreign = [stack for stack in self._stacks.values() if stack.is_foreign and eligible(stack)]
        for stack in sorted(foreign, key=lambda stack: not stack.headers):
            if (match := stack.match(opening)) is not Match.NO:
                return _agreed(stack, foreign, opening) if match is Match.YES else (match, None)
        return Match.NO, None

    def claimant(self, opening: bytes) -> Stack | None:
        """The stack that claims a connection which began with these bytes, if that is decided."""
        return self.identify(opening)[1]

    def keep_release(self, release: int) -> None:
        """Forget the native stacks that a router of that release would not have."""
        self._stacks = {
            key: s for key, s in self._stacks.items() if s.is_foreign or s.version <= release
        }

    def _source(self, stack: Stack) -> _PluginSource:
        name = self._origins[stack]
        return self._sources.get(name, _PluginSource(name, name))

    def _import(self, name: str, source: _PluginSource, load: Callable[[], object]) -> None:
        names = (name, source.module, source.package)
        if self._disabled.intersection(map(_normalized, names)):
            # Its module may be named again, as a `--plugin`.
            self._disabled.add(_normalized(source.module))
            self.left_out.append(name)
            return
        try:
            plugin = load()
        except (Exception, SystemExit) as error:
            raise _refused(name, f"it cannot be imported: {error!r}") from error
        self.register(plugin, name)
        self._sources.setdefault(name, source)

    def _admit(self, plugin: object, name: str) -> None:
        wanted = getattr(plugin, "PARLEYMQ_API", hooks.API_VERSION)
        if wanted != hooks.API_VERSION:
            problem = f"it is for plugin API {wanted!r}, and this release has {hooks.API_VERSION}"
            raise _refused(name, f"{problem}; install a release of it that fits")
        try:
            self._plugins.register(plugin, name)
        except pluggy.PluginValidationError as error:
            raise _refused(name, " ".join(str(error).split())) from error
        if not self._plugins.get_hookcallers(plugin):
            raise _refused(name, "it has no hook; mark parleymq_stacks or another with @hookimpl")
        for stack in self._own(plugin, "parleymq_stacks", Stack):
            self._add(self._stacks, stack, name, _problems(stack) or self._clashes(stack))
        for converter in self._own(plugin, "parleymq_converters", Converter):
            self._add(self._converters, converter, name, _problems(converter))

    def _own(self, plugin: object, hook: str, kind: type[T]) -> Iterator[T]:
        for implementation in getattr(self._plugins.hook, hook).get_hookimpls():
            if implementation.plugin is plugin:
                yield from _call(implementation, hook, kind)

    def _add(
        self, table: dict[tuple[str, int], Any], item: Any, name: str, problems: list[str]
    ) -> None:
        label = f"{item.family} {item.version}"
        if problems:
            raise _refused(name, f"in {label}, {'; '.join(problems)}")
        key = (item.family, item.version)
        if key in table:
            owner = self._origins[table[key]]
            raise _refused(name, f"{label} is already given by {owner!r}; choose another version")
        table[key] = item
        self._origins[item] = name

    def _clashes(self, stack: Stack) -> list[str]:
        claimed = [(MAGIC, "the hello")]
        claimed += [(header, s.name) for s in self._stacks.values() for header in s.headers]
        found = [
            f"choose another header than {mine!r}, which {owner} claims"
            for mine in stack.headers
            for theirs, owner in claimed
            if mine.startswith(theirs) or theirs.startswith(mine)
        ]
        first = next((s for s in self._stacks.values() if s.family == stack.family), None)
        if first is not None and not isinstance(stack, type(first)):
            found.append(f"make it a {type(first).__name__}, like the rest of its family")
        return found


def _agreed(stack: Stack, eligible: list[Stack], opening: bytes) -> tuple[Match, Stack | None]:
    """Choose the family's newest stack that the client offers, or else keep the one given."""
    offered = () if stack.agreement is None else stack.agreement.offered(opening)
    if offered is None:
        return Match.MORE, None
    common = [each for each in eligible if each.family == stack.family and each.version in offered]
    return Match.YES, max(common, key=lambda each: each.version, default=stack)


def _call(implementation: pluggy.HookImpl, hook: str, kind: type[T]) -> list[T]:
    name = implementation.plugin_name
    try:
        items: Any = implementation.function()
        items = list(items)
    except Exception as error:
        raise _refused(name, f"{hook} must return a list, but failed: {error!r}") from error
    for item in items:
        if not isinstance(item, kind):
            raise _refused(name, f"{hook} must return {kind.__name__} objects, not {item!r}")
    return list(items)


def _problems(item: Stack | Converter[Any]) -> list[str]:
    try:
        return item.problems()
    except Exception as error:
        return [f"give each part the type that it declares: {error!r}"]


def _normalized(name: str) -> str:
    return name.lower().replace("_", "-")


def _refused(name: str | None, problem: str) -> PluginError:
    return PluginError(f"plugin {name!r} is refused: {problem}")
