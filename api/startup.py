"""How `parleymq serve` and the embedded router both find their plugins and run a kernel."""

import asyncio
import importlib.util
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from parleymq import command_hook
from parleymq.negotiation import Pins, PluginError, Registry
from parleymq.plugins import STOMP_EXAMPLE, discover, log
from parleymq.swiftlets import hooks
from parleymq.swiftlets.kernel import config
from parleymq.swiftlets.kernel.clock import LoopClock
from parleymq.swiftlets.kernel.kernel import Kernel, StartError
from parleymq.swiftlets.plugins.swiftlet import PluginsSettings, PluginsSwiftlet


def router_registry(modules: Iterable[str] = (), disabled: Iterable[str] = ()) -> Registry:
    """Return a registry of every stack and Swiftlet that this installation has.

    A plugin that cannot be loaded raises PluginError, since the operator may be relying on it.
    """
    registry = discover(modules, disabled=disabled)
    if registry.refused:
        error = registry.refused[0]
        advice = "To run without it, use --disable-plugin"
        if isinstance(error.__cause__, ModuleNotFoundError):
            advice = f"Install that module, or put its folder in PYTHONPATH. {advice}"
        raise PluginError(f"{error}. {advice}") from error
    registry.add_hookspecs(hooks)
    registry.add_hookspecs(command_hook)
    registry.scan("parleymq.swiftlets", "swiftlet")
    registry.check_hooks()
    return registry


def configured_registry(
    file: Mapping[str, Any], options: Mapping[str, Any], environment: Mapping[str, str]
) -> Registry:
    """Return the registry with the plugins that the settings name, less the disabled ones."""
    name = PluginsSwiftlet.name
    given = {flag: value for flag, value in options.items() if flag == "disable-plugin"}
    own = config.load({name: PluginsSettings}, {name: file.get(name, {})}, given, environment)
    return router_registry(config.plugin_modules(file, options, environment), own[name].disabled)


async def serve(
    registry: Registry, settings: Mapping[str, Any], pins: Pins, ready: Callable[[Kernel], None]
) -> None:
    """Run a router on the current loop until its kernel's `stopping` is set."""
    if importlib.util.find_spec(STOMP_EXAMPLE) is not None:
        log.warning("STOMP is now built in, so its example is unused: pip uninstall parleymq-stomp")
    kernel = None
    try:
        while kernel is None or not kernel.stopping.is_set():
            kernel = Kernel(registry, settings, LoopClock(asyncio.get_running_loop()), pins, kernel)
            kernel.on_ready = ready
            await kernel.run()
    finally:
        for listening in kernel.sockets.values() if kernel else ():
            listening.close()
    if kernel.failure:
        raise StartError(kernel.failure)
