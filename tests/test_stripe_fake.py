"""The fake of Stripe, checked with the official SDK; and the gateway's request beside the SDK's."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest
import requests
import stripe
from harness import PATIENCE
from harness import fake_stripe as fakes
from harness.fake_stripe import (
    CONNECTED,
    CUSTOMER,
    DAY,
    EPOCH,
    KEY,
    LIST,
    READ_ONLY_KEY,
    SEND,
    STRANGER_KEY,
    VERSION,
    refund,
)


@pytest.fixture
def policy(fake, gateway):
    return fake.policy(gateway)


@pytest.fixture
def connect(fake, monkeypatch):
    """Makes clients of the SDK that know no address but the fake's, report nothing, and retry at once."""
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setattr(stripe.HTTPClient, "INITIAL_DELAY", 0)
    for name in ("api_base", "connect_api_base", "upload_api_base", "meter_events_api_base"):
        monkeypatch.setattr(stripe, name, fake.url)

    with requests.Session() as session:
        session.trust_env = False
        yield (
            lambda key=KEY, retries=0, **options: (
                stripe.StripeClient(
                    key,
                    base_addresses=dict.fromkeys(["api", "connect", "files", "meter_events"], fake.url),
                    http_client=stripe.RequestsClient(session=session, timeout=PATIENCE),
                    max_network_retries=retries,
                    **options,
                ).v1
            )
        )


@pytest.fixture
def sdk(connect):
    return connect()


def create(sdk, key=None, **parameters):
    options = {"idempotency_key": key} if key else {}
    return sdk.refunds.create({"charge": "ch_1", "amount": 1000} | parameters, options)


def fails(kind, call, *arguments, **keywords):
    with pytest.raises(kind) as raised:
        call(*arguments, **keywords)
    return raised.value


def replayed(headers):
    return headers.get("Idempotent-Replayed") == "true"


def test_objects_parse_and_have_only_fields_that_the_sdk_declares(sdk, fake):
    fake.refunds_begin_as("ch_1", "pending", pending_reason="processing")
    made = create(sdk, metadata={"order": "a&b=c"}, reason="duplicate")
    intent = sdk.payment_intents.retrieve("pi_1", {"expand": ["latest_charge"]})
    charge = intent.latest_charge
    for parsed, kind in [(made, stripe.Refund), (intent, stripe.PaymentIntent), (charge, stripe.Charge)]:
        assert type(parsed) is kind
        assert parsed.to_dict().keys() <= kind.__annotations__.keys()

    assert (made.amount, made.currency, made.created, made.payment_intent) == (1000, "usd", EPOCH, "pi_1")
    assert (made.status, made.pending_reason, made.metadata["order"]) == ("pending", "processing", "a&b=c")
    assert (charge.amount_captured, charge.amount_refunded, charge.refunded) == (10_000, 1000, False)
    assert sdk.payment_intents.retrieve("pi_1").latest_charge == "ch_1"
    assert sdk.charges.retrieve("ch_1", {"expand": ["payment_intent"]}).payment_intent.customer == CUSTOMER
    assert made.last_response.request_id.startswith("req_fake")
    assert made.last_response.headers["Server"].startswith("FakeStripe")
    assert stripe.api_version == VERSION
    assert not any("telemetry" in str(request.headers).lower() for request in fake.requests)


def test_auto_paging_gives_one_payments_refunds_newest_first(sdk, fake):
    other = fake.pay("2")
    for amount in range(1, 26):
        fake.add_refund("ch_1", amount)
        fake.add_refund(other, 100)
    for only in ({"charge": "ch_1"}, {"payment_intent": "pi_1"}):
        assert [each.amount for each in sdk.refunds.list(only).auto_paging_iter()] == list(range(25, 0, -1))
    assert len(fake.seen(LIST)) == 6
    whole = sdk.refunds.list({"limit": 50})
    assert (len(whole.data), whole.has_more) == (50, False)
    assert fails(stripe.InvalidRequestError, sdk.refunds.list, {"limit": 101}).param == "limit"


