"""What a login costs, whom it waits for, and what a refusal gives away."""

import concurrent.futures
import re
from unittest import mock

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.auth.directory import Directories
from parleymq.swiftlets.auth.passwords import Attempt, Passwords
from parleymq.swiftlets.auth.thread_pool import MAX_WAIT_MS
from parleymq.swiftlets.auth.users import User, Users, Verifier
from testbed.web import Http, http_url
from tests.support.raw_client import RawClient
from tests.support.store_rig import StoreRig


class Desk:
    """Password checks on a clock in the test's hands, with the user ann."""

    def __init__(self, directories):
        self.rig, self.answers = StoreRig(), []
        users = Users(self.rig.store)
        users.put(User(name="ann", verifier=Verifier.of("right")), save=False)
        found = Directories(self.rig.turn, users, directories)
        self.passwords = Passwords(self.rig.turn, users, b"secret", found)

    def attempt(self, name, password, source="here"):
        def done(user):
            self.answers.append((source, user is not None))

        self.passwords.check(Attempt(name, password, source, False, done))

    def settle(self):
        while self.rig.turn.clock.step():
            pass


@pytest.fixture
def hashed():
    with mock.patch.object(Verifier, "accepts", autospec=True, side_effect=Verifier.accepts) as spy:
        yield spy


def test_a_host_that_guesses_delays_only_itself():
    desk = Desk([])
    for _ in range(50):
        desk.attempt("ann", "wrong", "guesser")
    desk.attempt("ann", "right")
    desk.settle()
    assert desk.answers.index(("here", True)) < 8
    assert desk.answers.count(("guesser", False)) == 50


def test_a_crowd_with_one_right_password_is_hashed_a_few_times(hashed):
    desk = Desk([])
    for _ in range(500):
        desk.attempt("ann", "right")
    desk.settle()
    assert desk.answers == [("here", True)] * 500
    assert hashed.call_count <= 4


def test_with_a_directory_every_refusal_takes_a_hash_and_the_directorys_time(hashed):
    directory = mock.Mock(**{"find.return_value": None})
    desk = Desk([directory])
    directory.check_password.side_effect = lambda *_: desk.rig.clock.advance(3000)
    desk.attempt("stranger", "wrong")
    desk.settle()
    assert (hashed.call_count, desk.answers) == (1, [("here", False)])
    desk.attempt("ann", "wrong")
    for elapsed_ms, answers in ((0, 1), (2999, 1), (1, 2)):
        desk.rig.clock.advance(elapsed_ms)
        desk.settle()
        assert (hashed.call_count, desk.answers) == (2, [("here", False)] * answers)
    directory.check_password.assert_called_once_with("stranger", "wrong")


def test_a_directory_that_times_out_delays_no_refusal_of_a_local_user():
    def time_out(name, password):
        desk.rig.clock.advance(5000)
        raise TimeoutError

    desk = Desk([mock.Mock(check_password=time_out, **{"find.return_value": None})])
    for count, name in enumerate(("stranger", "ann"), 1):
        desk.attempt(name, "wrong")
        desk.settle()
        assert desk.answers == [("here", False)] * count


@pytest.mark.parametrize(("thread_safe", "at_once"), [(True, 32), (False, 1)])
def test_logins_that_find_a_directory_busy_for_too_long_are_refused(thread_safe, at_once):
    directory = mock.Mock(thread_safe=thread_safe, **{"find.return_value": None})
    desk = Desk([directory])
    for _ in range(100):
        desk.attempt("stranger", "pw")
    desk.rig.clock.advance(MAX_WAIT_MS + 1)
    desk.settle()
    assert (directory.check_password.call_count, len(desk.answers)) == (at_once, 100)


def test_scram_treats_real_imported_and_unknown_users_alike():
    def conversation(name):
        with RawClient(router.port) as client:
            opening = f"n,,n={name},r=nonce".encode()
            client.greet().send("connect", vhost="/", mechanism="SCRAM-SHA-256", response=opening)
            challenge = client.expect("challenge").fields["data"]
        with pytest.raises(parleymq.AccessRefused) as refusal:
            parleymq.connect(f"smqp://{name}:wrong@127.0.0.1:{router.port}")
        return len(challenge), re.sub(f"'{name}'", "", str(refusal.value))

    with parleymq.Router(admin_password="pw") as router:
        with Admin(f"smqp://admin:pw@127.0.0.1:{router.port}") as admin:
            admin.import_definitions({"users": [{"name": "moved", "password": "pw"}]})
        assert conversation("admin") == conversation("moved") == conversation("nobody")


def test_a_storm_of_http_logins_refuses_no_right_password(router):
    clients = [Http(http_url(router), "guest", word) for word in ("wrong", "wrong", "guest")] * 70
    with concurrent.futures.ThreadPoolExecutor(len(clients)) as pool:
        statuses = list(pool.map(lambda api: api("GET", "/api/whoami").status, clients))
    assert statuses == [401, 401, 200] * 70
