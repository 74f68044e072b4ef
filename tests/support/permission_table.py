"""Every operation, with what it needs: `RIGHTS` on names, and `TAGS` for management."""

from testbed.web import EVERYTHING, TAKE, message
from tests.support.actors import Amqp091, Amqp10, Api, Explorer, Native, Tool

SUBSCRIPTION = "amq.subscription.q.0123"
BACKLOG = "amq.backlog.far"
TREES = (Tool, Explorer)
MANAGERS = (*TREES, Api)
SENDERS, DECLARERS = (Native, Amqp091, Amqp10), (Amqp091, Amqp10, *MANAGERS)
TO_Q = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}
TO_FAR = {"x-dead-letter-exchange": "amq.remote", "x-dead-letter-routing-key": "q@far"}
ANYWHERE = {"x-dead-letter-exchange": "amq.remote"}
OWNS_NEW = "configure:new read:new"

# The protocols, the operation with its arguments, and the rights of which each is needed.
RIGHTS = [
    ((*SENDERS, *MANAGERS), ("send", "q"), "write:q"),
    ((Native, Amqp10), ("send", "new"), "write:new configure:new"),
    (SENDERS, ("send", "topic:t"), "write:amq.topic"),
    ((Native, Amqp10), ("send", "q@far"), "write:q"),
    ((Amqp091,), ("send", "q@far"), "write:q write:amq.remote"),
    ((Native, Amqp10), ("send", "q@near"), "write:q"),
    (DECLARERS, ("publish", "amq.remote", "q@near"), "write:q write:amq.remote"),
    (DECLARERS, ("publish", "amq.remote", "q@far"), "write:q write:amq.remote"),
    ((Amqp091,), ("send_copy", "q", "dead-letters"), "write:q write:dead-letters"),
    ((Native, Amqp091), ("transact", "q"), "write:q"),
    ((Native,), ("send", "amq.to.q@far"), "write:q"),
    (SENDERS, ("send", "dead-letters"), "write:dead-letters"),
    (SENDERS, ("send", SUBSCRIPTION), f"write:{SUBSCRIPTION} write:amq.topic"),
    (DECLARERS, ("publish", "x", "k"), "write:x"),
    (SENDERS, ("consume", "q"), "read:q"),
    ((Native, Amqp10), ("consume", "new"), OWNS_NEW),
    (SENDERS, ("consume", "dead-letters"), "read:dead-letters"),
    (SENDERS, ("consume", SUBSCRIPTION), f"read:{SUBSCRIPTION} read:amq.topic"),
    ((Native, Amqp10), ("consume", "topic:t"), "read:amq.topic"),
    ((Native, Amqp10, *TREES), ("browse", "q"), "read:q"),
    (TREES, ("browse", SUBSCRIPTION), f"read:{SUBSCRIPTION} read:amq.topic"),
    (TREES, ("forms", "q"), "read:q"),
    ((Amqp091, *MANAGERS), ("get", "q"), "read:q"),
    ((Amqp091,), ("inspect", "q"), ""),
    ((Native,), ("temporary",), ""),
    ((Amqp10,), ("list_bindings", "x"), "read:x"),
    (TREES, ("limit", "q"), "configure:q"),
    (DECLARERS, ("purge", SUBSCRIPTION), f"read:{SUBSCRIPTION} read:amq.topic"),
    (TREES, ("move", "dead-letters", "q"), "read:dead-letters write:q"),
    (DECLARERS, ("declare", "new"), "configure:new"),
    (DECLARERS, ("declare", "new", TO_Q), f"{OWNS_NEW} write:amq.default"),
    (DECLARERS, ("declare", "new", TO_FAR), f"{OWNS_NEW} write:amq.remote write:q"),
    (DECLARERS, ("declare", "new", ANYWHERE), f"{OWNS_NEW} write:amq.remote write:amq.default"),
    (DECLARERS, ("declare_exchange", "new"), "configure:new"),
    (
        DECLARERS,
        ("declare_exchange", "new", {"alternate-exchange": "amq.remote"}),
        f"{OWNS_NEW} write:amq.remote write:amq.default",
    ),
    (DECLARERS, ("bind", "x", "q"), "read:x write:q"),
    (DECLARERS, ("bind_exchange", "x", "amq.remote"), "read:x write:amq.remote write:amq.default"),
    (DECLARERS, ("unbind", "x", "q"), "read:x write:q"),
    (DECLARERS, ("purge", "q"), "read:q"),
    (DECLARERS, ("delete", "q"), "configure:q"),
    (DECLARERS, ("delete_exchange", "x"), "configure:x"),
    (DECLARERS, ("purge", BACKLOG), f"read:{BACKLOG} read:amq.default"),
    (DECLARERS, ("delete", BACKLOG), f"configure:{BACKLOG} configure:amq.default"),
    (DECLARERS, ("bind", "x", BACKLOG), f"read:x write:{BACKLOG} write:amq.default"),
    ((Amqp091, *MANAGERS), ("get", BACKLOG), f"read:{BACKLOG} read:amq.default"),
    (TREES, ("redirect", "q", "", "dead-letters"), "configure:q read:q write:amq.default"),
    (
        TREES,
        ("redirect", "q", "amq.remote", "new@far"),
        "configure:q read:q write:amq.remote write:new",
    ),
    (MANAGERS, ("policy", "^q$", {"dead-letter-exchange": "x"}), "write:x"),
    (MANAGERS, ("policy", "^x$", {"alternate-exchange": "amq.topic"}), "write:amq.topic"),
    ((Native,), ("lookup", "q"), "read:q"),
    ((Native,), ("bind_name", "name"), "configure:name"),
    ((Native,), ("unbind_name", "bound"), "configure:bound"),
]