def test_partial_refunds_repeat_and_no_amount_takes_the_remainder(sdk, fake):
    create(sdk)
    create(sdk)
    assert fails(stripe.InvalidRequestError, create, sdk, amount=8001).code is None
    assert sdk.refunds.create({"payment_intent": "pi_1"}).amount == 8000
    assert sdk.charges.retrieve("ch_1").refunded
    assert fails(stripe.InvalidRequestError, create, sdk).code == "charge_already_refunded"

    fake.settle(fake.refunds()[0], "failed", failure_reason="declined")
    assert sdk.refunds.retrieve(fake.refunds()[0]["id"]).failure_reason == "declined"
    assert sdk.charges.retrieve("ch_1").amount_refunded == 9000


def test_amounts_keep_to_their_currencys_step(sdk, fake):
    for currency, bad, good in [("isk", 550, 500), ("ugx", 5, 500), ("kwd", 1005, 1010), ("jpy", 0, 1)]:
        charge = fake.pay(currency, currency=currency)
        assert fails(stripe.InvalidRequestError, create, sdk, charge=charge, amount=bad).param == "amount"
        assert create(sdk, charge=charge, amount=good).currency == currency


def test_only_fraudulent_blocks_the_card_and_the_address(sdk, fake):
    create(sdk, reason="requested_by_customer")
    assert not fake.blocked
    create(sdk, reason="fraudulent")
    assert fake.blocked == {"pm_of_cus_1", "cus_1@example.com"}


def test_errors_become_the_sdks_classes(connect, sdk, fake):
    assert fails(stripe.AuthenticationError, create, connect("sk_test_wrong")).http_status == 401
    assert fails(stripe.PermissionError, create, connect(READ_ONLY_KEY)).http_status == 403
    missing = fails(stripe.InvalidRequestError, sdk.charges.retrieve, "ch_none")
    assert (missing.http_status, missing.code) == (404, "resource_missing")
    assert "fake Stripe" in missing.user_message and missing.request_id
    assert fails(stripe.InvalidRequestError, create, sdk, destination="x").code == "parameter_unknown"
    disputed = fake.pay("2", disputed=True)
    assert fails(stripe.InvalidRequestError, create, sdk, charge=disputed).code == "charge_disputed"
    for fault, kind, status in [
        (fakes.stored(fakes.error(402, code="card_declined")), stripe.CardError, 402),
        (fakes.rate_limited, stripe.RateLimitError, 429),
        (fakes.failed_dependency, stripe.APIError, 424),
        (fakes.stored_500, stripe.APIError, 500),
        (fakes.lost_request, stripe.APIConnectionError, None),
    ]:
        fake.inject(SEND, fault, times=1)
        assert fails(kind, create, sdk).http_status == status
    assert not fake.refunds()


def test_accounts_share_neither_payments_nor_idempotency_keys(connect, sdk, fake):
    theirs, connected = fake.pay("2", account=CONNECTED), connect(stripe_account=CONNECTED)
    assert create(sdk, "key").id != create(connected, "key", charge=theirs).id
    assert [each.charge for each in connected.refunds.list()] == [theirs]
    for client, charge in [(sdk, theirs), (connected, "ch_1"), (connect(STRANGER_KEY), "ch_1")]:
        assert fails(stripe.InvalidRequestError, client.charges.retrieve, charge).code == "resource_missing"
    fails(stripe.PermissionError, connect(STRANGER_KEY, stripe_account=CONNECTED).charges.retrieve, theirs)


def test_a_key_replays_its_first_reply_for_24_hours(sdk, fake):
    first = create(sdk, "key")
    fake.settle(first, "failed")
    fake.now += DAY - 1
    again = create(sdk, "key")
    assert (again.id, again.status) == (first.id, "succeeded")
    assert (replayed(first.last_response.headers), replayed(again.last_response.headers)) == (False, True)
    fails(stripe.IdempotencyError, create, sdk, "key", amount=999)
    fake.now += 1
    assert create(sdk, "key").id != first.id


