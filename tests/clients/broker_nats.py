"""NATS JetStream through nats-py."""

import asyncio
import json

import nats

from stored import emit

STREAM_NOT_FOUND = 10059
TIMEOUT_SECONDS = 5
# Half of what the server lets pile up for a client before it disconnects it.
BATCH_BYTES = 32 << 20
BATCH_MESSAGES = 5000
BATCH_ENDS = ("Batch Completed", "Message Size Exceeds MaxBytes")


class ApiError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code = error.get("err_code")


class Client:
    def __init__(self, urls):
        self.run = asyncio.new_event_loop().run_until_complete
        connecting = nats.connect(urls, allow_reconnect=False, max_reconnect_attempts=1)
        self.nats = self.run(connecting)

    def close(self):
        self.run(self.nats.close())

    def api(self, subject, request=None):
        """Plain JSON, since the library's classes drop the settings they do not know."""
        payload = json.dumps(request).encode() if request else b""
        reply = self.nats.request(f"$JS.API.{subject}", payload, TIMEOUT_SECONDS)
        answer = json.loads(self.run(reply).data)
        if "error" in answer:
            raise ApiError(answer["error"])
        return answer

    def info(self, name):
        try:
            return self.api(f"STREAM.INFO.{name}")
        except ApiError as error:
            if error.code == STREAM_NOT_FOUND:
                return None
            raise

    def create(self, name, config):
        self.api(f"STREAM.CREATE.{name}", {"name": name} | config)

    def delete(self, name):
        self.api(f"STREAM.DELETE.{name}")

    def describe(self, name):
        info = self.info(name)
        return info and info["config"]

    def count(self, name):
        return self.info(name)["state"]["messages"]

    def update(self, name, changes):
        self.api(f"STREAM.UPDATE.{name}", self.describe(name) | changes)

    def leader(self, name):
        cluster = self.api(f"STREAM.INFO.{name}").get("cluster")
        return int(cluster["leader"].removeprefix("node")) if cluster else 0

    def object(self, bucket, name):
        store = self.run(self.nats.jetstream().object_store(bucket))
        return self.run(store.get(name)).data

    def read(self, name, bodies):
        info = self.info(name)
        if info is None:
            return
        if "cluster" in info and not info["cluster"].get("leader"):
            raise RuntimeError(
                f"{name} has no leader, so its length may be out of date"
            )
        if info["state"]["messages"] == 0:
            return
        config = {"ack_policy": "none", "headers_only": not bodies, "mem_storage": True}
        request = {"stream_name": name, "config": config}
        consumer = self.api(f"CONSUMER.CREATE.{name}", request)["name"]
        self.run(self.pull(name, consumer, info["state"]["messages"], bodies))
        self.api(f"CONSUMER.DELETE.{name}.{consumer}")

    async def pull(self, stream, consumer, remaining, bodies):
        inbox = self.nats.new_inbox()
        arrived = asyncio.Queue()
        await self.nats.subscribe(inbox, cb=arrived.put)
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        request = json.dumps({"batch": BATCH_MESSAGES, "max_bytes": BATCH_BYTES})
        await self.nats.publish(subject, request.encode(), reply=inbox)
        while remaining:
            message = await take(arrived)
            headers = message.headers or {}
            if not message.reply:
                # Not from the stream: the server says that a batch has ended, and why.
                if headers.get("Description") not in BATCH_ENDS:
                    raise RuntimeError(f"the read was cut short: {headers}")
                await self.nats.publish(subject, request.encode(), reply=inbox)
                continue
            if not bodies:
                # Added by the consumer, in place of the body.
                del headers["Nats-Msg-Size"]
            emit(message.subject, headers.get("Nats-Msg-Id"), headers, message.data)
            remaining -= 1


async def take(queue):
    # A timer for every message would cost more than the message.
    if queue.empty():
        return await asyncio.wait_for(queue.get(), TIMEOUT_SECONDS)
    return queue.get_nowait()