# These users have every right, but on amq.topic only the keys that begin with their own name. Each
# operation is allowed with such a key as KEY, and refused with another. A row without KEY reaches
# every key, and is always refused.
TO_TOPIC = {"x-dead-letter-exchange": "amq.topic"}
TOPICS = [
    (SENDERS, ("send", "topic:KEY")),
    ((Native, Amqp091), ("transact", "topic:KEY")),
    (DECLARERS, ("publish", "amq.topic", "KEY")),
    ((Amqp091,), ("send_copy", "OWN", "KEY", "amq.topic")),
    ((Native, Amqp10), ("consume", "topic:KEY.#")),
    ((Amqp10,), ("consume", "/exchange/amq.topic/KEY")),
    ((Native, Amqp10), ("consume", "topic:#")),
    (DECLARERS, ("bind_key", "amq.topic", "q", "KEY.*")),
    (DECLARERS, ("declare", "new", TO_TOPIC | {"x-dead-letter-routing-key": "KEY"})),
    (DECLARERS, ("declare", "new", TO_TOPIC)),
    (DECLARERS, ("declare_exchange", "new", {"alternate-exchange": "amq.topic"})),
    (DECLARERS, ("bind_exchange", "x", "amq.topic")),
    (DECLARERS, ("bind_exchange", "amq.topic", "x")),
    (DECLARERS, ("unbind", "amq.topic", "q")),
    (SENDERS, ("consume", SUBSCRIPTION)),
    (TREES, ("browse", SUBSCRIPTION)),
    (TREES, ("redirect", "q", "amq.topic", "KEY")),
    (MANAGERS, ("policy", "^q$", {"dead-letter-exchange": "amq.topic"})),
    (MANAGERS, ("policy", "topic", {"alternate-exchange": "x"})),
]
# Each of these makes one queue, and so is refused in a virtual host that has as many as it may.
NEW_QUEUE = [
    (DECLARERS, ("declare", "new")),
    ((Native, Amqp10), ("send", "new")),
    ((Native, Amqp10), ("consume", "new")),
    ((Native, Amqp10), ("consume", "topic:t")),
    ((Native, Amqp10), ("temporary",)),
]
LEAVE_NO_TRACE = ("browse", "forms", "lookup", "inspect", "temporary", "list_bindings")


NEED_NO_RIGHT = {
    *(
        "when_safe",
        "sync_settlements",
        "sync_all",
        "has_hidden_sends",
        "close",
        "recall",
        "may_remember",
        "remember",
    ),
    # These concern a user's own things, and have tests of their own.
    *("open_channel", "close_channel"),
    *("check_user_id", "durable_subscription", "unsubscribe"),
    # Only the stream protocol asks for these, and its tests try each command without its right.
    *("stream_writer", "stream_reader", "stream_status"),
    *("publisher_sequence", "store_offset", "stored_offset"),
}
"""The methods of `port.Client`, through which every protocol acts, that have no row."""

