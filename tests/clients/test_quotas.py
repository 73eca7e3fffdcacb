"""librdkafka is held to its quotas, and learns that it is throttled."""

import time

import confluent_kafka

import deployment
import raw

BYTES_PER_S = 200_000
VALUE = b"v" * 10_000
COUNT = 80
# A client has saved up one second, and its last request or reply, of half a second at most, is
# paid for afterwards. No machine is too slow for a lower bound.
LEAST_S = COUNT * len(VALUE) / BYTES_PER_S - 1 - 0.6


def test_a_producer_and_a_consumer_take_as_long_as_their_quotas_imply():
    with deployment.running() as broker:
        raw.create_topic(broker.address, "t")
        quotas = [f"{kind}_byte_rate={BYTES_PER_S}" for kind in ("producer", "consumer")]
        deployment.keelmq(broker.address, "quota", "set", "--for-client", "held", *quotas)
        deployment.spread_changes(broker)
        throttles = []
        settings = {
            "bootstrap.servers": broker.address,
            "client.id": "held",
            "throttle_cb": lambda event: throttles.append(event.throttle_time),
        }

        producer = confluent_kafka.Producer(settings | {"batch.size": BYTES_PER_S // 2})
        began = time.monotonic()
        for _ in range(COUNT):
            producer.produce("t", VALUE)
        assert producer.flush(raw.PATIENCE_S) == 0
        assert time.monotonic() - began >= LEAST_S
        assert max(throttles) > 0

        throttles.clear()
        consumer = confluent_kafka.Consumer(settings | {"group.id": "unused"})
        try:
            began = time.monotonic()
            start = confluent_kafka.OFFSET_BEGINNING
            consumer.assign([confluent_kafka.TopicPartition("t", 0, start)])
            values = []
            while len(values) < COUNT and time.monotonic() - began < raw.PATIENCE_S:
                values += [message.value() for message in consumer.consume(COUNT, 0.05)]
            assert time.monotonic() - began >= LEAST_S
        finally:
            consumer.close()
        assert values == [VALUE] * COUNT
        assert max(throttles) > 0
