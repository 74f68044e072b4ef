"""Options that several subcommands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import attrs
import click

from parleymq.negotiation import Pins, Registry
from parleymq.plugins import STACKS, discover, warn_of_refusals
from parleymq.stacks.kit.urls import URL_VARIABLE, Url, read_secret, token_file

F = TypeVar("F", bound=Callable[..., Any])


def _store_value(context: click.Context, option: click.Parameter, value: Any) -> None:
    key = f"parleymq.{option.name}"
    context.meta[key] = (*context.meta.get(key, ()), *value) if option.multiple else value


def _stored_value(name: str) -> Any:
    return click.get_current_context().meta.get(f"parleymq.{name}")


def _shared(*names: str, **details: Any) -> Callable[[F], F]:
    return click.option(
        *names, expose_value=False, callback=_store_value, show_envvar=True, **details
    )


def pins_option(command: F) -> F:
    summary = "Pin a family's version, as in -Dswiftmq.smqp.version=610. Also in PARLEYMQ_OPTS."
    option: Callable[[F], F] = _shared(
        "-D", "definitions", multiple=True, metavar="NAME=VALUE", help=summary
    )
    return option(command)


def plugin_option(command: F) -> F:
    option: Callable[[F], F] = _shared(
        "--plugin",
        multiple=True,
        envvar="PARLEYMQ_PLUGIN",
        metavar="MODULE",
        help="A module to load as a plugin.",
    )
    return option(command)


def connection_options(command: F) -> F:
    """Add `--url` and its related options. `url()`, `pins()` and `registry()` read them."""
    options: list[Callable[[F], F]] = [
        pins_option,
        plugin_option,
        _shared(
            "--password-file",
            envvar="PARLEYMQ_PASSWORD_FILE",
            metavar="FILE",
            help="A file with the password of the URL's user.",
        ),
        _shared(
            "--token-file",
            envvar="PARLEYMQ_TOKEN_FILE",
            metavar="FILE",
            help="A file with an OAuth 2 access token, in place of a user and a password.",
        ),
        _shared(
            "--url",
            envvar=URL_VARIABLE,
            metavar="URL",
            help="smqp[s]://USER:PASSWORD@HOST:PORT[,HOST:PORT]/VHOST. By default, this machine.",
        ),
    ]
    for option in options:
        command = option(command)
    return command


def pins(installed: Registry | None = None) -> Pins:
    """Return the pins of `-D` and the environment, checked against `installed` or all stacks."""
    given = Pins.from_definitions(_stored_value("definitions") or ())
    if given.families():
        given.check(installed or registry())
    return given


def registry(family: str = "") -> Registry:
    """The installed stacks, or at least those of one family."""
    return warn_of_refusals(discover(modules(), f"{STACKS}.{family}" if family else STACKS))


def modules() -> tuple[str, ...]:
    """Return the modules that `--plugin` names."""
    return _stored_value("plugin") or ()


def url() -> Url:
    parsed = Url.parse(_stored_value("url"))
    file, tokens = _stored_value("password_file"), _stored_value("token_file")
    if file and (tokens or parsed.token):
        raise click.UsageError("give a password file or a token file, not both")
    if tokens:
        return attrs.evolve(parsed, token=token_file(tokens))
    return attrs.evolve(parsed, password=read_secret(file)) if file else parsed