# Who may, besides an administrator. All have every permission in the virtual host, but the
# outsider, who is a policymaker with permissions in another one.
ADMIN = ()
MONITOR = ("monitoring",)
POLICY = ("policymaker",)
MANAGE = ("management", "policymaker")
LOOK = (*MANAGE, "monitoring")
ANY = (*LOOK, "outsider")
USERS = (*ANY, "untagged")

NEW_QUEUES = {"queues": [{"name": "new", "vhost": "{vhost}"}]}
SHOVEL = {"source_queue": "idle", "destination_queue": "q"}
GRANT = "/api/permissions/{vhost}/{user=new}"
BETWEEN = "/api/bindings/{vhost}/e/{source}/{kind}/{destination}"
CHECKS = "/api/health/checks"
LEADERS = f"{CHECKS}/quorum-queues-without-elected-leaders"
NODE = "{node=near}"
TOPICS_OF = "/api/topic-permissions/{vhost}/{user=new}"
PARAMETER = "/api/parameters/{component=shovel}/{vhost}/{name}"
KEYS = {"write": "^own", "read": "^own"}
BOUND = {"pattern": "z", "definition": {"max-length": 9}}


def lists(kind):
    """The rows for a collection of a virtual host."""
    return [
        (LOOK, ("list", f"/{kind}"), f"GET /api/{kind}/{{vhost}}"),
        (ANY, None, f"GET /api/{kind}"),
    ]


def of_messages(path, looks, changes):
    return [
        (LOOK, ("why", path)),
        (LOOK, ("history", path)),
        (changes, ("discard", path, {"ref": "0-0"})),
        (looks, ("view", path)),
        (looks, ("forms", path)),
        (changes, ("requeue", path)),
        (changes, ("move", path, {"to": "idle", "count": 1})),
        (changes, ("purge", path)),
    ]


