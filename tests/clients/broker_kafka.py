"""Kafka through kafka-python."""

import time

from kafka import KafkaConsumer, TopicPartition
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ConfigResource,
    ConfigResourceType,
    KafkaAdminClient,
    ResourcePattern,
    ResourceType,
)

from stored import emit

UNKNOWN_TOPIC = 3
TIMEOUT_SECONDS = 15


class Client:
    def __init__(self, urls):
        self.urls = urls
        self.admin = KafkaAdminClient(bootstrap_servers=urls)

    def close(self):
        self.admin.close()

    def partitions(self, name):
        """In order; None if there is no such topic."""
        (topic,) = self.admin.describe_topics([name])
        if topic["error_code"] == UNKNOWN_TOPIC:
            return None
        if topic["error_code"]:
            raise RuntimeError(f"cannot describe {name}: {topic}")
        return sorted(topic["partitions"], key=lambda p: p["partition_index"])

    def create(self, name, options):
        brokers = len(self.admin.describe_cluster()["brokers"])
        config = options.get("config", {})
        topic = {
            "num_partitions": options.get("partitions", 1),
            "replication_factor": options.get("replicas", brokers),
            "configs": {key: str(value) for key, value in config.items()},
        }
        self.admin.create_topics({name: topic}, wait_for_metadata=True)

    def delete(self, name):
        self.admin.delete_topics([name])
        deadline = time.monotonic() + TIMEOUT_SECONDS
        # Brokers hear of it a moment after the controller has answered.
        while self.partitions(name) is not None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{name} is still there")
            time.sleep(0.05)

    def describe(self, name):
        partitions = self.partitions(name)
        if partitions is None:
            return None
        resource = ConfigResource(ConfigResourceType.TOPIC, name)
        configs = self.admin.describe_configs([resource], config_filter="all")
        return {
            "partitions": len(partitions),
            "replicas": len(partitions[0]["replica_nodes"]),
            "config": {k: v["value"] for k, v in configs["topic"][name].items()},
        }

    def leader(self, name):
        partitions = self.partitions(name)
        if not partitions or partitions[0]["leader_id"] < 0:
            raise RuntimeError(f"{name} has no leader")
        return partitions[0]["leader_id"]

    def allow_describe(self, user):
        resources = [
            ResourcePattern(ResourceType.TOPIC, "*"),
            ResourcePattern(ResourceType.CLUSTER, "kafka-cluster"),
        ]
        acls = [
            ACL(f"User:{user}", "*", operation, ACLPermissionType.ALLOW, resource)
            for resource in resources
            for operation in (ACLOperation.DESCRIBE, ACLOperation.DESCRIBE_CONFIGS)
        ]
        if failed := self.admin.create_acls(acls)["failed"]:
            raise RuntimeError(f"refused: {failed}")

    def read(self, name, bodies):
        found = self.partitions(name)
        if found is None:
            return
        partitions = [TopicPartition(name, p["partition_index"]) for p in found]
        consumer = KafkaConsumer(
            bootstrap_servers=self.urls,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            fetch_max_wait_ms=50,
            max_poll_records=10_000,
            request_timeout_ms=TIMEOUT_SECONDS * 1000,
            # The broker has checked them, and in Python they take most of the time.
            check_crcs=False,
        )
        consumer.assign(partitions)
        ends = consumer.end_offsets(partitions)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while any(consumer.position(p) < end for p, end in ends.items()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{name} stopped short of {ends}")
            for records in consumer.poll(timeout_ms=200).values():
                for record in records:
                    body = record.value if bodies and record.value else b""
                    emit(name, record.key, dict(record.headers), body, record.partition)
                deadline = time.monotonic() + TIMEOUT_SECONDS
        consumer.close()
