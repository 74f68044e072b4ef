"""Takes an order, and sends an invoice and a delivery note: all three, or none."""

import parleymq

with parleymq.connect() as connection:
    plain = connection.session()
    plain.send("orders", {"item": "lamp", "price": 40})

    session = connection.session(transacted=True)
    orders = session.consumer("orders")

    session.send("invoices", orders.receive().body["price"])
    session.rollback()
    print("after the rollback:", [message.body for message in plain.browse("invoices")])

    order = orders.receive()
    session.send("invoices", order.body["price"])
    session.send("deliveries", order.body["item"])
    session.commit()
    print("after the commit:", [message.body for message in plain.browse("invoices")])
