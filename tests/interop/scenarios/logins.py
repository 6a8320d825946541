"""The remoting clients and mqadmin with access keys, and over TLS."""

from support.admin import Admin
from support.cases import scenario
from support.driver import refused
from support.expect import expect_equal, expect_same_items
from support.libraries import DISTINCT, GO, JAVA_4, JAVA_5, JAVA_5_BINARY, MQADMIN, SPRING
from support.messages import Message
from support.stage import Stage
from support.waiting import settle, wait_until

SEND, TRANSACT = "produce:topic:orders", "produce:group:orders-senders"
READ, JOIN = "consume:topic:orders", "consume:group:orders-readers"
CLUSTER = "-c DefaultCluster"


def lacks(grant: str) -> str:
    """The broker's refusal names the grant, and the clients pass that on."""
    return rf"{grant}\b"


@scenario(quick=(JAVA_5_BINARY, JAVA_4, GO))
def user_may_do_what_it_is_granted(stage: Stage) -> None:
    committed, checked, plain = Message("committed"), Message("checked"), Message("plain", "Zürich 東京 " * 2000)
    client = stage.client()
    client.log_in(stage.add_user("shop", SEND, TRANSACT))
    client.start_producer()
    client.send(plain)
    client.on_check(checked, "commit")
    client.transact(committed, "commit")
    client.transact(checked, "unknown")
    client.transact(Message("withdrawn"), "rollback")
    client.fail(committed, 1)
    client.log_in(stage.add_user("warehouse", READ, JOIN))
    client.start_consumer()
    wait_until(lambda: len(client.deliveries) >= 4, "three messages, and a retry")
    expected = [("plain", "0"), ("committed", "0"), ("committed", "1"), ("checked", "0")]
    expect_same_items(((d.key, d.fields["retries"]) for d in client.deliveries), expected, "deliveries")
    expect_equal(stage.refusals(), [], "refusals in the broker's log")


@scenario((*DISTINCT, SPRING), quick=(JAVA_5, GO))
def send_needs_a_key_its_secret_and_a_grant(stage: Stage) -> None:
    stage.halfpipe("topic", "create", stage.topic)
    reader, sender = stage.add_user("warehouse", READ, JOIN), stage.add_user("shop", SEND)
    mistaken = {**stage.add_user("mistaken", SEND), "secret": sender["secret"]}
    client = stage.client()
    for login, cause in ((None, "needs a login"), (mistaken, "secret is wrong")):
        if login:
            client.log_in(login)
        client.start_producer()
        # A client does not say why it got no route.
        with refused("no route info|topic=orders route info not found"):
            client.send(Message("stranger"))
        stage.await_refusal(cause)
    client.log_in(reader)
    client.start_producer()
    with refused(lacks(SEND)):
        client.send(Message("reader"))
    client.log_in(sender)
    client.start_producer()
    with refused(lacks(TRANSACT)):
        client.begin(Message("half"))
    with refused(lacks("topic:another")):
        client.call("send", topic="another", **Message("elsewhere").fields())
    client.send(Message("allowed"))
    stored = stage.halfpipe("consume", stage.topic, "--from-beginning", "--until-end")
    expect_equal([message["key"] for message in stored], ["allowed"], "messages")
    expect_equal(stage.halfpipe("txn", "list"), [], "transactions")
    expect_equal([topic["name"] for topic in stage.halfpipe("topic", "list")], [stage.topic], "topics")


@scenario(DISTINCT, quick=(GO,))
def consumer_needs_its_topic_and_its_group(stage: Stage) -> None:
    """A push consumer only logs its refusals."""
    stage.halfpipe("produce", stage.topic, text="one\n")
    for name, grants, missing in (("no-group", [READ], JOIN), ("no-topic", [SEND, JOIN], READ)):
        client = stage.client()
        client.log_in(stage.add_user(name, *grants))
        client.start_consumer()
        stage.await_refusal(missing)
        settle()
        expect_equal(client.deliveries, [], f"deliveries to {name}")
        client.kill()


@scenario(DISTINCT, quick=(JAVA_5, GO), check_max=100)
def transaction_is_left_to_those_who_have_its_group(stage: Stage) -> None:
    """Both clients name the group and would commit. One never had the grant, and one loses it midway."""
    order = Message("order")
    owner, rival = stage.client(), stage.client()
    owner.log_in(stage.add_user("shop", SEND, TRANSACT))
    rival.log_in(stage.add_user("rival", SEND, "produce:group:another"))
    for client in (owner, rival):
        client.start_producer()
    rival.on_check(order, "commit")
    rival.send(Message("opening"))
    message_id = owner.begin(order)
    stage.halfpipe("user", "revoke", "shop", TRANSACT)
    owner.end("commit")
    stage.await_refusal(TRANSACT)
    asked_before = len(owner.checks)
    owner.on_check(order, "commit")
    settle()
    settle()
    expect_equal((len(owner.checks), rival.checks), (asked_before, []), "checks")
    [held] = stage.halfpipe("txn", "list", "--message-id", message_id)
    expect_equal(held["state"], "pending", "the state")

    stage.halfpipe("user", "allow", "shop", TRANSACT)
    owner.transact(Message("later"), "commit")
    wait_until(lambda: not stage.halfpipe("txn", "list"), "the check to be answered")
    stored = stage.halfpipe("consume", stage.topic, "--from-beginning", "--until-end")
    expect_same_items((message["key"] for message in stored), ["opening", "order", "later"], "messages")
    expect_equal(rival.checks, [], "the rival's checks")


