"""Subscribers pick from a topic by pattern and by selector. A durable one may be offline."""

import parleymq

with parleymq.connect() as connection:
    session = connection.session(acknowledge="auto")
    europe = session.consumer("topic:prices.eu.*")
    expensive = session.consumer("topic:prices.#", selector="price > 100")
    session.consumer("topic:prices.#", durable="archive").close()

    session.send("topic:prices.eu.tin", "tin", properties={"price": 30})
    session.send("topic:prices.us.gold", "gold", properties={"price": 2400})

    print("europe:", europe.receive().body)
    print("dear:", expensive.receive().body)
    with session.consumer("topic:prices.#", durable="archive") as archive:
        print("archive:", archive.receive().body, archive.receive().body)
    session.unsubscribe("archive")
