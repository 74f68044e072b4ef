"""The Plugins Swiftlet: the setting that disables plugins, which is read before any is loaded."""

from typing import Any

import attrs

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.kernel.settings import setting


@attrs.frozen(kw_only=True)
class PluginsSettings:
    disabled: tuple[str, ...] = setting(
        (), "A plugin, or a package of plugins, to leave unloaded.", flag="disable-plugin"
    )


class PluginsSwiftlet(Swiftlet[PluginsSettings]):
    name = "plugins"
    settings_class = PluginsSettings


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [PluginsSwiftlet]
