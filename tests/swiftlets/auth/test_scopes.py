"""What a token's claims grant, by RabbitMQ's rules."""

import urllib.parse

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parleymq.stacks.model.errors import AccessRefused
from parleymq.swiftlets.auth.oauth.claims import user_of
from parleymq.swiftlets.auth.oauth.settings import OAuthSettings
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.topic_permissions import matches_any


def user(claims, **options):
    return user_of({"sub": "ann"} | claims, OAuthSettings(audience="mq", **options))


def may_read(someone, vhost, name, key=None):
    if someone.permission(vhost) is None:
        return False
    rights = Principal(someone).rights(vhost)
    patterns = None if key is None else rights.key_patterns("read", name)
    return rights.allows("read", name) and (patterns is None or matches_any(patterns, key))


@pytest.mark.parametrize(
    ("scope", "allowed", "refused"),
    [
        ("read:*/*", "any q", None),
        ("read:%2F/q", "/ q", "/ qq"),
        ("read:v/a.b", "v a.b", "v aXb"),
        ("read:v*/q*x", "v1 q.1x", "v1 q.1xy"),
        ("read:v/%2A", "v *", "v q"),
        ("read:v/%E6%97%A5*", "v 日本", "v 本日"),
        ("read:v/日本", "v 日本", "v 日"),
        ("read:v/q", "v q", "v q\n"),
        ("read:v/*.x", "v a.x", "v a.x.x"),
        ("read:v/q%zz", None, "v q%zz"),
        ("read:v", None, "v v"),
        ("read:v/q/k/more", None, "v q"),
        ("write:v/q", None, "v q"),
        ("tag:administrator", None, "v q"),
        ("read:*/{vhost}-{sub}-*", "/ /-ann-1", "v /-ann-1"),
        ("read:v/{star}", "v */a", "v q/a"),
        ("read:v/{missing}", "v missing", "v q"),
        ("read:v/{sub", None, "v ann"),
        ("read:v/x", "v x", "v x key"),
        ("read:v/x/*", "v x key", "v y key"),
        ("read:v/x*/u.{sub}.*", "v x1 u.ann.#", "v x1 u.#"),
        ("read:v/x/u.{hash}.*", "v x", "v x u.#.a"),
        ("read:v/x/%7Busername%7D", "v x {username}", "v x ann"),
    ],
)
def test_a_scope_grants_what_it_names(scope, allowed, refused):
    someone = user({"scope": f"mq.{scope}", "star": "*/a", "hash": "#"})
    assert allowed is None or may_read(someone, *allowed.split(" "))
    assert refused is None or not may_read(someone, *refused.split(" "))


def scanned(parts, name):
    """Whether the name has the parts in order, each taken where it first occurs."""
    first, *rest = parts
    at = len(first) if name.startswith(first) else -1
    for part in rest:
        found = name.find(part, at)
        at = -1 if -1 in (at, found) else found + len(part)
    return at == len(name) or (at >= 0 and rest[-1:] == [""])


TEXTS = st.text("ab.*/+%{\\ü\n ", max_size=3)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3))
def test_wildcards_agree_with_a_plain_scan(pieces):
    parts, name = [part for part, _ in pieces], "".join(map("".join, pieces))
    pattern = "*".join(urllib.parse.quote_plus(part) for part in parts)
    assert may_read(user({"scope": [f"mq.read:v/{pattern}"]}), "v", name) == scanned(parts, name)


READ = "mq.read:v/q"
DETAILS = {"type": "mq", "actions": ["read"], "locations": ["cluster:m*/vhost:v/queue:q"]}


@pytest.mark.parametrize(
    ("claims", "options"),
    [
        ({"scope": "openid api://read:v/q"}, {"scope_prefix": "api://"}),
        ({"scope": "read:v/q"}, {"scope_prefix": ""}),
        ({"scope": ["reader", 7]}, {"scope_aliases": {"reader": (READ,)}}),
        ({"roles": READ}, {"scope_claims": ("roles",)}),
        ({"https://a.example/roles": [READ]}, {"scope_claims": ("https://a.example/roles",)}),
        ({"a": [{"b": {"c": [READ]}}, 1]}, {"scope_claims": ("a.b.c",)}),
        ({"more": {"mq": "read:v/q", "other": "read:*/*"}}, {"scope_claims": ("more",)}),
        ({"r": {"s": ["x"]}}, {"scope_claims": ("r.s",), "scope_aliases": {"x": (READ,)}}),
        ({"authorization_details": [DETAILS]}, {"resource_type": "mq"}),
    ],
)
def test_scopes_are_found_where_the_settings_say(claims, options):
    assert may_read(user(claims, **options), "v", "q")
    assert not may_read(user(claims, **options), "v", "other")
    assert not may_read(user(claims), "v", "q")


def test_a_requesting_party_token_needs_no_setting():
    assert may_read(user({"authorization": {"permissions": [{"scopes": [READ]}]}}), "v", "q")


def test_details_for_another_cluster_grant_nothing():
    details = DETAILS | {"locations": "cluster:other", "actions": ["read", "administrator"]}
    someone = user({"authorization_details": [details]}, resource_type="mq")
    assert (someone.tags, someone.grants) == ((), frozenset())


def test_the_name_is_the_first_claim_that_has_one():
    options = {"username_claims": ("email", "nick")}
    assert user({"email": 5, "nick": "annie"}, **options).name == "annie"
    assert user({}, **options).name == "ann"
    assert user({"sub": None, "client_id": "shop"}).name == "shop"
    for name in (None, "a\0b", "\ud800", "x" * 256):
        with pytest.raises(AccessRefused):
            user({"sub": name})


def test_an_empty_claim_does_not_leave_a_bare_wildcard():
    claims = {"sub": "ann", "team": "", "scope": "mq.read:*/{team}*"}
    rights = Principal(user_of(claims, OAuthSettings(audience="mq"))).rights("/")
    assert not rights.allows("read", "orders")
