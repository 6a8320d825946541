// Drives RocketMQ's gRPC SDK for Node.js with the commands that ../../README.md lists. Argument: ADDRESS.
'use strict';

const readline = require('node:readline');
const { ConsumeResult, FilterExpression, Producer, PushConsumer, SimpleConsumer } = require('rocketmq-client-nodejs');
const { FilterType, TransactionResolution } = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb');

const PROPERTY = 'property.';
const RESOLUTIONS = {
  commit: TransactionResolution.COMMIT,
  rollback: TransactionResolution.ROLLBACK,
  unknown: TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED,
};

const connection = { endpoints: process.argv[2], namespace: '' };
const checkAnswers = new Map();
const failOnce = new Set();
const failAlways = new Set();
const hangOn = new Set();
const open = [];
const leases = [];
let ended, producer, consumer, reader;

function emit(event, fields = {}) {
  const present = Object.entries(fields).filter(([, value]) => value !== undefined);
  console.log(`@${event} ${new URLSearchParams(present)}`);
}

function messageOf(fields) {
  const properties = Object.entries(fields).filter(([name]) => name.startsWith(PROPERTY));
  return {
    topic: fields.topic,
    keys: fields.key.split(' '),
    tag: fields.tag,
    body: Buffer.from(fields.body),
    properties: new Map(properties.map(([name, value]) => [name.slice(PROPERTY.length), value])),
    messageGroup: fields.message_group,
    deliveryTimestamp: fields.deliver_at && new Date(fields.deliver_at * 1000),
  };
}

// Returns the message's key.
function report(event, message, more = {}) {
  const key = [...message.keys].sort().join(' ');
  emit(event, {
    id: message.messageId,
    topic: message.topic,
    key,
    tag: message.tag,
    body: message.body.toString(),
    message_group: message.messageGroup,
    deliver_at: message.deliveryTimestamp && Math.floor(message.deliveryTimestamp / 1000),
    retries: message.deliveryAttempt - 1,
    ...more,
    ...Object.fromEntries([...message.properties].map(([name, value]) => [PROPERTY + name, value])),
  });
  return key;
}

function subscribed({ topic, group, tags, sql }) {
  const filter = sql ? new FilterExpression(sql, FilterType.SQL) : new FilterExpression(tags);
  return { ...connection, consumerGroup: group, subscriptions: new Map([[topic, filter]]) };
}

async function check(message) {
  return RESOLUTIONS[checkAnswers.get(report('check', message)) ?? 'unknown'];
}

function consume(message) {
  const key = report('delivery', message);
  if (hangOn.has(key)) return new Promise(() => {});
  return failOnce.delete(key) || failAlways.has(key) ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
}

async function end(transaction, answer) {
  if (answer === 'commit') await transaction.commit();
  if (answer === 'rollback') await transaction.rollback();
}

async function run(command, fields) {
  switch (command) {
    case 'log-in':
      connection.sessionCredentials = { accessKey: fields.user, accessSecret: fields.secret };
      break;
    case 'start-producer':
      producer = new Producer({ ...connection, topic: fields.topic, checker: { check } });
      await producer.startup();
      break;
    case 'send':
    case 'send-async':
      return { id: (await producer.send(messageOf(fields))).messageId };
    case 'begin': {
      const transaction = producer.beginTransaction();
      const receipt = await producer.send(messageOf(fields), transaction);
      open.push(transaction);
      return { id: receipt.messageId };
    }
    case 'end':
      await end(open.at(-1), fields.answer);
      ended = open.pop();
      break;
    case 'end-again':
      await end(ended, fields.answer);
      break;
    case 'on-check':
      checkAnswers.set(fields.key, fields.answer);
      break;
    case 'start-consumer':
      consumer = new PushConsumer({ ...subscribed(fields), messageListener: { consume } });
      await consumer.startup();
      break;
    case 'stop-consumer':
      await consumer.shutdown();
      break;
    case 'fail-once':
      failOnce.add(fields.key);
      break;
    case 'fail-always':
      failAlways.add(fields.key);
      break;
    case 'hang-on':
      hangOn.add(fields.key);
      break;
    case 'open-reader':
      reader = new SimpleConsumer({ ...subscribed(fields), awaitDuration: fields.seconds * 1000 });
      await reader.startup();
      break;
    case 'receive':
      for (const message of await reader.receive(Number(fields.count), fields.seconds * 1000)) {
        report('delivery', message, { lease: leases.length });
        leases.push(message);
      }
      break;
    case 'ack':
      await reader.ack(leases[fields.lease]);
      break;
    case 'hide':
      await reader.changeInvisibleDuration(leases[fields.lease], fields.seconds * 1000);
      break;
    case 'close-reader':
      await reader.shutdown();
      break;
    default:
      throw new Error(`unknown command ${command}`);
  }
  return {};
}

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [command, query] = line.split(' ');
    try {
      emit('done', await run(command, Object.fromEntries(new URLSearchParams(query))));
    } catch (error) {
      console.error(error);
      emit('failed', { error: `${error} (code ${error.code})` });
    }
  }
  process.exit(0); // The process ends with its input, so that it cannot outlive the scenario.
}

main();
