"""The kernel reads the errors of services' own clients, each with the retries that it ships with."""

import ftplib
import imaplib
import smtplib
import socket
import threading
import xmlrpc.client
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail_action_kernel import ActionKernel, Tool
from support.ledger import allow

HOST = "127.0.0.1"


def with_botocore(port):
    import botocore.config
    import botocore.session

    botocore.session.Session().create_client(
        "sns",
        region_name="eu-west-1",
        endpoint_url=f"http://{HOST}:{port}",
        aws_access_key_id="none",
        aws_secret_access_key="none",
        config=botocore.config.Config(retries={"max_attempts": 1}, proxies={}),
    ).publish(TopicArn="orders", Message="PAY")


def with_stripe(port):
    import stripe

    stripe.enable_telemetry = False
    client = stripe.StripeClient("none", base_addresses={"api": f"http://{HOST}:{port}"})
    client.v1.refunds.create({"charge": "PAY"})


def with_azure(port):
    from azure.core import PipelineClient
    from azure.core.pipeline.policies import RetryPolicy
    from azure.core.rest import HttpRequest

    url = f"http://{HOST}:{port}"
    with PipelineClient(url, policies=[RetryPolicy(retry_backoff_factor=0)]) as client:
        client.send_request(HttpRequest("PUT", url, content="PAY")).raise_for_status()


def with_redis(port):
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    with redis.Redis(HOST, port, retry=Retry(NoBackoff(), 2), protocol=2) as client:
        client.incr("PAY")


def with_slack(port):
    from slack_sdk import WebClient

    WebClient("none", base_url=f"http://{HOST}:{port}/").chat_postMessage(channel="orders", text="PAY")


def with_xmlrpc(port):
    with xmlrpc.client.ServerProxy(f"http://{HOST}:{port}") as proxy:
        proxy.PAY()


def with_smtplib(port):
    with smtplib.SMTP(HOST, port, local_hostname="test") as client:
        client.docmd("PAY")


def with_ftplib(port):
    with ftplib.FTP() as client:
        client.connect(HOST, port)
        client.delete("PAY")


def with_imaplib(port):
    imaplib.IMAP4(HOST, port).login("PAY", "none")


def with_grpc(port):
    import grpc

    with grpc.insecure_channel(f"ipv4:{HOST}:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary("/bank/Pay")(b"PAY", timeout=30)


CLIENTS = {name[5:]: client for name, client in dict(globals()).items() if name.startswith("with_")}
GREETINGS = {"smtplib": b"220 Hello\r\n", "ftplib": b"220 Hello\r\n", "imaplib": b"* OK Hello\r\n"}


def reply(client, request):
    """What a server answers to the talk that comes before the payment."""
    if client == "imaplib":
        return b"* CAPABILITY IMAP4rev1\r\n%b OK Done\r\n" % request.split()[0]
    return b"+OK\r\n" * request.count(b"*") if client == "redis" else b""


def tries(client, port):
    """What becomes of a call, and of the same call made again."""
    pay = Tool(
        name="pay", execute=lambda *_: CLIENTS[client](port), sandbox="read", effects=["external_call"]
    )
    kernel = ActionKernel(allow, store=":memory:")
    return [kernel.call_sync(pay, {}, proposed_by="agent", session_id="chat") for _ in range(2)]


@pytest.fixture(autouse=True)
def _only_the_tests_own_servers(monkeypatch):
    monkeypatch.setenv("no_proxy", HOST)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def port():
    """Ours, and bound for the whole test, so that a refusal is all that a late retry can get."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        held.bind((HOST, 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize("client", sorted(CLIENTS.keys() - {"grpc"}))
def test_a_payment_that_a_dying_server_took_is_not_sent_again(client, port):
    listener, taken = socket.create_server((HOST, port), reuse_port=True), []

    def take_it_and_die():
        with listener.accept()[0] as connection, listener:
            connection.sendall(GREETINGS.get(client, b""))
            while (request := connection.recv(65536)) and b"PAY" not in request:
                connection.sendall(reply(client, request))
            taken.append(b"PAY" in request)

    threading.Thread(target=take_it_and_die, daemon=True).start()
    first, again = tries(client, port)
    assert taken == [True]
    assert (again.phase, again.repeats) == ("pending_approval", (first.id,)), first.reason


def test_a_grpc_call_that_a_dying_server_took_is_unknown(port):
    import grpc

    def take_it_and_die(request, context):
        server.stop(None)

    with ThreadPoolExecutor(1) as threads:
        methods = {"Pay": grpc.unary_unary_rpc_method_handler(take_it_and_die)}
        server = grpc.server(threads, [grpc.method_handlers_generic_handler("bank", methods)])
        server.add_insecure_port(f"{HOST}:{port}")
        server.start()
        assert [action.phase for action in tries("grpc", port)] == ["unknown", "pending_approval"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_connection_is_a_sure_failure_unless_the_client_tried_again(client, port):
    first, _ = tries(client, port)
    assert (first.phase, first.partial) == ("failed", client in ("azure", "botocore", "slack")), first.reason
