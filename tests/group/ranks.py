import asyncio


async def on_each(groups, call):
    """What `call(group)` returns at each rank."""
    return await asyncio.gather(*map(call, groups))


async def outcomes(groups, call):
    """What `call(group)` returns or raises at each rank."""
    async with asyncio.timeout(30):
        return await asyncio.gather(*map(call, groups), return_exceptions=True)
