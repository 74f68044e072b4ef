"""Finds the environment variables that were meant for a setting, but do not spell one.

Other commands, applications and Kubernetes use the prefix too, so only a near miss is an error.
"""

import difflib
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Final

from .settings import VARIABLE_PREFIX, ConfigError, Setting

log = logging.getLogger("parleymq.kernel")

CONFIG_VARIABLE: Final = "PARLEYMQ_CONFIG"

_PREFIX: Final = re.compile(r"PARLEY_?MQ[_.-]+", re.IGNORECASE)
_USED_ELSEWHERE: Final = re.compile(
    r"""ADMIN_TIMEOUT | API | COMPILE | COMPLETE | COUNT | FAMILY | JSON | OPTS | OUTPUT
    | PASSWORD_FILE | TIMEOUT | TOKEN_FILE | URL | WAIT | (MIGRATE|PERF|STACK|TEST)_\w+
    | (\w+_)?(SERVICE_HOST | SERVICE_PORT(_\w+)? | PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)""",
    re.VERBOSE,
)
"""These variables belong to our other commands, or Kubernetes makes them for a Service."""
_USUAL_IN_APPLICATIONS: Final = re.compile(
    r"""BIN | LOG_(DIR|FILE) | ROUTING_KEY | VHOST
    | (AMQP|JMS|ROUTER)_(HOST | IMAGE | PASSWORD | USER | USERNAME | VHOST)""",
    re.VERBOSE,
)
"""These look like settings, but are the usual names in applications and their scripts."""
_SERVICE_ADDRESS: Final = re.compile(r"(tcp|udp|sctp)://\S+:\d+")
_UNIT: Final = re.compile(r"_(ADDR|ADDRESS|BYTES|DIR|FILE|FOLDER|MS|PATH|SECONDS|URLS?|US)$")
"""This matches a last word that people add to a variable's name or leave out."""
_MIN_SIMILARITY: Final = 0.86


def given(setting: Setting, environment: Mapping[str, str]) -> str | None:
    """The variable that gives this setting, if any."""
    names = [name for name in setting.variables if _is_set(name, environment)]
    if len({environment[name] for name in names}) > 1:
        raise ConfigError(f"{' and '.join(names)} are one setting, and differ; unset one of them")
    return names[0] if names else None


def check_spelling(settings: Sequence[Setting], environment: Mapping[str, str]) -> None:
    known = {CONFIG_VARIABLE, *(name for setting in settings for name in setting.variables)}
    for variable in sorted(environment.keys() - known):
        prefix = _PREFIX.match(variable)
        if prefix is None or not _is_set(variable, environment):
            continue
        name = re.sub(r"[_.-]+", "_", variable[prefix.end() :].upper())
        if _USED_ELSEWHERE.fullmatch(name):
            continue
        if not _USUAL_IN_APPLICATIONS.fullmatch(name) and (meant := _meant(name, settings)):
            raise ConfigError(
                f"unknown variable {variable}; did you mean {' or '.join(sorted(meant))}?"
            )
        log.warning("%s is not a setting, and is not used", variable)


def _is_set(variable: str, environment: Mapping[str, str]) -> bool:
    """For a Service named `parleymq`, Kubernetes sets PARLEYMQ_PORT to `tcp://HOST:PORT`."""
    text = environment.get(variable, "")
    return bool(text) and not (variable.endswith("_PORT") and _SERVICE_ADDRESS.fullmatch(text))


def _meant(name: str, settings: Sequence[Setting]) -> list[str]:
    """The variables that a name, without its prefix, nearly spells."""
    spellings = {CONFIG_VARIABLE.removeprefix(VARIABLE_PREFIX): [CONFIG_VARIABLE]}
    for setting in settings:
        spellings |= {each.removeprefix(VARIABLE_PREFIX): [each] for each in setting.variables}
    keys: dict[str, list[str]] = {}
    for setting in settings:
        keys.setdefault(setting.key.upper(), []).append(setting.variables[0])
    if name in spellings or name in keys:
        return spellings.get(name) or keys[name]
    # A key of one word, such as `users`, is too like an application's own variables.
    spellings = {key: names for key, names in keys.items() if "_" in key} | spellings
    near = [spelling for spelling in spellings if _is_near(name, spelling)]
    sections = tuple(f"{setting.section.upper()}_" for setting in settings)
    if not near and name.startswith(sections) and not name.endswith(("_URI", "_URL")):
        key = name.partition("_")[2]
        section = name.removesuffix(key)
        near = [key] if key in spellings else [s for s in spellings if s.startswith(section)]
    nearest = difflib.get_close_matches(name, near, n=1, cutoff=0)
    return spellings[nearest[0]] if nearest else []


def _is_near(name: str, spelling: str) -> bool:
    stem, other = _UNIT.sub("", name), _UNIT.sub("", spelling)
    return (
        stem == other
        or sorted(name) == sorted(spelling)
        or ("_" in stem and other.startswith(stem))
        or _differ_by_one_letter(name, spelling)
        or difflib.SequenceMatcher(None, stem, other).ratio() >= _MIN_SIMILARITY
    )


def _differ_by_one_letter(name: str, spelling: str) -> bool:
    pairs = enumerate(zip(name, spelling, strict=False))
    alike = next((at for at, (a, b) in pairs if a != b), min(len(name), len(spelling)))
    rest, other = name[alike:], spelling[alike:]
    return rest[1:] in (other, other[1:]) or rest == other[1:]