def test_a_refusal_is_stored_only_once_execution_has_begun(connect, sdk, fake):
    fake.objects["ch_1"]["disputed"] = True
    fails(stripe.InvalidRequestError, create, sdk, "begun")
    fake.objects["ch_1"]["disputed"] = False
    again = fails(stripe.InvalidRequestError, create, sdk, "begun")
    assert (again.code, replayed(again.headers)) == ("charge_disputed", True)

    fails(stripe.AuthenticationError, create, connect("sk_test_wrong"), "key")
    fails(stripe.InvalidRequestError, create, sdk, "key", reason="whim")
    fake.inject(SEND, fakes.rate_limited, times=1)
    fails(stripe.RateLimitError, create, sdk, "key")
    assert not replayed(create(sdk, "key").last_response.headers)


def test_a_500_stays_stored_even_when_the_refund_is_made_later(connect, fake):
    sdk, late = connect(retries=2), fake.inject(SEND, fakes.LateEffect(), times=1)
    assert fails(stripe.APIError, create, sdk, "key").headers["Stripe-Should-Retry"] == "false"
    assert (len(fake.seen(SEND)), fake.amounts()) == (1, [])
    late.complete()
    again = fails(stripe.APIError, create, sdk, "key")
    assert (again.http_status, replayed(again.headers), fake.amounts()) == (500, True, [1000])


def test_a_key_that_is_in_use_answers_409(connect, sdk, fake):
    running = fake.inject(SEND, fakes.Running(), times=1)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(create, sdk, "key")
        with running:
            busy = fails(stripe.APIError, create, connect(retries=2), "key")
        assert first.result().id == create(sdk, "key").id
    assert (busy.http_status, busy.error.code) == (409, "idempotency_key_in_use")
    assert [request.reply.status for request in fake.seen(SEND)] == [200, 409, 409, 409, 200]


def test_the_sdks_retries_make_one_refund(connect, fake):
    faults = [fakes.lost_reply, fakes.lost_request, fakes.lock_timeout, fakes.effect_then(fakes.error(503))]
    for number, fault in enumerate(faults):
        charge = fake.pay(f"retry{number}")
        fake.inject(SEND, fault, times=2)
        create(connect(retries=2), charge=charge)
        keys = [request.key for request in fake.seen(SEND, charge)]
        assert (keys, fake.amounts(charge)) == (keys[:1] * 3, [1000])


@pytest.mark.parametrize(
    "options",
    [{}, {"reason": "duplicate", "refund_application_fee": True, "reverse_transfer": True}],
    ids=["plain", "every option"],
)
def test_the_gateway_sends_what_the_sdk_sends(policy, start, connect, fake, options):
    policy["backends"]["stripe"]["account"] = CONNECTED
    policy["tools"]["refund"]["execute"] = {"backend": "stripe", "refund": "payment"} | options
    charge, acme = fake.pay("2", account=CONNECTED), start()
    action = acme.carry_out(refund(acme.run(CUSTOMER), 1234, "pi_2"))

    parameters = {"charge": charge, "amount": 1234, "metadata": {"checkrein_action": action["id"]}} | options
    again = create(connect(stripe_account=CONNECTED), action["id"], **parameters)
    ours, theirs = fake.seen(SEND)
    assert (ours.method, ours.path) == (theirs.method, theirs.path)
    assert sorted(parse_qsl(ours.text, strict_parsing=True)) == sorted(parse_qsl(theirs.text))
    for name in ("Authorization", "Content-Type", "Idempotency-Key", "Stripe-Version", "Stripe-Account"):
        assert ours.headers.get_all(name) == [theirs.headers[name]]
    assert (again.id, replayed(again.last_response.headers)) == (action["result"]["id"], True)
