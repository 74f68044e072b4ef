import asyncio
import sys

import rstream
from rstream import AMQPMessage, ConsumerOffsetSpecification, OffsetType

LOGIN = {"host": "localhost", "port": int(sys.argv[1]), "username": "guest", "password": "guest"}
FIRST = ConsumerOffsetSpecification(OffsetType.FIRST, None)


async def text(message):
    return message.body.decode()


async def send(producer, first_id, *bodies, **options):
    """A first id of 0 leaves the ids to the client."""
    confirms = asyncio.Queue()
    messages = [AMQPMessage(body=body.encode()) for body in bodies]
    for at, message in enumerate(messages):
        message.publishing_id = first_id + at if first_id else None
    method = producer.send_sub_entry if "compression_type" in options else producer.send_batch
    await method("events", messages, on_publish_confirm=confirms.put_nowait, **options)
    assert (await confirms.get()).is_confirmed


async def read(start, count, **options):
    got = asyncio.Queue()

    def handle(message, context):
        got.put_nowait(f"{context.offset}={message.body.decode()}")

    async with rstream.Consumer(**LOGIN) as consumer:
        await consumer.subscribe(
            "events", handle, decoder=rstream.amqp_decoder, offset_specification=start, **options
        )
        return [await got.get() for _ in range(count)]


async def use_super_stream():
    got = asyncio.Queue()

    def handle(message, context):
        got.put_nowait(f"{context.stream}={message.body.decode()}")

    async def activated(is_active, context):
        return rstream.OffsetSpecification(OffsetType.FIRST, 0)

    # rstream remembers a producer's first route for every key, so each key has its own producer.
    for body in (b"eu", b"us"):
        async with rstream.SuperStreamProducer(
            **LOGIN,
            super_stream="orders",
            super_stream_creation_option=rstream.SuperStreamCreationOption(0, ["eu", "us"]),
            routing=rstream.RouteType.Key,
            routing_extractor=text,
        ) as producer:
            confirms = asyncio.Queue()
            await producer.send(AMQPMessage(body=body), on_publish_confirm=confirms.put_nowait)
            assert (await confirms.get()).is_confirmed
    async with rstream.SuperStreamConsumer(**LOGIN, super_stream="orders") as consumer:
        await consumer.subscribe(
            handle,
            decoder=rstream.amqp_decoder,
            properties={"single-active-consumer": "true", "name": "app", "super-stream": "orders"},
            consumer_update_listener=activated,
        )
        print("partitions:", *sorted([await got.get(), await got.get()]))


async def main():
    async with rstream.Producer(**LOGIN) as named, rstream.Producer(**LOGIN) as batching:
        await named.create_stream("events", {"max-length-bytes": 10**9})
        await send(named, 1, "a", "b", publisher_name="writer")
        await send(named, 2, "b", "c", publisher_name="writer")
        await send(batching, 0, "d", "e", compression_type=rstream.CompressionType.Gzip)
        print("first:", *await read(FIRST, 5))
        client = await named.default_client
        print("sequence:", await client.query_publisher_sequence("events", "writer"))
    print("from 4:", *await read(ConsumerOffsetSpecification(OffsetType.OFFSET, 4), 1))
    async with rstream.Consumer(**LOGIN) as consumer:
        await consumer.store_offset("events", "reader", 2)
        print("stored:", await consumer.query_offset("events", "reader"))
    async with rstream.Producer(**LOGIN, filter_value_extractor=text) as coloured:
        for colour in ("red", "blue"):
            await send(coloured, 0, colour)
    blue = rstream.FilterConfiguration(["blue"], lambda message: True, match_unfiltered=False)
    print("filtered:", *await read(FIRST, 1, filter_input=blue))
    await use_super_stream()


asyncio.run(asyncio.wait_for(main(), 60))
