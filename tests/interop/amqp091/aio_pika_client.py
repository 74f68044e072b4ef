"""The scenarios of test_amqp091_clients.py, with aio-pika."""

import asyncio
import sys

from aio_pika import Message, connect_robust

REPLY_TO = "amq.rabbitmq.reply-to"


async def share_out(label, queues, exchange, key, bodies):
    shares, arrivals = [[] for _ in queues], asyncio.Semaphore(0)
    for queue, share in zip(queues, shares, strict=True):

        async def on_message(message, share=share):
            share.append(message.body.decode())
            await message.ack()
            arrivals.release()

        await queue.consume(on_message)
    for body in bodies:
        await exchange.publish(Message(body.encode(), delivery_mode=2), key)
    for _ in range(6):
        await arrivals.acquire()
    print(label, *map("".join, shares))


async def run(connection):
    main, other = await connection.channel(), await connection.channel()
    work = [await channel.declare_queue("work", durable=True) for channel in (main, other)]
    await share_out("competing", work, main.default_exchange, "work", "123456")

    news = await main.declare_exchange("news", "fanout")
    subscribers = [await channel.declare_queue(exclusive=True) for channel in (main, other)]
    for queue in subscribers:
        await queue.bind(news)
    await share_out("subscribers", subscribers, news, "", "abc")

    topic = await other.get_exchange("amq.topic")

    async def serve(request):
        reply = Message(
            request.body.upper(), correlation_id=request.correlation_id, headers=request.headers
        )
        await request.ack()
        await topic.publish(Message(request.body), "served.request")
        await other.default_exchange.publish(reply, request.reply_to)

    await (await other.get_queue("requests")).consume(serve)
    replies = asyncio.Queue()
    await (await main.get_queue(REPLY_TO)).consume(replies.put, no_ack=True)
    for queue in ("requests", "native-requests"):
        request = Message(b"ping", reply_to=REPLY_TO, correlation_id="7")
        await main.default_exchange.publish(request, queue)
        reply = await replies.get()
        print("reply", reply.correlation_id, reply.body.decode())


async def connect_and_run(url):
    async with await connect_robust(url) as connection:
        await run(connection)


asyncio.run(connect_and_run(sys.argv[1]))
