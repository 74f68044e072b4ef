"""The scenarios of test_amqp091_clients.py, with pika."""

import sys

import pika

REPLY_TO = "amq.rabbitmq.reply-to"


def collect(queue, into):
    def on_message(channel, method, properties, body):
        into.append(body.decode())
        channel.basic_ack(method.delivery_tag)

    connection.channel().basic_consume(queue, on_message)


def wait_for(condition):
    while not condition():
        connection.process_data_events(0.01)


def serve(channel, method, request, body):
    reply = pika.BasicProperties(correlation_id=request.correlation_id, headers=request.headers)
    channel.basic_publish("", request.reply_to, body.upper(), reply)
    channel.basic_publish("amq.topic", "served.request", body)
    channel.basic_ack(method.delivery_tag)


connection = pika.BlockingConnection(pika.URLParameters(sys.argv[1]))
main = connection.channel()
main.confirm_delivery()

main.queue_declare("work", durable=True)
shares = [[], []]
for share in shares:
    collect("work", share)
for body in "123456":
    main.basic_publish("", "work", body, pika.BasicProperties(delivery_mode=2))
wait_for(lambda: sum(map(len, shares)) == 6)
print("competing", *map("".join, shares))

main.exchange_declare("news", "fanout")
copies = [[], []]
for copy in copies:
    queue = main.queue_declare("", exclusive=True).method.queue
    main.queue_bind(queue, "news")
    collect(queue, copy)
for body in "abc":
    main.basic_publish("news", "", body)
wait_for(lambda: sum(map(len, copies)) == 6)
print("subscribers", *map("".join, copies))

connection.channel().basic_consume("requests", serve)
replies = []
main.basic_consume(REPLY_TO, lambda *reply: replies.append(reply), auto_ack=True)
for queue in ("requests", "native-requests"):
    main.basic_publish(
        "", queue, "ping", pika.BasicProperties(reply_to=REPLY_TO, correlation_id="7")
    )
    wait_for(lambda: replies)
    _, _, properties, body = replies.pop()
    print("reply", properties.correlation_id, body.decode())
connection.close()
