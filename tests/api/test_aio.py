"""What only the asyncio client has. The behaviour suite covers the rest."""

import asyncio

import pytest

from parleymq import aio
from tests.support.clients import PATIENCE, waiting


def test_send_many_takes_an_asynchronous_iterable_and_async_for_closes(router, session):
    async def numbers():
        for n in range(3):
            yield n

    async def main():
        async with aio.connect(router.url) as connection, connection.session() as own:
            async with own.producer("orders") as producer:
                assert await producer.send_many(numbers()) == 3
            return [message.body async for message in own.browse("orders")]

    assert asyncio.run(main()) == waiting(session, "orders") == [0, 1, 2]


def test_a_cancelled_call_loses_nothing_and_leaves_nothing_open(router, session):
    async def cancel(call):
        task = asyncio.ensure_future(call)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        assert task.cancelled()

    async def main():
        async with aio.connect(router.url) as connection:
            own = await connection.session()
            task = asyncio.ensure_future(own.consumer("topic:news", durable="reader"))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            consumer = await own.consumer("topic:news", durable="reader")
            await cancel(consumer.receive())
            await cancel(own.request("service", "unanswered"))
            await own.send("topic:news", "one")
            return (await consumer.receive(PATIENCE)).body

    assert asyncio.run(main()) == "one"


def test_many_requests_share_one_session(router):
    async def main():
        async with aio.connect(router.url) as connection:
            own = await connection.session()
            await own.consumer("double", listener=lambda message: message.reply(2 * message.body))
            return await asyncio.gather(*(own.request("double", n) for n in range(600)))

    assert [reply.body for reply in asyncio.run(main())] == list(range(0, 1200, 2))


def test_a_listener_may_close_its_own_connection(router, session):
    async def main():
        connection = await aio.connect(router.url)

        async def listener(message):
            await message.ack()
            await connection.close()

        own = await connection.session()
        await own.consumer("orders", listener=listener)
        return await own.join(PATIENCE)

    session.producer("orders").send_many(["first", "second"])
    assert asyncio.run(main())
    assert waiting(session, "orders") == ["second"]


@pytest.mark.filterwarnings("error")
def test_a_loop_that_ends_takes_its_connections_along(router, session):
    async def main():
        own = await (await aio.connect(router.url)).session()
        await own.send("orders", "held")
        await (await own.consumer("orders")).receive(PATIENCE)

    asyncio.run(main())
    assert session.consumer("orders").receive(PATIENCE).redelivered
