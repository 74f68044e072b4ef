"""This benchmark compares `parleymq trace --json` with `tshark -T pdml`.

The capture repeats one real connection of each AMQP version, on which 1 KiB messages are sent,
confirmed, received and acknowledged one at a time. Output goes to /dev/null, and the two programs
run side by side, each timed by the processor time that it used.

The benchmark also times how fast the HTML page of a large trace opens.
"""

import io
import itertools
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import dpkt
import pika
import proton
from playwright.sync_api import sync_playwright
from proton.utils import BlockingConnection

from benchmarks.harness import Bench, Result, at_most, times
from testbed.captures import overheard, pcap_of, records_of, trace_of
from testbed.processes import COMMAND

CAPTURE_BYTES: Final = 100_000_000
PAGE_FRAMES: Final = 100_000
_ETHERNET: Final = bytes(12) + b"\x08\x00"
_MESSAGES: Final = 200
_BODY: Final = b"0123456789abcdef" * 64

Chunks = list[tuple[str, bytes]]


def run(bench: Bench) -> Iterator[Result]:
    with bench.new_router() as router:
        conversations = [overheard(router.port, client) for client in (_amqp10, _amqp091)]
    folder = bench.folder()
    size = sum(sum(map(len, records_of(conversation))) for conversation in conversations)
    capture = _capture(folder / "large.pcap", conversations, -(-CAPTURE_BYTES // size))
    megabytes = capture.stat().st_size / 1e6
    tshark = shutil.which("tshark")
    ours = _start([*COMMAND, "trace", "--json", capture])
    theirs = _start([tshark, "-n", "-r", capture, "-T", "pdml"]) if tshark else None
    seconds, memory = _cost(ours)
    peer_seconds, peer_memory = _cost(theirs) if theirs else (None, None)
    peer_rate = peer_seconds and megabytes / peer_seconds
    yield Result(
        "trace 100 MB as JSON, against tshark", "MB/s", megabytes / seconds, peer_rate, times(2)
    )
    yield Result("peak memory for that, against tshark", "MB", memory, peer_memory)

    if chromium := shutil.which("chromium"):
        frames = sum(len(trace_of(conversation).frames) for conversation in conversations)
        capture = _capture(folder / "page.pcap", conversations, -(-PAGE_FRAMES // frames))
        _cost(_start([*COMMAND, "trace", capture, "-o", folder / "page.html"]))
        seconds = _opening_seconds(chromium, folder / "page.html")
        yield Result("open a page of 100,000 frames", "s", seconds, target=at_most(2))


def _amqp10(port: int) -> None:
    connection = BlockingConnection(f"amqp://guest:guest@127.0.0.1:{port}")
    sender, receiver = connection.create_sender("one"), connection.create_receiver("one")
    for number in range(_MESSAGES):
        sender.send(proton.Message(body=_BODY, id=number, properties={"region": "eu"}))
        receiver.receive(30)
        receiver.accept()
    connection.close()


def _amqp091(port: int) -> None:
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port)) as connection:
        channel = connection.channel()
        channel.queue_declare("two", durable=True)
        channel.confirm_delivery()
        deliveries = channel.consume("two")
        for number in range(_MESSAGES):
            properties = pika.BasicProperties(message_id=str(number), headers={"region": "eu"})
            channel.basic_publish("", "two", _BODY, properties)
            channel.basic_ack(next(deliveries)[0].delivery_tag)


def _capture(file: Path, conversations: list[Chunks], rounds: int) -> Path:
    with file.open("wb") as out:
        writer = dpkt.pcap.Writer(out, snaplen=1 << 18)
        for number, conversation in zip(
            range(rounds * len(conversations)), itertools.cycle(conversations)
        ):
            for seconds, ip in dpkt.pcap.Reader(
                io.BytesIO(pcap_of(records_of(conversation, number=number)))
            ):
                writer.writepkt(_ETHERNET + ip, seconds)
    return file


def _start(command: list[str | Path]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _cost(process: subprocess.Popen[bytes]) -> tuple[float, float]:
    """Wait for the process to end, and return its CPU seconds and its peak megabytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def _opening_seconds(chromium: str, file: Path) -> float:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        began = time.monotonic()
        page.goto(file.as_uri())
        page.wait_for_selector("details")
        return time.monotonic() - began
