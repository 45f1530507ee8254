"""RabbitMQ through pika."""

import time

import pika
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

from stored import emit

NOT_FOUND = 404
TIMEOUT_SECONDS = 30
PREFETCH = 1000


class Client:
    def __init__(self, urls):
        self.nodes = [pika.URLParameters(url) for url in urls]
        self.connection = pika.BlockingConnection(self.nodes)

    def close(self):
        self.connection.close()

    def look_up(self, declare):
        """None if it is missing. On a channel of its own, which a miss closes."""
        try:
            return declare(self.connection.channel()).method
        except ChannelClosedByBroker as error:
            # A queue whose node is down has the same code, but is not missing.
            if error.reply_code == NOT_FOUND and "NOT_FOUND - no " in error.reply_text:
                return None
            raise

    def has_exchange(self, name):
        found = self.look_up(
            lambda channel: channel.exchange_declare(name, passive=True)
        )
        return found is not None

    def create(self, name, options):
        channel = self.connection.channel()
        channel.queue_declare(name, durable=True, arguments=options.get("arguments"))
        for exchange, key in options.get("bind", []):
            if not self.has_exchange(exchange):
                channel.exchange_declare(exchange, "topic", durable=True)
            channel.queue_bind(name, exchange, key)

    def delete(self, name):
        self.connection.channel().queue_delete(name)

    def describe(self, name):
        queue = self.look_up(lambda channel: channel.queue_declare(name, passive=True))
        if queue is None:
            return None
        return {"messages": queue.message_count, "consumers": queue.consumer_count}

    def get_first(self, name):
        """Waits out an election, in which a get fails and a declare may count 0."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            channel = self.connection.channel()
            try:
                return channel, channel.basic_get(name)
            except ConnectionClosedByBroker:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.25)
            self.connection = pika.BlockingConnection(self.nodes)

    def read(self, name, bodies):
        if self.describe(name) is None:
            return
        channel, (delivery, properties, body) = self.get_first(name)
        if delivery is None:
            return
        remaining = delivery.message_count
        channel.basic_qos(prefetch_count=PREFETCH)
        deliveries = channel.consume(name, inactivity_timeout=TIMEOUT_SECONDS)
        while True:
            headers = properties.headers or {}
            if properties.content_type is not None:
                headers["content-type"] = properties.content_type
            key = properties.message_id
            emit(delivery.routing_key, key, headers, body if bodies else b"")
            if remaining % (PREFETCH // 4) == 0:
                channel.basic_ack(delivery.delivery_tag, multiple=True)
            if remaining == 0:
                break
            delivery, properties, body = next(deliveries)
            if delivery is None:
                raise TimeoutError(f"{name} stopped {remaining} messages short")
            remaining -= 1
        channel.close()