@scenario(DISTINCT, quick=(GO,))
def revoked_consumer_gets_no_more(stage: Stage) -> None:
    """Its pulls are waiting at the broker by then."""
    stage.halfpipe("produce", stage.topic, "--key", "before", text="one\n")
    client = stage.client()
    client.log_in(stage.add_user("warehouse", READ, JOIN))
    client.start_consumer()
    client.await_deliveries([Message("before")])
    settle()
    stage.halfpipe("user", "revoke", "warehouse", READ)
    stage.halfpipe("produce", stage.topic, "--key", "after", text="two\n")
    stage.await_refusal("topic:orders")
    settle()
    expect_equal(client.delivered_keys(), {"before"}, "deliveries")


@scenario((JAVA_5, JAVA_4), quick=(JAVA_5,), tls=True)
def half_messages_over_tls(stage: Stage) -> None:
    # By default the client takes any certificate.
    settings = ["enable=true", "test.mode.enable=false", "client.authServer=true"]
    settings.append(f"client.trustCertPath={stage.authority}")
    client = stage.client(*(f"-Dtls.{setting}" for setting in settings))
    client.log_in(stage.add_user("shop", SEND, TRANSACT, READ, JOIN))
    client.start_producer("raised")
    large, checked = Message("large", "x" * (1 << 20)), Message("checked")
    client.on_check(checked, "commit")
    client.transact(large, "commit")
    client.transact(checked, "unknown")
    client.start_consumer()
    client.expect_deliveries([large, checked])


@scenario((JAVA_5,), quick=(), also_needs=(MQADMIN,))
def mqadmin_needs_its_grants(stage: Stage) -> None:
    stage.halfpipe("produce", stage.topic, "--key", "wanted", text="one\n")
    stage.halfpipe("topic", "create", "hidden")
    watcher = stage.add_user("watcher", "describe:topic:orders", "describe:group:orders-readers")
    operator = stage.add_user("operator", "administer:topic:orders", "administer:group:orders-readers")
    changes = {
        f"updateTopic {CLUSTER} -t orders -r 8 -w 8": "administer:topic:orders",
        f"updateSubGroup {CLUSTER} -g orders-readers -r 3": "administer:group:orders-readers",
        "resetOffsetByTime -g orders-readers -t orders -s now": "administer:group:orders-readers",
        f"deleteSubGroup {CLUSTER} -g orders-readers": "administer:group:orders-readers",
        f"deleteTopic {CLUSTER} -t orders": "administer:topic:orders",
    }
    admin = Admin(stage)
    with refused("needs a login"):
        admin.run("topicList")

    admin.log_in(watcher)
    expect_equal(admin.rows("topicList"), [["orders"]], "the topics that it sees")
    with refused(lacks("describe:topic:hidden")):
        admin.run("topicRoute -t hidden")
    with refused("no message"):
        admin.run("queryMsgByKey -t orders -k wanted")
    for command, grant in changes.items():
        with refused(lacks(grant)):
            admin.run(command)

    admin.log_in(operator)
    expect_equal(len(admin.rows("queryMsgByKey -t orders -k wanted")), 1, "messages found")
    for command in changes:
        admin.run(command)
    names = [topic["name"] for topic in stage.halfpipe("topic", "list")]
    assert "hidden" in names and "orders" not in names, names
    users = {entry["user"] for entry in stage.halfpipe("audit")}
    assert "operator" in users and "watcher" not in users, users


@scenario((JAVA_5,), quick=(), also_needs=(MQADMIN,))
def mqadmin_shows_offsets_to_a_monitor(stage: Stage) -> None:
    stage.halfpipe("produce", stage.topic, text="one\ntwo\n")
    admin = Admin(stage)
    admin.run("resetOffsetByTime -g orders-readers -t orders -s now")
    admin.log_in(stage.add_user("watcher", "monitor"))
    queues = [row for row in admin.rows("topicStatus -t orders") if row[0] == "halfpipe"]
    expect_equal(sum(int(row[3]) for row in queues), 2, "messages")
    progress = admin.rows("consumerProgress -g orders-readers")
    assert ["Consume", "Diff", "Total:", "0"] in progress, progress


@scenario((JAVA_5,), quick=(), also_needs=(MQADMIN,))
def mqadmin_resumes_for_the_groups_own_operator(stage: Stage) -> None:
    client, admin, parked = stage.client(), Admin(stage), Message("parked")
    client.log_in(stage.add_user("shop", SEND, TRANSACT))
    client.start_producer()
    stage.expect_parked([client.transact(parked, "unknown")])
    client.on_check(parked, "commit")
    operator = stage.add_user("operator", "administer:group:orders-senders")
    expect_equal(admin.call("resume", key=parked.key, **operator)["resumed"], "true", "the outcome")
    wait_until(lambda: not stage.halfpipe("txn", "list"), "the check to be answered")
