// One member of a group, with kafkajs: member.js BROKER GROUP TOPIC SESSION_MS
// It does and prints what member.py does.

const fs = require("node:fs");
const { Kafka, logLevel } = require("kafkajs");

const [broker, groupId, topic, sessionMs] = process.argv.slice(2);

function report(...event) {
  fs.writeSync(process.stdout.fd, JSON.stringify(event) + "\n");
}

async function main() {
  const kafka = new Kafka({
    brokers: [broker],
    logLevel: logLevel.INFO,
    logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
  });
  const consumer = kafka.consumer({
    groupId,
    sessionTimeout: Number(sessionMs),
    heartbeatInterval: 500,
    // It sends heartbeats only between fetches.
    maxWaitTimeInMs: 500,
    retry: { maxRetryTime: 1000 },
  });

  const { GROUP_JOIN, REBALANCING, COMMIT_OFFSETS, CRASH } = consumer.events;
  consumer.on(GROUP_JOIN, ({ payload }) => report("owns", payload.memberAssignment[topic] ?? []));
  consumer.on(REBALANCING, () => report("owns", []));
  consumer.on(COMMIT_OFFSETS, ({ payload }) => {
    for (const { partition, offset } of payload.topics.flatMap((it) => it.partitions)) {
      report("committed", Number(partition), Number(offset));
    }
  });
  consumer.on(CRASH, ({ payload }) => {
    report("owns", []);
    if (!payload.restart) process.exit(1);
  });

  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) =>
      report("read", partition, Number(message.offset), message.value.toString()),
  });
  await new Promise((resolve) => process.stdin.on("end", resolve).resume());
  await consumer.disconnect();
  // Timers of connections that failed would keep the process for a while.
  process.exit(0);
}

main();
