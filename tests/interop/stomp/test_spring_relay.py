from pathlib import Path

from tests.support.java import JavaProgram

JARS = (
    "org.springframework:spring-messaging:6.2.8",
    "org.springframework:spring-context:6.2.8",
    "io.projectreactor.netty:reactor-netty:1.2.7",
)


def test_the_relay_carries_its_own_session_and_a_browsers(router, session):
    session.send("in", "from the native client")
    program = JavaProgram(Path(__file__).parent / "SpringRelay.java", *JARS)
    assert program.run(router.port).splitlines() == [
        "available true",
        "CONNECTED 1.2",
        "RECEIPT r",
        "MESSAGE /topic/a.b from the application",
        "MESSAGE 1 from the native client",
        "RECEIPT bye",
    ]
    assert session.consumer("out").receive(30).body == "to the native client"
    assert not list(session.browse("in"))
