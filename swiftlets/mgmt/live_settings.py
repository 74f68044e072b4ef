"""Shows every declared setting, and changes those that are live.

A saved value remembers what the configuration said when it was set. If the configuration says
something else at a later start, that is the newer decision, and it wins.
"""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.swiftlets.kernel import config
from parleymq.swiftlets.kernel.kernel import Kernel, sections
from parleymq.swiftlets.kernel.settings import ConfigError, declared
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from . import values
from .model import Live, Property

log = logging.getLogger("parleymq.mgmt")

_KIND: Final = "setting"


class LiveSettings:
    def __init__(self, kernel: Kernel, live: Iterable[Live]) -> None:
        self._kernel = kernel
        self._store = kernel.get(StoreSwiftlet).store
        self.live = {f"{each.section}.{each.key}": each for each in live}
        self.all = {f"{s.section}.{s.key}": s for s in declared(sections(kernel.registry))}
        self._configured = {name: self._value(name) for name in self.live}
        for name, saved in self._store.all(_KIND).items():
            if name not in self.live:
                continue
            if saved["configured"] == self._remembered(name):
                try:
                    self._apply(name, saved["value"])
                except ConfigError as error:
                    # A later release may have allowed it.
                    log.warning("the saved value of %s is kept, but not used: %s", name, error)
            else:
                log.info("%s is now as configured, and no longer as an administrator set it", name)
                self._store.delete(_KIND, name)

    def shown(self, name: str) -> Any:
        value = self._value(name)
        return values.HIDDEN if self.all[name].secret and value else _without_secrets(value)

    def is_saved(self, name: str) -> bool:
        return name in self.live and self._store.get(_KIND, name) is not None

    def set(self, name: str, value: Any) -> None:
        setting = self.all[name]
        if name not in self.live:
            raise Unsupported(f"{name} is read at start: change the configuration, and restart")
        value = values.convert(Property(name, setting.type, ""), value)
        try:
            self._apply(name, value)
        except ConfigError as error:
            raise PreconditionFailed(str(error)) from error
        self._store.put(_KIND, name, {"value": value, "configured": self._remembered(name)})

    def reset(self, name: str) -> None:
        if self.is_saved(name):
            self._apply(name, self._configured[name])
            self._store.delete(_KIND, name)

    def _remembered(self, name: str) -> Any:
        """A release's new default is no decision, so it must not displace a saved value."""
        configured, first_default = self._configured[name], self.live[name].first_default
        is_default = configured == self.all[name].default
        return first_default if is_default and first_default is not None else configured

    def _value(self, name: str) -> Any:
        return getattr(self._kernel.settings_of(self.all[name].section), self.all[name].key)

    def _apply(self, name: str, value: Any) -> None:
        setting = self.all[name]
        settings = self._kernel.settings_of(setting.section)
        config.structure(type(settings), {setting.key: value}, setting.section)
        self._kernel.change_setting(setting.section, setting.key, value)
        if apply := self.live[name].apply:
            apply(self._kernel)


def _without_secrets(value: Any) -> Any:
    """Return the value without passwords, and without fields that are kept out of `repr`."""
    if attrs.has(type(value)):
        fields = attrs.fields(type(value))
        value = {field.name: getattr(value, field.name) for field in fields if field.repr}
    if isinstance(value, Mapping):
        return {key: _without_secrets(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_without_secrets(inner) for inner in value]
    return values.without_passwords(value) if isinstance(value, str) else value