# Each story is told in order, once through each tool. A row has who may, the operation of the tree,
# and the HTTP routes that do the same, with their body last. In a route, {name} is "new".
TAGS = {
    "router": [
        (MONITOR, ("get", "/router"), "GET /api/nodes", "GET /metrics"),
        (MONITOR, None, f"GET /api/nodes/{NODE}", f"GET /api/nodes/{NODE}/memory"),
        (MONITOR, None, f"GET /api/nodes/{NODE}/memory/{{scale=relative}}"),
        (MONITOR, None, f"GET /api/auth/attempts/{NODE}", f"GET /api/auth/attempts/{NODE}/source"),
        (ADMIN, None, "GET /api/auth/hash_password/{password=pw}", "GET /api/all-configuration"),
        (ADMIN, None, "POST /api/all-configuration", {"queues": []}),
        (
            ADMIN,
            None,
            "DELETE /api/reset",
            f"DELETE /api/reset/{NODE}",
            "POST /api/rebalance/queues",
        ),
        (ADMIN, None, "PUT /api/feature-flags/{name=quorum_queue}/enable"),
        (ANY, None, "GET /api/feature-flags", "GET /api/version", "GET /api/extensions"),
        (ANY, None, "GET /api/deprecated-features", "GET /api/deprecated-features/used"),
        (MONITOR, None, "GET /api/federation-links", "GET /api/federation-links/{vhost}"),
        (MONITOR, None, "GET /api/federation-links/state/{state=down}"),
        (MONITOR, None, "GET /api/federation-links/{vhost}/state/{state=down}"),
        (MONITOR, None, "GET /metrics/per-object", "GET /metrics/detailed"),
        (ADMIN, ("set", "/router", {"log_level": "warning"})),
        *((MONITOR, (name, "/router")) for name in ("attention", "history")),
        (MONITOR, ("check_release", "/router", {"release": 750})),
        (ADMIN, ("export", "/router"), "GET /api/definitions", "GET /api/definitions/{vhost}"),
        (
            ADMIN,
            ("import", "/router", {"document": NEW_QUEUES}),
            "POST /api/definitions",
            NEW_QUEUES,
        ),
        (ADMIN, None, "POST /api/definitions/{vhost}", {"queues": [{"name": "newer"}]}),
        (ANY, ("describe", "/"), "GET /api/overview", "GET /api/cluster-name", "GET /api/whoami"),
    ],
    "global parameters": [
        (
            ADMIN,
            ("create", "/global_parameters/new", {"value": 1}),
            "PUT /api/global-parameters/{name}",
            {"value": 1},
        ),
        (
            ADMIN,
            ("list", "/global_parameters"),
            "GET /api/global-parameters",
            "GET /api/global-parameters/{name}",
        ),
        (
            ADMIN,
            ("set", "/global_parameters/new", {"value": 2}),
            "PUT /api/cluster-name",
            {"name": "near"},
        ),
        (ADMIN, ("delete", "/global_parameters/new"), "DELETE /api/global-parameters/{name}"),
    ],
    "health": [
        (ANY, None, f"GET /api/healthchecks/node/{NODE}", f"GET {CHECKS}/node-is-quorum-critical"),
        (ANY, None, f"GET {CHECKS}/certificate-expiration/{{within=1}}/{{unit=days}}"),
        (ANY, None, f"GET {CHECKS}/metadata-store/initialized"),
        (ANY, None, f"GET {CHECKS}/metadata-store/initialized/with-data"),
        (ANY, None, f"GET {CHECKS}/below-node-connection-limit"),
        (ANY, None, f"GET {CHECKS}/reached-target-cluster-size", f"GET {LEADERS}/all-vhosts"),
        (ANY, None, f"GET {LEADERS}/all-vhosts/pattern/{{pattern=q}}"),
        (LOOK, None, f"GET {LEADERS}/vhost/{{vhost}}"),
        (LOOK, None, f"GET {LEADERS}/vhost/{{vhost}}/pattern/{{pattern=q}}"),
        (ANY, None, "GET /api/healthchecks/node", f"GET {CHECKS}/alarms"),
        (ANY, None, f"GET {CHECKS}/local-alarms", f"GET {CHECKS}/virtual-hosts"),
        (ANY, None, f"GET {CHECKS}/is-in-service", f"GET {CHECKS}/ready-to-serve-clients"),
        (ANY, None, f"GET {CHECKS}/port-listener/{{port}}"),
        (ANY, None, f"GET {CHECKS}/protocol-listener/{{protocol=amqp}}"),
        (LOOK, None, "GET /api/aliveness-test/{vhost}"),
        (USERS, None, "GET /health/live", "GET /health/ready", "GET /health/in-sync"),
        (USERS, None, "GET /health/certificates"),
        (USERS, None, "GET /", "GET /static/{name=app.js}"),
    ],
    "users": [
        (
            ADMIN,
            ("create", "/users/new", {"password": "pw"}),
            "PUT /api/users/{name}",
            {"password": "pw", "tags": ""},
        ),
        (ADMIN, ("list", "/users"), "GET /api/users", "GET /api/users/{name}"),
        (ADMIN, ("set", "/users/new", {"tags": ["monitoring"]})),
        (ADMIN, None, "PUT /api/users/{name}", {"password_hash": "", "tags": "monitoring"}),
        (ADMIN, ("create", "/permissions/new", EVERYTHING), f"PUT {GRANT}", EVERYTHING),
        (ADMIN, ("list", "/permissions"), "GET /api/permissions", f"GET {GRANT}"),
        (
            ADMIN,
            None,
            "GET /api/vhosts/{vhost}/permissions",
            "GET /api/users/{user=new}/permissions",
        ),
        (ADMIN, ("set", "/permissions/new", {"read": ""})),
        (ADMIN, ("delete", "/permissions/new"), f"DELETE {GRANT}"),
        (ADMIN, None, "GET /api/users/without-permissions"),
        (
            ADMIN,
            ("create", "/topic_permissions/new/amq.topic", KEYS),
            f"PUT {TOPICS_OF}",
            KEYS | {"exchange": "amq.topic"},
        ),
        (ADMIN, ("list", "/topic_permissions"), "GET /api/topic-permissions", f"GET {TOPICS_OF}"),
        (
            ADMIN,
            None,
            f"GET {TOPICS_OF}/{{exchange=amq.topic}}",
            "GET /api/vhosts/{vhost}/topic-permissions",
            "GET /api/users/{user=new}/topic-permissions",
        ),
        (
            ADMIN,
            ("set", "/topic_permissions/new/amq.topic", {"read": ""}),
            f"DELETE {TOPICS_OF}/{{exchange=other}}",
        ),
        (ADMIN, ("delete", "/topic_permissions/new/amq.topic"), f"DELETE {TOPICS_OF}"),
        (
            ADMIN,
            ("set", "/users/new", {"max_channels": 5}),
            "PUT /api/user-limits/{user=new}/{limit=max-channels}",
            {"value": 5},
        ),
        (ADMIN, None, "GET /api/user-limits", "GET /api/user-limits/{user=new}"),
        (ADMIN, None, "DELETE /api/user-limits/{user=new}/{limit=max-channels}"),
        (ADMIN, None, "POST /api/users/bulk-delete", {"users": ["nobody"]}),
        (ADMIN, ("delete", "/users/new"), "DELETE /api/users/{name}"),
    ],
    "vhosts": [
        (ADMIN, ("create", "/vhosts/new"), "PUT /api/vhosts/{name}"),
        (ADMIN, ("set", "/vhosts/new", {"default_queue_type": "quorum"})),
        (
            ADMIN,
            ("set", "/vhosts/{vhost}", {"max_queues": 50}),
            "PUT /api/vhost-limits/{vhost}/{limit=max-queues}",
            {"value": 50},
        ),
        (LOOK, None, "GET /api/vhost-limits/{vhost}"),
        (ANY, None, "GET /api/vhost-limits"),
        (ADMIN, None, "DELETE /api/vhost-limits/{vhost}/{limit=max-queues}"),
        (
            ADMIN,
            None,
            "POST /api/vhosts/{vhost}/deletion/protection",
            "DELETE /api/vhosts/{vhost}/deletion/protection",
            f"POST /api/vhosts/{{vhost}}/start/{NODE}",
        ),
        (MONITOR, ("list", "/vhosts")),
        (ANY, None, "GET /api/vhosts"),
        (MONITOR, None, "GET /api/vhosts/{name}"),
        (ADMIN, ("delete", "/vhosts/new"), "DELETE /api/vhosts/{name}"),
    ],
    "queues": [
        *lists("queues"),
        (MANAGE, ("create", "/queues/new"), "PUT /api/queues/{vhost}/{name}"),
        (LOOK, ("get", "/queues/new"), "GET /api/queues/{vhost}/{name}"),
        (MANAGE, ("set", "/queues/new", {"max_length": 1})),
        (POLICY, ("set", "/queues/new", {"dead_letter_exchange": "x"})),
        (MANAGE, ("delete", "/queues/new"), "DELETE /api/queues/{vhost}/{name}"),
        (MANAGE, ("take", "/queues/q"), "POST /api/queues/{vhost}/{name=q}/get", TAKE),
        *of_messages("/queues/q", LOOK, MANAGE),
        *((LOOK, (name, "/queues/q")) for name in ("rules", "bindings", "dead_letters")),
        *((LOOK, (name, "/exchanges/x")) for name in ("route", "bindings")),
        (MANAGE, None, "DELETE /api/queues/{vhost}/{name=dead-letters}/contents"),
        (ANY, None, "GET /api/queues/detailed"),
        *lists("consumers"),
    ],
    "exchanges": [
        *lists("exchanges"),
        (MANAGE, ("create", "/exchanges/new"), "PUT /api/exchanges/{vhost}/{name}"),
        (LOOK, ("get", "/exchanges/new"), "GET /api/exchanges/{vhost}/{name}"),
        (
            MANAGE,
            ("publish", "/exchanges/x", {"key": "k"}),
            "POST /api/exchanges/{vhost}/{name=x}/publish",
            "POST /api/exchanges/{vhost}//publish",
            message("q"),
        ),
        (MANAGE, ("delete", "/exchanges/new"), "DELETE /api/exchanges/{vhost}/{name}"),
    ],
    "bindings": [
        *lists("bindings"),
        (
            MANAGE,
            ("create", "/bindings", {"source": "x", "destination": "q", "key": "new"}),
            f"POST {BETWEEN}",
            {"routing_key": "new"},
        ),
        (LOOK, ("get", "/bindings/x>q:new"), f"GET {BETWEEN}", f"GET {BETWEEN}/{{name}}"),
        (LOOK, None, "GET /api/queues/{vhost}/{name=q}/bindings"),
        (LOOK, None, "GET /api/exchanges/{vhost}/{name=x}/bindings/{end=source}"),
        (MANAGE, ("delete", "/bindings/x>q:new"), f"DELETE {BETWEEN}/{{name}}"),
    ],
    "policies": [
        (
            POLICY,
            ("create", "/policies/new", {"pattern": "z", "definition": {"max-length": 9}}),
            "PUT /api/policies/{vhost}/{name}",
            {"pattern": "z", "definition": {"max-length": 9}},
        ),
        *lists("policies"),
        (LOOK, ("get", "/policies/new"), "GET /api/policies/{vhost}/{name}"),
        (POLICY, ("set", "/policies/new", {"priority": 3})),
        (POLICY, ("delete", "/policies/new"), "DELETE /api/policies/{vhost}/{name}"),
    ],
    "operator policies": [
        (
            ADMIN,
            ("create", "/operator_policies/new", BOUND),
            "PUT /api/operator-policies/{vhost}/{name}",
            BOUND,
        ),
        (
            LOOK,
            ("list", "/operator_policies"),
            "GET /api/operator-policies/{vhost}",
            "GET /api/operator-policies/{vhost}/{name}",
        ),
        (ANY, None, "GET /api/operator-policies"),
        (ADMIN, ("set", "/operator_policies/new", {"priority": 3})),
        (
            ADMIN,
            ("delete", "/operator_policies/new"),
            "DELETE /api/operator-policies/{vhost}/{name}",
        ),
    ],
    "shovels": [
        (
            ADMIN,
            ("create", "/shovels/new", SHOVEL | {"paused": True}),
            f"PUT {PARAMETER}",
            {
                "value": {
                    "src-uri": "amqp:///{vhost}",
                    "src-queue": "far",
                    "dest-uri": "amqp:///{vhost}",
                    "dest-queue": "q",
                }
            },
        ),
        (ADMIN, ("list", "/shovels"), "GET /api/shovels", "GET /api/shovels/{vhost}"),
        (ADMIN, None, "GET /api/parameters", "GET /api/parameters/{component=shovel}"),
        (ADMIN, None, "GET /api/parameters/{component=shovel}/{vhost}"),
        (ADMIN, None, f"GET {PARAMETER}", "GET /api/shovels/vhost/{vhost}/{name}"),
        (ADMIN, ("restart", "/shovels/new"), "DELETE /api/shovels/vhost/{vhost}/{name}/restart"),
        (ADMIN, ("set", "/shovels/new", {"prefetch": 7})),
        (ADMIN, ("delete", "/shovels/new"), f"DELETE {PARAMETER}"),
        (ADMIN, None, f"PUT {PARAMETER}", {"value": {"src-queue": "idle", "dest-queue": "q"}}),
        (ADMIN, None, "DELETE /api/shovels/vhost/{vhost}/{name}"),
    ],
    "names": [
        (ADMIN, ("create", "/jndi/new", {"target": "q"})),
        (LOOK, ("list", "/jndi")),
        (ADMIN, ("set", "/jndi/new", {"target": "idle"})),
        (ADMIN, ("delete", "/jndi/new")),
    ],
    "subscriptions": [
        (LOOK, ("list", "/subscriptions")),
        *of_messages("/subscriptions/administrator/kept", LOOK, ADMIN),
        (ADMIN, ("delete", "/subscriptions/administrator/kept")),
    ],
    "mqtt": [
        *(
            row
            for kind, name in (("sessions", "administrator%2Fmeter"), ("retained", "state"))
            for row in (
                (LOOK, ("list", f"/mqtt_{kind}"), f"GET /api/mqtt/{kind}/{{vhost}}"),
                (LOOK, None, f"GET /api/mqtt/{kind}/{{vhost}}/{{name={name}}}"),
                (ANY, None, f"GET /api/mqtt/{kind}"),
            )
        ),
        (LOOK, ("why", "/mqtt_sessions/administrator/meter")),
        (ADMIN, ("view", "/mqtt_retained/state")),
        (
            ADMIN,
            ("delete", "/mqtt_retained/state"),
            "DELETE /api/mqtt/retained/{vhost}/{name=state}",
        ),
        (
            ADMIN,
            ("delete", "/mqtt_sessions/administrator/meter"),
            "DELETE /api/mqtt/sessions/{vhost}/{name=administrator%2Fmeter}",
        ),
    ],
    "streams": [
        (
            MANAGE,
            ("create", "/streams/new", {}),
            "PUT /api/queues/{vhost}/{name}",
            {"arguments": {"x-queue-type": "stream"}},
        ),
        (LOOK, ("list", "/streams"), "GET /api/stream/{vhost}/{name}/tracking"),
        *((LOOK, (command, "/streams/new")) for command in ("view", "consumers", "publishers")),
        *((LOOK, (command, "/streams/new")) for command in ("why", "history")),
        (LOOK, ("loaded", "/streams/new", {"source": "a"})),
        (ADMIN, ("load", "/streams/new", {"source": "a", "sequences": {"p": 1}})),
        (MANAGE, ("forget_publisher", "/streams/new", {"publisher": "p"})),
        (MANAGE, ("store_offset", "/streams/new", {"consumer": "c", "offset": -1})),
        (LOOK, ("list", "/stream_consumers"), "GET /api/stream/consumers/{vhost}"),
        (LOOK, None, "GET /api/stream/connections/{vhost}"),
        (ANY, None, "GET /api/stream/consumers", "GET /api/stream/connections"),
        (MANAGE, ("delete", "/stream_consumers/new/c")),
        (MANAGE, ("delete", "/streams/new")),
    ],
    "backlogs": [(LOOK, ("list", "/backlogs")), *of_messages("/backlogs/far", LOOK, ADMIN)],
    "connections": [
        (MONITOR, ("list", "/connections"), "GET /api/connections/{name=PEER}"),
        (MONITOR, ("list", "/channels"), "GET /api/channels/{name=PEER%20(1)}"),
        (ANY, None, "GET /api/connections", "GET /api/channels"),
        (ANY, None, "GET /api/connections/{connection=PEER}/channels"),
        (LOOK, None, "GET /api/vhosts/{vhost}/connections", "GET /api/vhosts/{vhost}/channels"),
        (MONITOR, None, "GET /api/connections/username/{user=administrator}"),
        (ADMIN, None, "DELETE /api/connections/username/{user=nobody}"),
        (ADMIN, ("close", "/connections/PEER"), "DELETE /api/connections/{name=PEER}"),
    ],
    "a connection deleted": [(ADMIN, ("delete", "/connections/PEER"))],
    "network": [
        (ADMIN, ("create", "/routes/new")),
        *((MONITOR, ("list", f"/{kind}")) for kind in ("routes", "routers", "ha", "instances")),
        (ADMIN, ("delete", "/routes/new")),
        (ADMIN, ("forget", "/routers/far", {"discard": True})),
        (ADMIN, ("create", "/links/new", {"url": "smqp://127.0.0.1:{closed_port}"})),
        (MONITOR, ("list", "/links")),
        (ADMIN, ("delete", "/links/new")),
        (ADMIN, ("switchover", "/ha")),
        (ADMIN, ("delete", "/instances/gone")),
        (ADMIN, ("take_set_aside", "/ha", {"piece": "", "is_last": False})),
        (ADMIN, ("compare_set_aside", "/ha", {"definitions": []})),
    ],
    "settings": [
        (ADMIN, ("list", "/settings")),
        (ADMIN, ("set", "/settings/queues.delivery_limit", {"value": 7})),
        (ADMIN, ("reset", "/settings/queues.delivery_limit")),
        (MONITOR, ("list", "/stacks")),
        (ADMIN, ("retire", "/stacks/smqp/400")),
        (ADMIN, ("reinstate", "/stacks/smqp/400")),
        (ADMIN, ("restore", "/stacks/smqp/400")),
    ],
    "store": [
        (MONITOR, ("get", "/store")),
        (MONITOR, ("list", "/memory")),
        (ADMIN, ("snapshot", "/store")),
        (ADMIN, ("read_snapshot", "/store", {"file": "none", "offset": 0})),
        (ADMIN, ("end_snapshot", "/store")),
        (ADMIN, ("raise_format", "/store")),
    ],
    "traces": [
        (ADMIN, ("create", "/traces/new", {"user": "nobody"})),
        (ADMIN, ("list", "/traces")),
        (ADMIN, ("stop", "/traces/new")),
        (ADMIN, ("delete", "/traces/new")),
    ],
}
ONLY_LOOK = (
    *("describe", "list", "get", "why", "view", "forms", "check_release", "attention", "history"),
    *("rules", "bindings", "dead_letters", "route"),
)
FAIL_ANYWAY = (
    "discard",
    "switchover",
    "take_set_aside",
    "forget",
    "read_snapshot",
    "delete /instances/gone",
)
"""For those who may, these get as far as finding no HA group, a configured router, or nothing."""
OWN_LOGIN_ROUTES = {
    "GET /ws",
    "GET /mqtt",
    "POST /explorer/login",
    "POST /explorer/ask",
    "POST /explorer/logout",
    "POST /explorer/sign-on",
}
