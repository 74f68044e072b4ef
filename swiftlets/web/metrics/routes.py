"""`/metrics`, and the two further paths of RabbitMQ's plugin."""

from collections.abc import Iterator
from typing import Final

from aiohttp import web

from parleymq.swiftlets.ha.swiftlet import HaSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced
from parleymq.swiftlets.mgmt.call import MONITORING, Call
from parleymq.swiftlets.web.guard import require_serving
from parleymq.swiftlets.web.logins import Logins
from parleymq.swiftlets.web.replies import Refusal
from parleymq.swiftlets.web.swiftlet import WebSettings

from . import ha, instance, queues, rabbitmq, router, streams
from .sums import Sums
from .text import lines

_CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"


class Metrics:
    def __init__(self, kernel: Kernel, logins: Logins, settings: WebSettings) -> None:
        self._kernel = kernel
        self._logins = logins
        self._settings = settings
        self._ha = kernel.get(HaSwiftlet)
        self._sums = Sums(kernel)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/metrics", self._metrics),
            web.get("/metrics/per-object", self._per_object),
            web.get("/metrics/detailed", self._detailed),
        ]

    async def _metrics(self, request: web.Request) -> web.Response:
        call, settings = await self._log_in(request), self._settings
        ours = [*instance.families(self._kernel), *ha.of_instance(self._ha)]
        theirs = []
        if call is not None:
            survey = await self._sums.survey(with_ages=True)
            require_serving(self._kernel)
            ours += [*ha.of_group(self._ha), *await router.families(call)]
            scheduler, most = self._kernel.scheduler, settings.metrics_queues
            ours += await queues.families(scheduler, survey, most)
            lags = await streams.lags(scheduler, survey, most)
            ours += await streams.families(scheduler, survey, lags, most)
            if settings.metrics_rabbitmq_names:
                theirs = await rabbitmq.aggregated(call, survey)
                theirs += streams.as_in_rabbitmq(survey, lags, per_object=False)
        return await self._reply(lines("parleymq_", ours), lines("rabbitmq_", theirs))

    async def _per_object(self, request: web.Request) -> web.Response:
        if (call := await self._log_in_for_rabbitmq(request)) is None:
            return await self._reply()
        survey = await self._sums.survey(with_ages=False)
        families = await rabbitmq.per_object(call, survey)
        lags = await streams.lags(self._kernel.scheduler, survey, 0)
        families += streams.as_in_rabbitmq(survey, lags, per_object=True)
        return await self._reply(lines("rabbitmq_", families))

    async def _detailed(self, request: web.Request) -> web.Response:
        if await self._log_in_for_rabbitmq(request) is None:
            return await self._reply()
        groups, vhosts = (set(request.query.getall(name, ())) for name in ("family", "vhost"))
        survey = await self._sums.survey(with_ages=False)
        return await self._reply(
            lines("rabbitmq_", rabbitmq.identity(self._kernel, "detailed")),
            lines(
                "rabbitmq_detailed_", await rabbitmq.detailed(self._kernel, survey, groups, vhosts)
            ),
        )

    async def _log_in(self, request: web.Request) -> Call | None:
        """A standby has no users to check a login against, so it gets no call."""
        if self._ha.settings.group and not self._kernel.is_serving():
            return None
        require_serving(self._kernel)
        call = await self._logins.basic(request)
        call.require_tag("read /metrics", MONITORING)
        return call

    async def _log_in_for_rabbitmq(self, request: web.Request) -> Call | None:
        call = await self._log_in(request)
        if not self._settings.metrics_rabbitmq_names:
            raise Refusal(404, "this path needs --metrics-rabbitmq-names true")
        return call

    async def _reply(self, *parts: Iterator[str]) -> web.Response:
        body = bytearray()
        for part in parts:
            async for some in sliced(self._kernel.scheduler, part, CHEAP_ITEMS // 2):
                body += "".join(some).encode()
        return web.Response(body=body, headers={"Content-Type": _CONTENT_TYPE})
