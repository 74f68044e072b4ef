"""`/api/policies`, `/api/parameters`, `/api/shovels` and `/api/definitions`."""

from typing import Any, Final

from aiohttp import web

from parleymq.stacks.kit.mgmt.changes import Row
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.shovel.parameters import parameter_of, values_of
from parleymq.swiftlets.web import reading

from .asking import Ask, Table, scoped

TABLE: Final = Table()

_POLICY: Final = "/policies/{vhost}/{name}"
_SHOVEL: Final = "/parameters/shovel/{vhost}/{name}"
_OF_A_VHOST: Final = ("policies", "parameters", "queues", "exchanges", "bindings")

TABLE.deletes(_POLICY, "policies")
TABLE.deletes(_SHOVEL, "shovels")


@TABLE.route("GET", *scoped("policies"))
async def _policies(ask: Ask) -> Any:
    rows = await ask.rows("policies", (), ask["name"])
    return ask.one(
        [{"vhost": vhost, "apply-to": row.pop("apply_to"), **row} for vhost, row in rows]
    )


@TABLE.route("PUT", _POLICY)
async def _put_policy(ask: Ask) -> web.Response:
    ask.require("pattern", "definition")
    given = ask.given("pattern", "definition", "priority", apply_to="apply-to")
    return await ask.put("policies", ask["name"], {"priority": 0, "apply_to": "all"} | given)


@TABLE.route("GET", "/parameters", *scoped("parameters/shovel"))
async def _parameters(ask: Ask) -> Any:
    found = [
        parameter_of(shovel.definition)
        for call in ask.calls()
        for name, shovel in sorted(reading.items(call, "shovels").items())
        if ask["name"] in ("", name)
    ]
    return ask.one(found)


@TABLE.route("PUT", _SHOVEL)
async def _put_shovel(ask: Ask) -> web.Response:
    if not isinstance(value := ask.body.get("value"), dict):
        raise PreconditionFailed("value must be a JSON object")
    return await ask.put("shovels", ask["name"], values_of(value, ask["vhost"]))


@TABLE.route("GET", *scoped("shovels")[:2])
async def _shovels(ask: Ask) -> list[Row]:
    rows = await ask.rows("shovels", ["state"])
    return [row | {"vhost": vhost, "node": ask.node, "type": "dynamic"} for vhost, row in rows]


@TABLE.route("GET", "/definitions", "/definitions/{vhost}")
async def _export(ask: Ask) -> Row:
    document: Row = {"global_parameters": [], "topic_permissions": []}
    document |= await ask.run("router", "", "export")
    if not ask["vhost"]:
        return document
    return {
        key: [item for item in document[key] if item.pop("vhost") == ask["vhost"]]
        for key in _OF_A_VHOST
    }


@TABLE.route("POST", "/definitions", "/definitions/{vhost}")
async def _import(ask: Ask) -> None:
    document = ask.body
    if ask["vhost"]:
        document = {
            key: _moved(document[key], ask["vhost"]) for key in _OF_A_VHOST if key in document
        }
    await ask.run("router", "", "import", document=document)


def _moved(items: Any, vhost: str) -> Any:
    """What is not a list of objects is left for the import to refuse."""
    if not isinstance(items, list):
        return items
    return [item | {"vhost": vhost} if isinstance(item, dict) else item for item in items]
