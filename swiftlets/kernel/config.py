"""Reads settings. Strongest first: options, environment variables, the file, the defaults."""

import collections
import difflib
import logging
import re
import tomllib
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from . import variables
from .kernel import ROUTER_SECTION, RouterSettings
from .settings import ConfigError, Setting, declared

log = logging.getLogger("parleymq.kernel")

_PASSWORD = re.compile(r"password': '[^']|://[^:/@\s]*:(?!guest@)[^@\s]+@")
_TYPE_NAMES = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_file(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from error
    except RecursionError:
        raise ConfigError(f"{path} nests too deeply") from None


def warn_if_exposed(path: str, file: Mapping[str, Any]) -> None:
    """Warn of a password that others can read. It is no error: containers mount secrets so."""
    if _PASSWORD.search(repr(file)) and Path(path).stat().st_mode & 0o004:
        log.warning("%s holds a password that others can read: chmod 600 it", path)


def load(
    sections: Mapping[str, type[Any]],
    file: Mapping[str, Any],
    options: Mapping[str, Any],
    environment: Mapping[str, str],
) -> dict[str, Any]:
    """One settings object for each section. Options are keyed by flag, as `port` or `log-level`."""
    settings = list(declared(sections))
    keys = [f"{setting.section}.{setting.key}" for setting in settings]
    _check_known(options, [setting.flag for setting in settings], "", "option")
    for setting in settings:
        if setting.flag in file and setting.flag not in sections:
            meant = f"{setting.section}.{setting.key}"
            raise ConfigError(f"unknown key {setting.flag!r}; did you mean {meant!r}?")
    _check_known(file, [*sections, *keys], "", "key")
    tables = {name: dict(_table(file.get(name, {}), name)) for name in sections}
    for name, table in tables.items():
        _check_known((f"{name}.{key}" for key in table), keys, "", "key")
    if dotted := [key for key in file if key in keys]:
        raise ConfigError(f"write {dotted[0]} without quotes around it")
    for setting in settings:
        if setting.flag in options:
            tables[setting.section][setting.key] = options[setting.flag]
        elif variable := variables.given(setting, environment):
            tables[setting.section][setting.key] = _parse(setting, variable, environment[variable])
    return {name: structure(sections[name], table, name) for name, table in tables.items()}


def structure(kind: Any, value: Any, path: str) -> Any:
    """Check a TOML value against a declared type, with no coercion, and build it."""
    if attrs.has(kind):
        return _structure_class(kind, _table(value, path), path)
    if typing.get_origin(kind) is tuple:
        if not isinstance(value, list | tuple):
            raise ConfigError(f"{path} must be a list, as in [...]")
        item = typing.get_args(kind)[0]
        items = tuple(structure(item, each, f"{path}[{n}]") for n, each in enumerate(value))
        _check_distinct(items, path)
        return items
    if typing.get_origin(kind) is dict:
        item = typing.get_args(kind)[1]
        return {k: structure(item, v, f"{path}.{k}") for k, v in _table(value, path).items()}
    if kind is Any or type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ConfigError(f"{path} must be {_TYPE_NAMES[kind]}")


def _structure_class(kind: type[Any], table: Mapping[str, Any], path: str) -> Any:
    fields = attrs.fields_dict(attrs.resolve_types(kind))
    _check_known(table, list(fields), f"{path}.", "key")
    values = {}
    for name, field in fields.items():
        if name in table:
            values[name] = structure(field.type, table[name], f"{path}.{name}")
            _check_rules(values[name], field.metadata, f"{path}.{name}")
        elif field.default is attrs.NOTHING:
            raise ConfigError(f"{path}.{name} is missing")
    return kind(**values)


def _check_distinct(items: Iterable[Any], path: str) -> None:
    """Refuse two tables with one name, since the later would replace the earlier."""
    names = [(getattr(each, "vhost", ""), getattr(each, "name", "")) for each in items]
    for (_, name), count in collections.Counter(names).items():
        if name and count > 1:
            raise ConfigError(f"{path} has the name {name!r} twice")


def _check_rules(value: Any, rules: Mapping[str, Any], path: str) -> None:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            if type(item) in (int, float):
                _check_rules(item, rules, f"{path}[{index}]")
    if type(value) in (int, float) and rules and not rules["least"] <= value <= rules["most"]:
        bound = (
            f"at most {rules['most']}" if value > rules["most"] else f"at least {rules['least']}"
        )
        raise ConfigError(f"{path} must be {bound}, not {value}")
    if rules.get("pattern") and not re.fullmatch(rules["pattern"], value):
        raise ConfigError(f"{path} must match {rules['pattern']}, which {value!r} does not")


def _table(value: Any, path: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{path} must be a table, as in [{path}]")
    return value


def _check_known(names: Iterable[str], known: list[str], prefix: str, what: str) -> None:
    for name in names:
        if name not in known:
            nearest = prefix + _nearest(name, known)
            raise ConfigError(f"unknown {what} {prefix + name!r}; did you mean {nearest!r}?")


def _nearest(name: str, known: list[str]) -> str:
    """Suggest a known name. The same key in another section beats any similar spelling."""
    last = name.rpartition(".")[2].lower().replace("-", "_")
    elsewhere = [key for key in known if key.rpartition(".")[2] == last]
    return difflib.get_close_matches(name, elsewhere or known, n=1, cutoff=0)[0]


def _parse(setting: Setting, variable: str, text: str) -> Any:
    if setting.has_tables:
        try:
            (value,) = tomllib.loads(f"value = {text}").values()
        except (ValueError, RecursionError):
            example = '[{key = "value"}]' if setting.repeated else '{key = "value"}'
            raise ConfigError(f"{variable} must be one TOML value, as in {example}") from None
        return value
    if setting.repeated:
        return [_parse_word(setting.item_type, variable, word) for word in text.split()]
    return _parse_word(setting.type, variable, text)


def _parse_word(kind: Any, variable: str, text: str) -> Any:
    try:
        return _TRUTHS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise ConfigError(f"{variable} must be {_TYPE_NAMES[kind]}, not {text!r}") from None


def plugin_modules(
    file: Mapping[str, Any], options: Mapping[str, Any], environment: Mapping[str, str]
) -> tuple[str, ...]:
    """Read only the plugins' names. They are needed first, since plugins add settings."""
    router = {ROUTER_SECTION: file.get(ROUTER_SECTION, {})}
    named = {"plugin": options["plugin"]} if "plugin" in options else {}
    settings = load({ROUTER_SECTION: RouterSettings}, router, named, environment)[ROUTER_SECTION]
    return tuple(settings.plugins)
