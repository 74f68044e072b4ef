"""A service and its caller, with asyncio. Several requests wait at once."""

import asyncio

from parleymq import aio


async def shout(request: aio.Message) -> None:
    await request.reply(request.body.upper())


async def main() -> None:
    async with aio.connect() as service, aio.connect() as caller:
        await (await service.session()).consumer("shouts", listener=shout)
        session = await caller.session()
        requests = [session.request("shouts", word, timeout=30) for word in ("hello", "world")]
        print(*(reply.body for reply in await asyncio.gather(*requests)))


asyncio.run(main())
