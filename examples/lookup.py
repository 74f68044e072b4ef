"""Find a connection factory and a queue by name.

Start a router with `parleymq serve`, or set PARLEYMQ_URL. Set SWIFTMQ_SMQP_VERSION=400 to see the
same name give an older factory.
"""

from parleymq.naming import Context


def main() -> None:
    context = Context()
    # An operator would do this once, and could later point the name elsewhere.
    context.rebind("jms/Greetings", "greetings")

    factory = context.lookup("QueueConnectionFactory")
    queue = context.lookup("jms/Greetings")
    with factory.connect() as connection:
        session = connection.session()
        session.producer(queue).send("hello")
        if message := session.consumer(queue).receive(timeout=10):
            print(f"{message.body} from {queue}, over smqp {connection.version}")
            message.ack()


if __name__ == "__main__":
    main()
