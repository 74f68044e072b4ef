"""A router in the caller's process."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import uvloop

from parleymq.negotiation import Pins, Registry
from parleymq.stacks.kit.urls import host_and_port
from parleymq.startup import configured_registry, serve
from parleymq.swiftlets.kernel import config
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, sections
from parleymq.swiftlets.kernel.settings import declared
from parleymq.swiftlets.net.swiftlet import NetSwiftlet

T = TypeVar("T")


def _make_list(options: dict[str, Any], flag: str) -> None:
    if isinstance(value := options.get(flag), str):
        options[flag] = [value]


class Router:
    """A whole router on a thread of its own. Use it in `with`, or call `start` and `stop`.

    Options are those of `parleymq serve`, with underscores. Ports are free ones unless given.
    Without `data`, the store is a temporary folder that `stop` removes. `config` is a TOML file or
    its contents as a mapping. Of the environment, only PARLEYMQ_DISABLE_PLUGIN is read.
    """

    def __init__(
        self, config: str | Path | Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        self._config = config
        self._options = {
            name.replace("_", "-"): str(value) if isinstance(value, Path) else value
            for name, value in options.items()
            if value is not None
        }
        self._cleanup = contextlib.ExitStack()
        self._ended: concurrent.futures.Future[None] | None = None
        self._restarted: concurrent.futures.Future[None] | None = None
        self._kernel: Kernel | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def kernel(self) -> Kernel:
        if self._kernel is None:
            raise StartError("this router has not been started: use it in `with`, or call start()")
        return self._kernel

    @property
    def port(self) -> int:
        return self.kernel.get(NetSwiftlet).address[1]

    @property
    def url(self) -> str:
        return f"smqp://{host_and_port(self.kernel.get(NetSwiftlet).address)}"

    @property
    def amqp_url(self) -> str:
        return self.url.replace("smqp://", "amqp://guest:guest@")

    def start(self) -> Self:
        """Start the router, and return once it accepts connections."""
        if self._ended is not None:
            raise StartError("this router is already running")
        with contextlib.ExitStack() as cleanup:
            registry, settings = self._settings(cleanup)
            started: concurrent.futures.Future[None] = concurrent.futures.Future()
            ended: concurrent.futures.Future[None] = concurrent.futures.Future()
            arguments = (registry, settings, started, ended)
            threading.Thread(target=self._run, args=arguments, name="parleymq", daemon=True).start()
            started.result()
            atexit.register(self.stop)
            cleanup.callback(atexit.unregister, self.stop)
            self._ended, self._cleanup, self._process = ended, cleanup.pop_all(), os.getpid()
        return self

    def stop(self) -> None:
        """Stop the router.

        Raises StartError if it had stopped by itself, as after a failed sync.
        """
        ended, self._ended = self._ended, None
        # A forked child has no router thread, and the store is still its parent's.
        if ended is not None and self._process == os.getpid():
            with self._cleanup:
                with contextlib.suppress(RuntimeError):
                    self._loop.call_soon_threadsafe(self.kernel.stopping.set)
                ended.result()

    def restart(self) -> None:
        """Stop the router and start it again, with the same ports and the same store.

        Every connection is closed, and what is not durable is lost, as when a process restarts.
        """
        ended, self._restarted = self._check_running(), concurrent.futures.Future()
        self.call(Kernel.restart)
        concurrent.futures.wait([self._restarted, ended], return_when="FIRST_COMPLETED")
        if ended.done():
            ended.result()

    def call(self, function: Callable[[Kernel], T]) -> T:
        """Run a function on the router's thread, which is the only safe way to touch its kernel."""
        self._check_running()

        async def run() -> T:
            return function(self.kernel)

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def _check_running(self) -> "concurrent.futures.Future[None]":
        if self._ended is None or self._ended.done():
            raise StartError("this router is not running")
        return self._ended

    def _settings(self, cleanup: contextlib.ExitStack) -> tuple[Registry, dict[str, Any]]:
        given = self._config or {}
        file = given if isinstance(given, Mapping) else config.read_file(given)
        options = dict(self._options)
        for flag in ("plugin", "disable-plugin"):
            _make_list(options, flag)
        registry = configured_registry(file, options, {})
        for setting in declared(sections(registry)):
            if setting.repeated:
                _make_list(options, setting.flag)
            if setting.flag not in options and setting.key not in file.get(setting.section, {}):
                # Port 0 picks a free port. Busy polling would take the GIL from the application.
                if setting.key in ("port", "spin_us"):
                    options[setting.flag] = 0
                elif setting.flag == "data":
                    options["data"] = tempfile.mkdtemp(prefix="parleymq-")
                    cleanup.callback(shutil.rmtree, options["data"], ignore_errors=True)
        return registry, config.load(sections(registry), file, options, {})

    def _run(
        self,
        registry: Registry,
        settings: dict[str, Any],
        started: "concurrent.futures.Future[None]",
        ended: "concurrent.futures.Future[None]",
    ) -> None:
        def ready(kernel: Kernel) -> None:
            self._kernel, self._loop = kernel, asyncio.get_running_loop()
            if not kernel.restarts:
                started.set_result(None)
            elif self._restarted is not None and not self._restarted.done():
                self._restarted.set_result(None)

        try:
            uvloop.run(serve(registry, settings, Pins(), ready))
        except BaseException as error:
            (ended if started.done() else started).set_exception(error)
        else:
            ended.set_result(None)
